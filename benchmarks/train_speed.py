"""Steady-state training speed at 224 px and batch 32, against the plain loop and timm.

    python benchmarks/train_speed.py DATASET_FOLDER [--json]

The folder holds train/ and test/. Each rival runs twice: "tuned" with featherbench's allocator
settings, which any user could make, and as it comes. Each contender has a fresh process of its own,
which waits while the others take their turns. Three at a time need 14 GiB for EfficientNet-B0.
"""

import argparse
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, count, product
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from featherbench.core.shape import InputShape
from featherbench.core.system import usable_cores

MODELS = ["mobilenetv3_small", "mobilenetv4", "efficientnet_b0", "resnet18"]
HEATS = [["baseline_tuned", "timm_tuned"], ["baseline", "timm"]]
RIVALS = [name for heat in HEATS for name in heat]
OURS = "featherbench"
SIZE, BATCH, STUDY_IMAGES = 224, 32, 45_000
LEAST_STEPS = 3

Step = Callable[[], object]
Report = dict[str, Any]


def images_per_second(step: Step, seconds: float) -> float:
    import torch

    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    steps, started = 0, time.perf_counter()
    while steps < LEAST_STEPS or time.perf_counter() - started < seconds:
        step()
        steps += 1
    wait()
    return steps * BATCH / (time.perf_counter() - started)


def loader_contender(
    name: str,
    model_name: str,
    folder: Path,
    seconds: float,
    ready: Callable[[], None],
    setting: str | None,
) -> tuple[Step, Report]:
    """Try each loader setting for a few steps, and go on with the fastest, unless one is given."""
    import torch
    import training_setups as setups
    from timm.optim import create_optimizer_v2

    from featherbench.core.config import Recipe
    from featherbench.models.build import build_model
    from featherbench.training.cpu import tune_allocator

    if name.endswith("_tuned"):
        tune_allocator()
    recipe, train = Recipe(), folder / "train"
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.deterministic = True
    model = build_model(
        model_name, sum(path.is_dir() for path in train.iterdir()), InputShape.of(SIZE)
    ).to(device)
    cores = usable_cores()
    workers = sorted({0, 1, 2, cores // 2, cores})
    if name.startswith("baseline"):
        layout = torch.preserve_format
        optimizer = torch.optim.AdamW(model.parameters(), **setups.adamw_settings(recipe))
        loaders = {
            f"{n} workers": partial(setups.plain_loader, train, recipe, SIZE, n) for n in workers
        }
    else:
        layout = torch.channels_last
        model.to(memory_format=layout)
        optimizer = create_optimizer_v2(
            model, "adamw", filter_bias_and_bn=False, fused=True, **setups.adamw_settings(recipe)
        )
        loaders = {
            f"{n} workers, prefetcher {'on' if on else 'off'}": partial(
                setups.timm_loader, train, recipe, SIZE, n, on, device
            )
            for n, on in product(workers, (True, False))
        }

    def start(setting: str) -> Step:
        batches = setups.endless(loaders[setting]())
        steps = setups.plain_steps(model, optimizer, batches, recipe, layout)
        next(steps)
        ready()
        return partial(next, steps)

    best = setting or max(loaders, key=lambda each: images_per_second(start(each), seconds / 2))
    return start(best), {"setting": best}


def our_contender(
    model_name: str, study: Path, seconds: float, ready: Callable[[], None]
) -> tuple[Step, Report]:
    import training_setups as setups

    from featherbench.core.layout import Layout

    trainer = setups.stage_trainer(Layout(study), model_name, STUDY_IMAGES)
    images, _, draws = next(trainer.batches(1))
    inputs = trainer.transform.train(images, draws)
    steps: Iterator[object] = chain.from_iterable(map(trainer.steps, count(1)))
    next(steps)
    ready()
    for _ in range(8):  # The heap takes some steps to reach its size.
        next(steps)
    report = {"setting": ", ".join(trainer.fast_paths)}
    if trainer.backend.is_cuda:  # Outside its graph, a part of a step is slower than the whole.
        return partial(next, steps), report

    def bare() -> None:
        trainer.model.zero_grad()
        with trainer.backend.autocast():
            logits = trainer.model(inputs)
        logits.float().square().mean().backward()

    batches = chain.from_iterable(map(trainer.batches, count(1)))

    def augment() -> None:
        images, _, draws = next(batches)
        trainer.transform.train(images, draws)

    return partial(next, steps), report | {
        "bare": images_per_second(bare, seconds),
        "augment": images_per_second(augment, seconds / 6),
    }


def serve(
    pipe: Connection,
    name: str,
    model: str,
    folder: Path,
    study: Path,
    seconds: float,
    setting: str | None,
) -> None:
    """Set a contender up, then time one round each time that the pipe asks."""
    # Spawning this process made that the default, which is not what a user's DataLoader gets.
    multiprocessing.set_start_method(None, force=True)
    started, first_steps = time.perf_counter(), []

    def ready() -> None:
        first_steps.append(time.perf_counter() - started)

    if name == OURS:
        step, report = our_contender(model, study, seconds, ready)
    else:
        step, report = loader_contender(name, model, folder, seconds, ready, setting)
    pipe.send(report | {"startup_s": first_steps[0]})
    while pipe.recv():
        pipe.send(images_per_second(step, seconds))
    unit = 2**20 if sys.platform == "darwin" else 2**10
    pipe.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit)


def race(
    model: str, rivals: list[str], folder: Path, study: Path, rounds: int, seconds: float
) -> Report:
    context = multiprocessing.get_context("spawn")
    pipes, reports, processes, peaks = {}, {}, {}, {}

    def enter(name: str) -> None:
        # A rival as it comes takes the loader setting that its tuned self found fastest.
        setting = reports.get(f"{name}_tuned", {}).get("setting")
        pipes[name], theirs = context.Pipe()
        arguments = (theirs, name, model, folder, study, seconds, setting)
        processes[name] = context.Process(target=serve, args=arguments)
        processes[name].start()
        theirs.close()
        reports[name] = pipes[name].recv()

    def ask(name: str, another_round: bool) -> float:
        pipes[name].send(another_round)
        return pipes[name].recv()

    def leave(name: str) -> None:
        peaks[name] = ask(name, False)
        processes[name].join()

    enter(OURS)
    timed, speeds, speedups = [], {}, {}
    heats = ([name for name in heat if name in rivals] for heat in HEATS)
    for heat in filter(None, heats):
        for name in heat:
            enter(name)
        turns = [{name: ask(name, True) for name in (*heat, OURS)} for _ in range(rounds)]
        speeds |= {name: median(turn[name] for turn in turns) for name in (*heat, OURS)}
        speedups |= {name: speeds[OURS] / speeds[name] for name in heat}
        timed += turns
        for name in heat:
            leave(name)
    leave(OURS)
    if "bare" in (own := reports[OURS]):
        speeds |= {"bare": own["bare"], "augment_share": speeds[OURS] / own["augment"]}
    return speeds | {
        "speedups": speedups,
        "rounds": timed,
        "startup_s": {name: report["startup_s"] for name, report in reports.items()},
        "peak_mib": peaks,
        "settings": {name: report["setting"] for name, report in reports.items()},
    }


def ratios(speedups: dict[str, float]) -> str:
    return ", ".join(f"{ratio:.2f}x {name}" for name, ratio in speedups.items())


def describe(model: str, row: Report) -> str:
    lines = [f"{model}: {ratios(row['speedups'])}"]
    if "bare" in row:
        lines[0] += (
            f"; bare forward and backward {row['bare']:.1f} images/s; "
            f"augmentation {row['augment_share']:.1%} of a step"
        )
    lines += [
        f"  {name:<15}{row[name]:7.1f} images/s  start-up {row['startup_s'][name]:4.0f} s  "
        f"peak {row['peak_mib'][name]:5.0f} MiB  {row['settings'][name]}"
        for name in [*row["speedups"], OURS]
    ]
    return "\n".join(lines)


def prepare(study: Path, folder: Path, models: list[str], compute: Report) -> None:
    import training_setups as setups

    sys.stdout = sys.stderr
    setups.paper_study(study, folder, models, compute)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--rivals", nargs="+", default=RIVALS, choices=RIVALS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="the least length of a round")
    parser.add_argument("--compute", type=json.loads, default={}, help="JSON for that section")
    options = parser.parse_args()
    if not (options.folder / "train").is_dir():
        parser.error(f"{options.folder} holds no train/ folder")

    # Otherwise our loop takes its rivals' turns for other programs, and gives up threads.
    os.environ.setdefault("OMP_NUM_THREADS", str(usable_cores()))
    results = {}
    with tempfile.TemporaryDirectory() as name:
        # In a process of its own, since a child's peak memory starts from its parent's.
        arguments = (Path(name), options.folder, options.models, options.compute)
        preparing = multiprocessing.get_context("spawn").Process(target=prepare, args=arguments)
        preparing.start()
        preparing.join()
        if preparing.exitcode:
            raise SystemExit(2)
        for model in options.models:
            results[model] = race(
                model, options.rivals, options.folder, Path(name), options.rounds, options.seconds
            )
            print(describe(model, results[model]), file=sys.stderr if options.json else sys.stdout)
    over = {
        name: geometric_mean(row["speedups"][name] for row in results.values())
        for name in options.rivals
    }
    if options.json:
        print(json.dumps({"models": results, "geomean_speedups": over}, indent=2))
    else:
        print("Geometric means:", ratios(over))
        print("The targets on a CPU are 2x baseline and 1.45x timm_tuned, and on a GPU 3x.")


if __name__ == "__main__":
    main()
