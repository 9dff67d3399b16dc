"""The first stage: check everything that can be checked early, and write ``data/inputs/``.

It runs on every ``dvc repro``, so it imports torch only for a model that it has not seen.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from featherbench.core.code import layer_sha256
from featherbench.core.errors import FeatherbenchError, exit_on_error
from featherbench.core.files import atomic_folder
from featherbench.core.layout import Layout
from featherbench.core.records import Record
from featherbench.core.study import Schedule
from featherbench.data.inputs import describe_dataset
from featherbench.deploy.stage import check_installed
from featherbench.models.catalogue import CATALOGUE
from featherbench.models.inputs import describe_model, describe_pretrained
from featherbench.models.user import module_sha256
from featherbench.pipeline.settings import Settings
from featherbench.profiling.machine import describe_machine

STAGE_LAYERS = (
    "core",
    "tables",
    "stats",
    "data",
    "models",
    "training",
    "profiling",
    "deploy",
    "analysis",
    "report",
)


class CodeInput(Record):
    sha256: str


class ProfiledModels(Record):
    """The models of one profile, each with the hash of its module if it is the user's own."""

    models: dict[str, str | None]


def resolve(layout: Layout) -> None:
    settings = Settings.load(layout.root)
    for runtime in settings.runtimes:
        check_installed(runtime)
    inputs: dict[Path, Record] = {
        layout.code_input(layer): CodeInput(sha256=layer_sha256(layer)) for layer in STAGE_LAYERS
    }
    inputs[layout.inputs / "machine.json"] = describe_machine()
    for name in settings.study.datasets:
        inputs[layout.dataset_input(name)] = describe_dataset(name, settings.dataset(name), layout)
    for name in settings.targets:
        inputs[layout.inputs / "targets" / f"{name}.json"] = settings.read_target(name, layout)
    inputs |= _model_inputs(settings, layout)
    for place, models in (("study", settings.study.models), ("focus", settings.focus_models)):
        inputs[layout.inputs / "profiled" / f"{place}.json"] = ProfiledModels(
            models={name: module_sha256(name) for name in sorted(models)}
        )

    with atomic_folder(layout.inputs) as folder:
        for file, record in inputs.items():
            record.save(folder / file.relative_to(layout.inputs))
        # `analyze` depends on this folder, and DVC does not keep an empty one.
        (folder / "targets").mkdir(exist_ok=True)
        (folder / "targets" / ".keep").touch()


def _model_inputs(settings: Settings, layout: Layout) -> dict[Path, Record]:
    keys: dict[tuple[str, Schedule], str] = {
        (settings.reference, settings.schedule): "reference",
        (settings.model, settings.schedule): "model",
    } | {(run.model, run.schedule): f"study.{run.schedule}" for run in settings.study.runs}
    inputs: dict[Path, Record] = {}
    # Every name is checked before the first download starts.
    for (name, schedule), key in keys.items():
        with _about(key):
            inputs[layout.model_input(name, schedule)] = describe_model(
                name, settings.image_size, layout
            )
    paired = {name for pair in settings.analysis.pairs for name in (pair.a, pair.b)}
    for key, names in (("weights", set(settings.weights)), ("analysis.pairs", paired)):
        for name in sorted(names - CATALOGUE.keys()):
            with _about(key):
                describe_model(name, settings.image_size, layout)
    pretrained = {name: key for (name, schedule), key in keys.items() if schedule == "pretrained"}
    return inputs | _pretrained_inputs(pretrained, settings, layout)


def _pretrained_inputs(
    keys: dict[str, str], settings: Settings, layout: Layout
) -> dict[Path, Record]:
    """Try every model's weights, so that one error names all that cannot be had."""
    own_normalization = settings.recipe.normalization == "checkpoint"
    inputs: dict[Path, Record] = {}
    problems = []
    for name, key in keys.items():
        source = settings.weights.get(name)
        try:
            inputs[layout.model_input(name, "pretrained")] = describe_pretrained(
                name, settings.image_size, layout, source, own_normalization
            )
        except FeatherbenchError as error:
            problems.append(f"params.yaml: {f'weights.{name}' if source else key}: {error}")
    if problems:
        raise FeatherbenchError("\n".join(problems))
    return inputs


@contextmanager
def _about(key: str) -> Iterator[None]:
    try:
        yield
    except FeatherbenchError as error:
        raise FeatherbenchError(f"params.yaml: {key}: {error}") from None


def main() -> None:
    with exit_on_error():
        resolve(Layout.find())


if __name__ == "__main__":
    main()
