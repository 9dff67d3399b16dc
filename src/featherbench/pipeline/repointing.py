"""Moving a study's dataset over to a table that lists the same photos, with further labels."""

from contextlib import suppress
from pathlib import Path

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.layout import Layout
from featherbench.data.archives import is_archive
from featherbench.data.listing import Listing, Reading, example_id, most
from featherbench.data.sources import list_source
from featherbench.data.store import open_store
from featherbench.pipeline.editing import editing_params
from featherbench.pipeline.repository import record_photos


def dataset_listed_by(table: Path, reading: Reading, layout: Layout) -> str | None:
    """Return the study's dataset of which a table lists most photos, if any."""
    if not table.is_file() or is_archive(table):
        return None
    config, listing = Config.load(layout.root), list_source(table.resolve(), reading)
    return next((n for n in config.study.datasets if _lists_most(listing, n, config, layout)), None)


def point_at_table(layout: Layout, name: str, table: Path, listing: Listing) -> None:
    """Make a table the source of a dataset, in place of all that said how to read the old one."""
    config = Config.load(layout.root)
    text = f"{table} lists the study's photos, so datasets.{name}.path in params.yaml now names it."
    with editing_params(layout.root) as params:
        dataset = params["datasets"][name]
        dataset["path"] = record_photos(layout.root, table)
        for key in Reading.of(name, config.dataset(name)).keys:
            del dataset[key]
        # Folds would validate on the table's training photos, which may be picked for being hard.
        if config.split.folds and any(example.split == "val" for example, _ in listing.items):
            params["split"]["folds"] = None
            text += " Its val set takes the place of split.folds."
    note(text)


def _lists_most(listing: Listing, name: str, config: Config, layout: Layout) -> bool:
    if not (path := config.dataset(name).path):
        return False
    source = layout.user_path(path).resolve()
    folder = source if source.is_dir() else source.parent
    listed = set()
    for _, file in listing.items:
        assert isinstance(file, Path)
        parts = example_id(file, folder).split("/")
        # An id starts below any folders that only wrap the dataset.
        listed |= {"/".join(parts[at:]) for at in range(1 if ".." in parts else len(parts))}
    return most(each in listed for each in _ids(name, source, config, layout))


def _ids(name: str, source: Path, config: Config, layout: Layout) -> list[str]:
    """Prefer the store's: class folders cannot be read once a table among them corrects them."""
    with suppress(FeatherbenchError):
        return open_store(layout.dataset(name)).ids
    with suppress(FeatherbenchError):
        listing = list_source(source, Reading.of(name, config.dataset(name)))
        return [example.id for example, _ in listing.items]
    return []
