"""A kit: the study's models in each of its runtimes, for one timing on a device."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from featherbench.core.config import Config, ProfileConfig
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import write_text
from featherbench.core.layout import Layout
from featherbench.core.resources import INT8, RUNTIME_LABELS, Exported
from featherbench.data.sources import open_dataset
from featherbench.data.store import INFO_FILE
from featherbench.export.destination import replacing
from featherbench.export.errors import ExportError
from featherbench.export.exporter import export_run
from featherbench.export.standalone import write_script
from featherbench.export.timing import Workload
from featherbench.export.trained import Trained
from featherbench.export.untrained import export_untrained
from featherbench.inference.bundle import CARD_FILE
from featherbench.inference.predict import KIT_FILE, files_sha256
from featherbench.inference.records import Kit, KitEntry, Unsupported
from featherbench.inference.runtimes import check_installed, session_of
from featherbench.inference.session import Preprocessing
from featherbench.models.build import architecture_of
from featherbench.models.records import Normalization
from featherbench.profiling.stage import most_classes
from featherbench.tables.write import markdown_text

_CARD = """\
# A timing kit

Copy this folder to the device. In it, with Python 3.11 or later:

```sh
pip install numpy "pillow>=11.3" {packages}
python run.py --time --out ../pi.json
```

A runtime that is not installed is left out, and reads "not measured". Copy `pi.json` to the study,
set `targets: {{pi: pi.json}}` in `params.yaml`, and run `dvc repro`. Then
`featherbench select --max pi.cpu_1t_ms=20` chooses for the device.

{models}"""


def write_kit(
    layout: Layout,
    out: Path,
    config: Config,
    protocol: ProfileConfig,
    in_time: Callable[[], bool] = lambda: True,
) -> Kit:
    """Pack the study's models, in order, for as long as ``in_time`` holds."""
    models = config.study.models
    wanted = [(model, r) for model in models for r in config.runtimes_of(model) if r != "torch"]
    if not wanted:
        raise FeatherbenchError(
            "A kit holds exported files, and runtimes in params.yaml lists eager PyTorch alone. "
            "Add those that you might ship, as in `runtimes: [torch, onnx, onnx_int8]`."
        )
    for model, runtime in wanted:
        check_installed(runtime)
        architecture_of(config.network_of(model))
    trained = {model: _trained(layout, config, model) for model in models}
    classes = 0 if all(trained.values()) else _class_count(layout, config, protocol.num_classes)
    entries: list[KitEntry] = []
    packed: dict[Workload, KitEntry] = {}
    unsupported = []
    with replacing(out, "kit") as home:
        for model, runtime in wanted:
            if entries and entries[-1].model != model and not in_time():
                note(f"The time is up, so the kit ends before {model}.")
                break
            note(f"Packing {model} in {RUNTIME_LABELS[runtime]}.")
            run = trained[model]
            head = len(run.run.classes) if run else classes
            workload = Workload.of(config.network_of(model), config.shape_of(model), head, runtime)
            try:
                if run and runtime.endswith(INT8):
                    workload = export_run(layout, run.run.key, runtime).workload
                if workload not in packed:
                    packed[workload] = _pack(layout, config, model, run, head, runtime, home)
            except ExportError as error:
                note(f"warning: it is left out. {error}")
                unsupported.append(Unsupported(model=model, runtime=runtime, reason=str(error)))
                continue
            entries.append(packed[workload].model_copy(update={"model": model}))
        if not entries:
            raise FeatherbenchError("No model could be exported, so nothing was written.")
        kit = Kit(protocol=protocol, entries=entries, unsupported=unsupported)
        kit.save(home / KIT_FILE)
        write_text(home / CARD_FILE, _card(kit))
        write_script(home)
    return kit


def _pack(
    layout: Layout,
    config: Config,
    model: str,
    trained: Trained | None,
    classes: int,
    runtime: Exported,
    home: Path,
) -> KitEntry:
    """Copy a run's export into the kit, or else one with random weights."""
    number = config.study.models.index(model) + 1
    folder = Path("models", f"{number}-{re.sub(r'[^A-Za-z0-9_]', '_', model)}-{runtime}")
    if trained:
        export_run(layout, trained.run.key, runtime).copy_files(home / folder)
        names, steps = trained.run.classes, trained.preprocessing
    else:
        shape = config.shape_of(model)
        source = export_untrained(layout, config.network_of(model), classes, shape, runtime).folder
        (home / folder).mkdir(parents=True)
        for name in session_of(runtime).FILES:
            shutil.copyfile(source / name, home / folder / name)
        stored = {"stored_size": None if shape == config.shape else config.image_size}
        steps = Preprocessing.model_validate(shape.fields | stored | Normalization().model_dump())
        names = [str(index) for index in range(classes)]
    return KitEntry(
        model=model,
        runtime=runtime,
        folder=folder.as_posix(),
        trained=bool(trained),
        classes=names,
        preprocessing=steps,
        model_sha256=files_sha256(home / folder, runtime),
    )


def _trained(layout: Layout, config: Config, model: str) -> Trained | None:
    """Find the run with the largest head, of those that are of the model as it is set now."""
    found = []
    for key in (key for key in config.study.runs if key.model == model):
        with suppress(FeatherbenchError):
            each = Trained.open(layout, key)
            now = (config.network_of(model), config.shape_of(model))
            if (each.run.network, each.run.shape.direct) == now and each.checkpoint.exists():
                found.append(each)
    return max(found, key=lambda each: len(each.run.classes), default=None)


def _class_count(layout: Layout, config: Config, configured: int | None) -> int:
    if all((layout.dataset(name) / INFO_FILE).exists() for name in config.study.datasets):
        return most_classes(layout, config)
    return configured or max(_listed_classes(layout, config))


def _listed_classes(layout: Layout, config: Config) -> Iterator[int]:
    for name in config.study.datasets:
        with open_dataset(layout, name, config.dataset(name).path) as listing:
            yield len({example.label for example, _ in listing.items} | set(listing.classes))


def _card(kit: Kit) -> str:
    rows = [
        (
            e.model,
            e.runtime,
            f"{e.preprocessing.shape}, {'trained' if e.trained else 'random weights'}",
        )
        for e in kit.entries
    ] + [(each.model, each.runtime, f"left out. {each.reason}") for each in kit.unsupported]
    return _CARD.format(
        packages=" ".join(dict.fromkeys(session_of(e.runtime).PACKAGE for e in kit.entries)),
        models=markdown_text(["Model", "Runtime", "Packed as"], rows),
    )
