"""``featherbench plan``"""

from featherbench.cli.output import AsJson, print_json, print_table
from featherbench.core.layout import Layout


def command(as_json: AsJson = False) -> None:
    """Show what `dvc repro` would train, with time and disk estimates.

    It prepares the data and fetches the weights first, and trains nothing.
    """
    layout = Layout.find()

    from featherbench.pipeline.plan import make_plan

    plan = make_plan(layout)
    if as_json:
        runs = [
            run.key._asdict()
            | {
                "epochs": run.epochs,
                "seconds": round(run.seconds, 1),
                "disk_mib": round(run.disk_mib, 1),
            }
            for run in plan.runs
        ]
        print_json(
            {
                "done": [key._asdict() for key in plan.done],
                "to_train": runs,
                "seconds": round(plan.seconds, 1),
                "teacher_seconds": round(plan.teacher_seconds, 1),
                "disk_mib": round(plan.disk_mib, 1),
                "free_mib": round(plan.free_mib),
                "caveats": plan.caveats,
            }
        )
        return
    print_table(
        ["model", "dataset", "schedule", "seed", "state", "epochs", "time", "disk"],
        [(*key, "done", "", "", "") for key in plan.done]
        + [
            (*run.key, "to train", run.epochs, _duration(run.seconds), f"{run.disk_mib:,.0f} MiB")
            for run in plan.runs
        ],
    )
    if plan.teacher_seconds:
        print(f"\nThe teacher takes about {_duration(plan.teacher_seconds)}, once for all runs.")
    if not plan.runs:
        print("\nNothing to train: every run is done.")
        return
    print(
        f"\n{len(plan.runs)} to train, {len(plan.done)} done. All weights are at hand.\n"
        f"`dvc repro` should take about {_duration(plan.seconds)}, with profiling and the report, "
        f"and {plan.disk_mib:,.0f} MiB of the {plan.free_mib:,.0f} MiB free."
    )
    for caveat in plan.caveats:
        print(caveat)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
