"""A made-up finished study, written without torch: all that the analysis stage reads."""

import numpy as np
from ruamel.yaml import YAML

from featherbench.core.config import Config
from featherbench.core.layout import Layout
from featherbench.core.resources import CUDA_MEMORY
from featherbench.data.store import fold_name, load_split, save_split, write_store
from featherbench.inference.records import (
    RUNTIME_FILE,
    RuntimeResults,
    RuntimeRun,
    runtime_run_folder,
)
from featherbench.models.catalogue import CATALOGUE
from featherbench.models.records import Normalization, Weights
from featherbench.pipeline.project import preset_text
from featherbench.profiling.records import Machine, Measurement, Profile
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import (
    RUN_FILE,
    TEACHER_FILE,
    Environment,
    Epoch,
    LabelIssue,
    Run,
    TeacherResult,
    predictions_file,
    teacher_run,
)

TEACHER = "facebook/dinov2-small"
MACHINE = Machine(name="Made-up CPU", cpu="Made-up CPU", usable_cores=4, system="Linux")
SCHEDULE_GAIN = {"pretrained": 0.08, "scratch": 0.0, "scratch_long": 0.03}


def write_study(
    root,
    models=9,
    seeds=1,
    datasets=1,
    examples=300,
    classes=10,
    runtimes=("torch",),
    targets=(),
    gpu=False,
    *,
    group_size=0,
    unexportable=(),
    folds=None,
    teacher=None,
    taught=None,
    params=None,
):
    """Write the study and return its Layout.

    `models`, `datasets` and `classes` are counts or lists of names. All models train from scratch,
    and resnet18 under the other two schedules too. Validation and test each hold `examples`.
    A target whose name starts with "table" holds only `latency_ms`. `params` replaces top-level
    keys of the quick preset, or is merged into those that are mappings. `folds` divides the
    2 * `examples` outside the test set. `seeds` is a count, from 42, or a list. `teacher` is
    a teacher's accuracy, as a share, and `taught` maps each model that it taught to its network.
    """
    models = _names(models, list(CATALOGUE), "extra_net_{}")
    datasets = _names(datasets, ["fashion_sample", "cifar10", "tiny_imagenet"], "photos_{}")
    classes = _names(classes, [], "class {}")
    layout, rng = Layout(root), np.random.default_rng(0)
    params = ({"split": {"folds": folds}} if folds else {}) | (params or {})
    study = _write_params(root, models, datasets, seeds, runtimes, targets, params)
    every_model = list(dict.fromkeys(study.study.models + study.focus_models))
    skill = dict(zip(every_model, rng.uniform(0.55, 0.85, len(every_model)), strict=True))
    size = {m: np.exp(8 * (skill[m] - 0.7) + rng.normal(0, 0.5)) for m in every_model}

    exported = {runtime: [] for runtime in runtimes if runtime != "torch"}
    for dataset in datasets:
        store = _write_dataset(layout, dataset, examples, classes, group_size, folds, rng)
        by_seed = {s: load_split(layout.split(dataset), store, s) for s in study.study.seeds}
        ease = rng.random(store.info.count)
        if teacher:
            _write_teacher(layout, dataset, store, by_seed, ease, teacher)
        for key in dict.fromkeys(study.study.runs + study.focus_runs):
            if key.dataset != dataset:
                continue
            rows = by_seed[key.seed]
            accuracy = skill[key.model] + SCHEDULE_GAIN[key.schedule] + rng.normal(0, 0.005)
            answers = {s: _answer(store, rows[s], ease, accuracy, rng) for s in ("val", "test")}
            run = _run(key, study, answers, size[key.model])
            if network := (taught or {}).get(key.model):
                recipe = run.recipe | {"distil": True}
                run = run.model_copy(
                    update={"teacher": TEACHER, "variant_of": network, "recipe": recipe}
                )
            for place, keys in (("study", study.study.runs), ("focus", study.focus_runs)):
                if key in keys:
                    run.save(layout.run(key, place) / RUN_FILE)
                    _save(answers, layout.run(key, place))
            for runtime, runs in exported.items():
                if runtime not in study.runtimes_of(key.model):
                    continue
                if key.model in unexportable:
                    runs.append(RuntimeRun(**key._asdict(), failure="unsupported operator"))
                    continue
                own = answers
                if runtime == "onnx_int8":
                    lossy = accuracy - rng.uniform(0, 0.1)
                    own = {s: _answer(store, rows[s], ease, lossy, rng) for s in answers}
                _save(own, runtime_run_folder(layout, runtime, key))
                runs.append(RuntimeRun(**key._asdict(), **{s: own[s].scores for s in own}))

    def profile(names, costs, runtime="torch", machine=MACHINE):
        rows = [
            _measure(model, len(classes), machine, runtime, name, value, rng)
            for model in names
            for name, value in costs(model).items()
        ]
        return Profile(image_size=study.image_size, machine=machine, measurements=rows)

    def latency(model, scale):
        return scale * size[model] * rng.uniform(0.6, 1.6)

    def eager(model):
        count = round(2.5e6 * size[model])
        return {
            "params": count,
            "fp32_mib": count * 4 / 2**20,
            "gmacs": latency(model, 0.01),
            "cpu_1t_ms": latency(model, 3) if "torch" in runtimes else None,
            "cpu_4t_ms": latency(model, 2) if gpu else None,
            "peak_cpu_mib": latency(model, 12),
            "gpu_ms": rng.uniform(3, 9) if gpu else None,
            **{name: latency(model, 20) if gpu else None for name in CUDA_MEMORY},
        }

    whole = profile(every_model, eager)
    for place, names in (("study", study.study.models), ("focus", study.focus_models)):
        kept = [row for row in whole.measurements if row.model in names]
        whole.model_copy(update={"measurements": kept}).save(layout.profile(place))
    for runtime in runtimes:
        results = RuntimeResults(runtime=runtime)
        if runtime in exported:
            share = 1 if runtime == "onnx" else 0.27

            def costs(model, share=share):
                found = {"cpu_1t_ms": latency(model, share), "file_mib": 9.5 * share * size[model]}
                return dict.fromkeys(found) if model in unexportable else found

            listed = [m for m in study.study.models if runtime in study.runtimes_of(m)]
            own = profile(listed, costs, runtime)
            results = RuntimeResults(runtime=runtime, runs=exported[runtime], profile=own)
        results.save(layout.runtime(runtime) / RUNTIME_FILE)
    for target in targets:
        table = target.startswith("table")
        name, runtime = ("latency_ms", "external") if table else ("cpu_1t_ms", "torch")
        profile(
            models, lambda m, name=name: {name: latency(m, 25)}, runtime, Machine(name=target)
        ).save(layout.inputs / "targets" / f"{target}.json")
    return layout


def _names(wanted, known, pattern):
    if not isinstance(wanted, int):
        return list(wanted)
    return (known + [pattern.format(index) for index in range(wanted)])[:wanted]


def _write_params(root, models, datasets, seeds, runtimes, targets, changes):
    yaml = YAML()
    content = yaml.load(preset_text("quick"))
    others = [model for model in models if model == "resnet18"]
    content["study"] = {
        "datasets": datasets,
        "seeds": list(range(42, 42 + seeds) if isinstance(seeds, int) else seeds),
        "pretrained": others,
        "scratch": list(models),
        "scratch_long": list(others),
    }
    content["runtimes"] = list(runtimes)
    content["targets"] = {target: f"{target}.json" for target in targets}
    for key, value in changes.items():
        content[key] = {**content.get(key, {}), **value} if isinstance(value, dict) else value
    root.mkdir(parents=True, exist_ok=True)
    yaml.dump(content, root / "params.yaml")
    return Config.load(root)


def _write_dataset(layout, name, examples, classes, group_size, folds, rng):
    count = 3 * examples
    labels = np.arange(count) % len(classes)
    colours = rng.integers(0, 200, (len(classes), 1, 1, 3), dtype=np.uint8)
    store = write_store(
        layout.dataset(name),
        colours[labels] + rng.integers(0, 55, (count, 8, 8, 3), dtype=np.uint8),
        labels,
        classes,
        ids=[f"images/{row}.png" for row in range(count)],
        groups=[f"{row // examples}-{row // group_size}" for row in range(count)]
        if group_size
        else None,
        derived_from_imagenet=name == "tiny_imagenet",
    )
    rows = dict(zip(("train", "val", "test"), np.split(np.arange(count), 3), strict=True))
    if folds:
        parts = np.array_split(np.arange(2 * examples), folds)
        rows = {fold_name(fold): part for fold, part in enumerate(parts)} | {"test": rows["test"]}
    save_split(layout.split(name), store, rows)
    return store


def _answer(store, rows, ease, accuracy, rng):
    """Right with the given chance, and more often on the examples that every model finds easy."""
    labels, count = store.labels[rows], len(store.info.classes)
    draw = np.where(rng.random(len(rows)) < 0.7, ease[rows], rng.random(len(rows)))
    right = draw < accuracy
    predicted = np.where(right, labels, (labels + rng.integers(1, count, len(rows))) % count)
    sureness = rng.uniform(0.5, 1, len(rows))
    rank = np.where(right, 1, np.minimum(1 + rng.geometric(0.4, len(rows)), count))
    # A wrong answer is less sure, and leaves the label more than it leaves the other classes.
    confidence = np.where(right, sureness, 0.5 + 2 * (sureness - 0.5) ** 2)
    each = np.arange(len(rows))
    probabilities = np.ones((len(rows), count))
    probabilities[each, labels] = 1 + count / rank
    probabilities[each, predicted] = 0
    probabilities *= ((1 - confidence) / probabilities.sum(axis=1))[:, None]
    probabilities[each, predicted] = confidence
    ids = [store.ids[row] for row in rows]
    return Predictions(
        store.info.classes, ids, labels, predicted, confidence, rank, probabilities.astype("f4")
    )


def _write_teacher(layout, dataset, store, by_seed, ease, accuracy):
    for seed, rows in by_seed.items():
        rng = np.random.default_rng(0)
        answers = {s: _answer(store, rows[s], ease, accuracy, rng) for s in ("val", "test")}
        _save(answers, teacher_run(layout, dataset, seed))
    label, suggested = store.info.classes[:2]
    suspects = [LabelIssue(id=store.ids[0], label=label, suggested=suggested, chance=0.01)]
    found = TeacherResult(model=TEACHER, unlabelled=500, suspects=suspects)
    found.save(layout.teacher(dataset) / TEACHER_FILE)


def _save(answers, folder):
    for split, predictions in answers.items():
        predictions.save(predictions_file(folder, split))


def _run(key, study, answers, size):
    epochs = {"pretrained": 4, "scratch": 6, "scratch_long": 12}[key.schedule]
    val = answers["val"].scores
    history = [
        Epoch(
            epoch=epoch,
            lr=1e-3 / epoch,
            train_loss=2 / epoch,
            val_loss=0.3 + 2 / epoch,
            val=val.model_copy(
                update={k: v * (epoch / epochs) ** 0.3 for k, v in val if v is not None}
            ),
            seconds=epoch * (10 * size + key.seed % 3),
        )
        for epoch in range(1, epochs + 1)
    ]
    pretrained = key.schedule == "pretrained"
    return Run(
        **key._asdict(),
        library="timm",
        architecture=key.model,
        weights=Weights(source=f"timm/{key.model}", sha256="ab" * 32) if pretrained else None,
        classes=answers["val"].classes,
        image_size=study.image_size,
        normalization=Normalization(),
        score=study.score,
        recipe={"lr": 1e-3, "batch_size": 32},
        epochs=epochs,
        patience=5,
        best_epoch=epochs,
        val=val,
        test=answers["test"].scores,
        history=history,
        environment=Environment(
            device="cpu", threads=2, precision="fp32", fast_paths=[], versions={"torch": "2.9.0"}
        ),
        fingerprint="0" * 64,
    )


def _measure(model, classes, machine, runtime, resource, value, rng):
    row = {"model": model, "machine": machine.name, "runtime": runtime, "resource": resource}
    if runtime == "external":
        return Measurement(**row, classes=None, value=value)
    if value is None:
        return Measurement(**row, classes=classes, value=None, reason="not on this machine")
    timing = {}
    if resource.endswith("_ms"):
        spread = rng.uniform(0.01, 0.08)
        rounds = [value * (1 + spread * step) for step in rng.permutation([-0.5, 0, 0.5])]
        timing = {"p95": value * 1.2, "rounds": rounds, "spread": spread}
    return Measurement(**row, classes=classes, value=value, **timing)
