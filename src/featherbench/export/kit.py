"""A kit: the study's models in each of its runtimes, for one timing on a device."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

from featherbench.core.config import Config, ProfileConfig
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import write_text
from featherbench.core.layout import Layout
from featherbench.core.resources import RUNTIME_LABELS, Exported
from featherbench.data.sources import open_dataset
from featherbench.data.store import INFO_FILE, DatasetInfo
from featherbench.export.convert import ExportError, write_untrained
from featherbench.export.destination import replacing
from featherbench.export.stage import RuntimeCache
from featherbench.export.standalone import write_script
from featherbench.export.trained import Trained
from featherbench.inference.bundle import CARD_FILE
from featherbench.inference.predict import KIT_FILE, files_sha256
from featherbench.inference.records import Kit, KitEntry, Unsupported
from featherbench.inference.runtimes import check_installed, session_of
from featherbench.inference.session import Preprocessing
from featherbench.models.build import architecture_of
from featherbench.models.records import Normalization
from featherbench.profiling.machine import describe_machine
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
    params: Config,
    config: ProfileConfig,
    in_time: Callable[[], bool] = lambda: True,
) -> Kit:
    """Pack the models of ``params``, in order, for as long as ``in_time`` holds."""
    runtimes = [each for each in Config.load(layout.root).runtimes if each != "torch"]
    if not runtimes:
        raise FeatherbenchError(
            "A kit holds exported files, and runtimes in params.yaml lists eager PyTorch alone. "
            "Add those that you might ship, as in `runtimes: [torch, onnx, onnx_int8]`."
        )
    for runtime in runtimes:
        check_installed(runtime)
    for model in params.study.models:
        architecture_of(params.network_of(model))
    trained = {model: _trained(layout, params, model) for model in params.study.models}
    classes = 0 if all(trained.values()) else _class_count(layout, params, config.num_classes)
    entries: list[KitEntry] = []
    unsupported = []
    with replacing(out, "kit") as home:
        for (at, model), runtime in product(enumerate(trained, 1), runtimes):
            if entries and entries[-1].model != model and not in_time():
                note(f"The time is up, so the kit ends before {model}.")
                break
            note(f"Packing {model} in {RUNTIME_LABELS[runtime]}.")
            folder = Path("models", f"{at}-{re.sub(r'[^A-Za-z0-9_]', '_', model)}-{runtime}")
            try:
                run = trained[model]
                names, steps = (
                    _copy_trained(layout, run, runtime, home / folder)
                    if run
                    else _make_untrained(params, model, classes, runtime, home / folder)
                )
            except ExportError as error:
                note(f"warning: it is left out. {error}")
                shutil.rmtree(home / folder, ignore_errors=True)
                unsupported.append(Unsupported(model=model, runtime=runtime, reason=str(error)))
                continue
            entries.append(
                KitEntry(
                    model=model,
                    runtime=runtime,
                    folder=folder.as_posix(),
                    trained=bool(run),
                    classes=names,
                    preprocessing=steps,
                    model_sha256=files_sha256(home / folder, runtime),
                )
            )
        if not entries:
            raise FeatherbenchError("No model could be exported, so nothing was written.")
        kit = Kit(protocol=config, entries=entries, unsupported=unsupported)
        kit.save(home / KIT_FILE)
        write_text(home / CARD_FILE, _card(kit))
        write_script(home)
    return kit


def _trained(layout: Layout, params: Config, model: str) -> Trained | None:
    """The run with the largest head, of those that are of the model as it is set now."""
    found = []
    for key in (key for key in params.study.runs if key.model == model):
        with suppress(FeatherbenchError):
            each = Trained.open(layout, key)
            now = (params.network_of(model), params.shape_of(model))
            if (each.run.network, each.run.shape.direct) == now and each.checkpoint.exists():
                found.append(each)
    return max(found, key=lambda each: len(each.run.classes), default=None)


def _class_count(layout: Layout, params: Config, configured: int | None) -> int:
    infos = [layout.dataset(name) / INFO_FILE for name in params.study.datasets]
    if all(info.exists() for info in infos):
        return max(len(DatasetInfo.load(info).classes) for info in infos)
    return configured or max(_listed_classes(layout, params))


def _listed_classes(layout: Layout, params: Config) -> Iterator[int]:
    sources = Config.load(layout.root)
    for name in params.study.datasets:
        with open_dataset(layout, name, sources.dataset(name).path) as listing:
            yield len({example.label for example, _ in listing.items} | set(listing.classes))


def _copy_trained(
    layout: Layout, trained: Trained, runtime: Exported, folder: Path
) -> tuple[list[str], Preprocessing]:
    cache = RuntimeCache(layout, runtime, describe_machine())
    conversion, source = cache.converted(trained.run.key, with_files=True)
    if conversion.run.failure:
        raise ExportError(conversion.run.failure)
    folder.mkdir(parents=True)
    for name in session_of(runtime).FILES:
        shutil.copyfile(source / name, folder / name)
    return trained.run.classes, trained.preprocessing


def _make_untrained(
    params: Config, model: str, classes: int, runtime: Exported, folder: Path
) -> tuple[list[str], Preprocessing]:
    shape = params.shape_of(model)
    write_untrained(params.network_of(model), classes, shape, runtime, folder)
    stored = {"stored_size": None if shape == params.shape else params.image_size}
    steps = Preprocessing.model_validate(shape.fields | stored | Normalization().model_dump())
    return [str(index) for index in range(classes)], steps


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
