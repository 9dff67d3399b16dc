"""Running the stages of ``dvc.yaml``, and asking DVC which of them are due."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, naming, note
from featherbench.core.layout import TRAINING_STAGES, Layout
from featherbench.core.resources import RUNTIME_LABELS, Runtime
from featherbench.core.study import RunKey


@dataclass(frozen=True)
class Outlook:
    """The work that is done and that is outstanding.

    It has each distinct run once, whether the study holds it, the focus does, or both.
    """

    done: list[RunKey]
    outstanding: list[RunKey]
    stale_stages: set[str]


def run_stage(layout: Layout, words: list[str], folder: Path) -> None:
    """Run a stage of ``dvc.yaml``, whose working directory is ``folder``.

    Each stage imports only what it needs, since most need no torch.
    """
    match words:
        case ["resolve"]:
            from featherbench.pipeline.resolve import resolve

            _explain_new_stages(layout)
            resolve(layout)
        case ["prepare", dataset]:
            from featherbench.data.prepare import prepare

            prepare(layout, dataset)
        case ["split", dataset]:
            from featherbench.data.split import split

            split(layout, dataset)
        case ["teacher", dataset]:
            from featherbench.teacher.stage import score_teacher

            score_teacher(layout, dataset)
        case ["train", *key] if run := _find_run(Config.load(layout.root), key):
            from featherbench.training.stage import train_run

            # The command is the same in both places, which lets DVC's run cache join them.
            train_run(layout, run, "focus" if folder.name == "focus" else "study")
        case ["profile", "study"]:
            from featherbench.profiling.stage import profile

            profile(layout)
        case ["profile", "focus"]:
            from featherbench.export.stage import profile_focus

            profile_focus(layout)
        case ["runtime", name] if name in RUNTIME_LABELS:
            from featherbench.export.stage import study_runtime

            study_runtime(layout, cast(Runtime, name))
        case ["analyze"]:
            from featherbench.analysis.stage import analyze

            for text in analyze(layout).notes:
                note(text)
        case ["report"]:
            from featherbench.report.stage import report

            report(layout)
        case ["summary"]:
            from featherbench.analysis.summary import print_summary

            print_summary(layout)
        case ["focus"]:
            from featherbench.analysis.stage import focus

            focus(layout)
        case _:
            raise FeatherbenchError(
                f'This study has no stage "{" ".join(words)}". Its dvc.yaml shows the commands, '
                "and `dvc repro` runs them."
            )


def _explain_new_stages(layout: Layout) -> None:
    """Follow up the warnings that open an experiment, which DVC has no setting to turn off."""
    if not layout.is_experiment:
        return
    from featherbench.core.dvc_adapter import open_project

    with open_project(layout.root) as project:
        if not all(stage.is_recorded for stage in project.stages()):
            note(
                'note: DVC\'s warnings of "No file hash info" need no action. They name the '
                "outputs of new stages, which this experiment now makes."
            )


def _find_run(config: Config, words: list[str]) -> RunKey | None:
    runs = config.study.runs + config.focus_runs
    return next((run for run in runs if list(map(str, run)) == words), None)


def repro(
    layout: Layout, problem: str, *targets: str, alone: bool = False, force: bool = False
) -> None:
    """Do what ``dvc repro`` does, quietly and in this process. ``problem`` begins any error."""
    from featherbench.core.dvc_runner import reproduce

    def run(words: list[str], folder: Path) -> None:
        if words != ["summary"]:  # The caller says how its own work ended.
            run_stage(layout, words, folder)

    with naming(problem):
        reproduce(layout.root, targets, run, alone, force)


def prepare_for_training(layout: Layout) -> None:
    """Bring up to date all that the training stages depend on."""
    repro(layout, "The study's inputs could not be prepared", "resolve", "split")


def prepare_dataset(layout: Layout, name: str) -> None:
    """Bring a store and its split up to date, and check that each required class exists.

    The weights that ``resolve`` would fetch are left alone.
    """
    from featherbench.pipeline.checks import check_required_classes
    from featherbench.pipeline.resolve import restore_ledger, shared_inputs

    config = Config.load(layout.root)
    restore_ledger(name, config, layout)
    inputs = shared_inputs(config, layout)
    for file, record in inputs.items():
        record.save(file)
    stages = (f"prepare@{name}", f"split@{name}")
    repro(layout, "The images could not be prepared", *stages, alone=True)
    check_required_classes(config, layout, inputs)


def outlook(layout: Layout) -> Outlook:
    """Return what ``dvc repro`` would do next. Call ``prepare_for_training`` first."""
    from featherbench.core.dvc_adapter import open_project

    config = Config.load(layout.root)
    runs = {str(run): run for run in config.study.runs + config.focus_runs}
    with open_project(layout.root, lock=True) as project:
        stale = [stage for stage in project.stages() if stage.would_run()]
    to_train = {stage.item for stage in stale if stage.group in TRAINING_STAGES}
    return Outlook(
        done=[run for key, run in runs.items() if key not in to_train],
        outstanding=[run for key, run in runs.items() if key in to_train],
        stale_stages={stage.name for stage in stale},
    )
