"""Steady-state training speed at 224 px and batch 32, against the plain loop and timm.

    python benchmarks/train_speed.py DATASET_FOLDER [--json]

The folder holds train/ and test/. Each contender has a fresh process of its own, which waits while
the others take their turns. The three together need about 14 GiB for EfficientNet-B0.
"""

import argparse
import json
import multiprocessing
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

MODELS = ["mobilenetv3_small", "mobilenetv4", "efficientnet_b0", "resnet18"]
CONTENDERS = ["baseline", "timm", "featherbench"]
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
    name: str, model_name: str, folder: Path, seconds: float, ready: Callable[[], None]
) -> tuple[Step, Report]:
    """Try each loader setting for a few steps, and go on with the fastest."""
    import torch
    import training_setups as setups
    from timm.optim import create_optimizer_v2

    from featherbench.core.threads import usable_cores
    from featherbench.models.build import build_model
    from featherbench.training.config import Recipe

    recipe, train = Recipe(), folder / "train"
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.deterministic = True
    model = build_model(
        model_name, sum(path.is_dir() for path in train.iterdir()), InputShape.of(SIZE)
    ).to(device)
    cores = usable_cores()
    workers = sorted({0, 1, 2, cores // 2, cores})
    if name == "baseline":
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

    tried = {setting: images_per_second(start(setting), seconds / 2) for setting in loaders}
    best = max(tried, key=tried.__getitem__)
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

    def bare() -> None:
        trainer.model.zero_grad(set_to_none=not trainer.backend.cuda_graph)
        with trainer.backend.autocast():
            logits = trainer.model(inputs)
        logits.float().square().mean().backward()

    batches = chain.from_iterable(map(trainer.batches, count(1)))

    def augment() -> None:
        images, _, draws = next(batches)
        trainer.transform.train(images, draws)

    return partial(next, steps), {
        "setting": ", ".join(trainer.fast_paths),
        "bare": images_per_second(bare, seconds),
        "augment": images_per_second(augment, seconds / 6),
    }


def serve(
    pipe: Connection, name: str, model: str, folder: Path, study: Path, seconds: float
) -> None:
    """Set a contender up, then time one round each time that the pipe asks."""
    # Spawning this process made that the default, which is not what a user's DataLoader gets.
    multiprocessing.set_start_method(None, force=True)
    started, first_steps = time.perf_counter(), []

    def ready() -> None:
        first_steps.append(time.perf_counter() - started)

    if name == "featherbench":
        step, report = our_contender(model, study, seconds, ready)
    else:
        step, report = loader_contender(name, model, folder, seconds, ready)
    pipe.send(report | {"startup_s": first_steps[0]})
    while pipe.recv():
        pipe.send(images_per_second(step, seconds))
    unit = 2**20 if sys.platform == "darwin" else 2**10
    pipe.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit)


def race(model: str, folder: Path, study: Path, rounds: int, seconds: float) -> Report:
    context = multiprocessing.get_context("spawn")
    pipes, reports, processes = {}, {}, []
    for name in CONTENDERS:
        pipes[name], theirs = context.Pipe()
        processes.append(
            context.Process(target=serve, args=(theirs, name, model, folder, study, seconds))
        )
        processes[-1].start()
        theirs.close()
        reports[name] = pipes[name].recv()

    def ask(name: str, another_round: bool) -> float:
        pipes[name].send(another_round)
        return pipes[name].recv()

    timed = [{name: ask(name, True) for name in CONTENDERS} for _ in range(rounds)]
    speeds = {name: median(one[name] for one in timed) for name in CONTENDERS}
    peaks = {name: ask(name, False) for name in CONTENDERS}
    for process in processes:
        process.join()
    return speeds | {
        "speedup": speeds["featherbench"] / speeds["baseline"],
        "bare": reports["featherbench"]["bare"],
        "augment_share": speeds["featherbench"] / reports["featherbench"]["augment"],
        "rounds": timed,
        "startup_s": {name: report["startup_s"] for name, report in reports.items()},
        "peak_mib": peaks,
        "settings": {name: report["setting"] for name, report in reports.items()},
    }


def describe(model: str, row: Report) -> str:
    lines = [
        f"{model}: {row['speedup']:.2f}x; bare forward and backward {row['bare']:.1f} images/s; "
        f"augmentation {row['augment_share']:.1%} of a step"
    ]
    lines += [
        f"  {name:<13}{row[name]:7.1f} images/s  start-up {row['startup_s'][name]:4.0f} s  "
        f"peak {row['peak_mib'][name]:5.0f} MiB  {row['settings'][name]}"
        for name in CONTENDERS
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
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="the least length of a round")
    parser.add_argument("--compute", type=json.loads, default={}, help="JSON for that section")
    options = parser.parse_args()
    if not (options.folder / "train").is_dir():
        parser.error(f"{options.folder} holds no train/ folder")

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
                model, options.folder, Path(name), options.rounds, options.seconds
            )
            print(describe(model, results[model]), file=sys.stderr if options.json else sys.stdout)
    speedup = geometric_mean(row["speedup"] for row in results.values())
    if options.json:
        print(json.dumps({"models": results, "geomean_speedup": speedup}, indent=2))
    else:
        print(f"Geometric mean: {speedup:.2f}x the baseline (target on a CPU: at least 2x).")


if __name__ == "__main__":
    main()
