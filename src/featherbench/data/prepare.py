"""The ``prepare`` stage: decode a dataset once into its store."""

import shutil
from dataclasses import replace
from pathlib import Path

from PIL import Image

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError, note, some
from featherbench.core.files import atomic_folder, remove_leftovers
from featherbench.core.layout import Layout
from featherbench.core.shape import InputShape
from featherbench.data.archives import require_file
from featherbench.data.builtin import DOWNLOADS, archive_of
from featherbench.data.checks import class_counts, copy_notes, find_notes, find_problems, grouped
from featherbench.data.images import resize
from featherbench.data.levels import level_notes
from featherbench.data.listing import Listing
from featherbench.data.scan import Scan, levels_of
from featherbench.data.sources import open_dataset
from featherbench.data.store import (
    IMAGES_FILE,
    INFO_FILE,
    DatasetInfo,
    DatasetInput,
    write_index,
)


def prepare(layout: Layout, name: str) -> DatasetInfo:
    """Write a dataset's store. Without its photos, the last store is kept if it still applies."""
    remove_leftovers(layout.scratch)
    source = DatasetInput.load(layout.dataset_input(name))
    config = Config.load(layout.root)
    shape = InputShape.of(config.image_size, source.image_fit, levels=levels_of(source))
    path = config.dataset(name).path
    if path is not None and not layout.has_source(path):
        return _keep_store(layout, source, path)
    if path is None and name in DOWNLOADS and (kept := _kept_download(layout, source)):
        return kept
    with open_dataset(layout, name, path) as listing:
        info = build_store(listing, source, shape, layout.dataset(name))
    for message in info.notes:
        note(f"{name}: {message}")
    note(
        f"{name}: {info.count:,} images of {len(info.classes):,} classes, "
        f"stored {info.height} px high and {info.width} px wide."
    )
    return info


def _keep_store(layout: Layout, source: DatasetInput, path: str) -> DatasetInfo:
    """Keep the last store. With no images to read, it is all that there is."""
    info, current = _put_back(layout, source)
    missing = f"datasets.{source.name}.path: {path} does not exist, or is empty"
    if not info:
        raise FeatherbenchError(f"{missing}. Correct it, or run `dvc pull` for the prepared data.")
    if not current:
        raise FeatherbenchError(
            f"{missing}, and the images are needed to prepare them in another way. The stored "
            "dataset is kept. Bring the images back, or undo the change to image_size, image_fit "
            "or the dataset's keys."
        )
    note(f"{source.name}: {path} is not here, so the stored dataset is kept as it is.")
    return info


def _kept_download(layout: Layout, source: DatasetInput) -> DatasetInfo | None:
    """Reuse the store of a built-in dataset whose archive is absent, if it is current.

    A teammate who pulled a built-in dataset need not download it after an upgrade.
    """
    archive = archive_of(source.name, layout.scratch / "downloads")
    if archive.exists() or not (layout.root / "dvc.lock").exists():
        return None
    info, current = _put_back(layout, source)
    return info if current else None


def _put_back(layout: Layout, source: DatasetInput) -> tuple[DatasetInfo | None, bool]:
    """Restore a store, and say if it is what is asked for. DVC deletes it before this stage."""
    from featherbench.core.dvc_adapter import open_project

    folder = layout.dataset(source.name)
    with open_project(layout.root) as project:
        stage = project.stage(f"prepare@{source.name}")
        resized = stage is None or bool(stage.changed_params())
        files = stage.cached_files() if stage else {}
    if not files:
        return None, False
    with atomic_folder(folder) as partial:
        for name, file in files.items():
            shutil.copyfile(file, partial / name)
    info = DatasetInfo.load(folder / INFO_FILE)
    return info, not resized and info.asked == source


def build_store(
    listing: Listing, source: DatasetInput, shape: InputShape, folder: Path
) -> DatasetInfo:
    """Write the store whole, or raise and leave ``folder`` as it was."""
    with atomic_folder(folder) as partial:
        scan, (height, width) = _write_pixels(listing, source, shape, partial / IMAGES_FILE)
        if found := None if shape.levels else scan.levels:
            shape = replace(shape, levels=found)
            source = source.model_copy(update={"black_level": found[0], "white_level": found[1]})
            scan, (height, width) = _write_pixels(listing, source, shape, partial / IMAGES_FILE)
        if scan.unreadable and not source.skip_unreadable:
            lines = "".join(f"\n  {name}: {reason}" for name, reason in scan.unreadable.items())
            raise FeatherbenchError(
                f"{len(scan.unreadable):,} of the images in {source.name} cannot "
                f"be read:{lines}\nRepair or remove them, or set "
                f"datasets.{source.name}.skip_unreadable to true in params.yaml to leave them out."
            )
        if problems := find_problems(scan.examples, listing.to_label):
            raise FeatherbenchError(f"{source.name}: " + "\n".join(problems))
        named = [*listing.classes, *(example.label for example, _ in listing.items)]
        near, cut = scan.related(listing.copies)
        notes = [*listing.notes, *find_notes(scan.examples, named, scan.duplicates)]
        notes += copy_notes(scan.examples, near, cut) + level_notes(found)
        if scan.unreadable:
            notes.append(f"Unreadable images were skipped: {some(scan.unreadable)}.")
        info = DatasetInfo(
            name=source.name,
            classes=list(class_counts(scan.examples)),
            count=len(scan.examples),
            height=height,
            width=width,
            duplicates=scan.duplicates,
            near_duplicates=near,
            skipped=scan.unreadable,
            notes=notes,
            source=source,
            derived_from_imagenet=listing.derived_from_imagenet or source.name == "tiny_imagenet",
            one_scene=cut,
            found_levels=bool(found),
            times=scan.times,
        )
        write_index(partial, info, grouped(scan.examples, info.copies), scan.hashes)
    for warning in scan.warnings(source.name, shape.levels):
        note(f"warning: {source.name}: {warning}")
    return info


def _write_pixels(
    listing: Listing, source: DatasetInput, shape: InputShape, path: Path, native: bool = True
) -> tuple[Scan, tuple[int, int]]:
    """Write at the images' own size, and start again at ``shape`` if they turn out to differ."""
    scan = Scan(seeks_copies=True)
    full, written = (shape.height, shape.width), None
    images = scan.read(listing, shape)
    # Plain writes, since the dirty pages of a mapped file would count as our memory.
    with path.open("wb") as file:
        for pixels in images:
            if not native and pixels.shape[:2] != full:
                pixels = resize(Image.fromarray(pixels), shape)
            if written is None:
                written = pixels.shape[:2]
                native = written != full
                require_file(path.parent, pixels.nbytes * len(listing.items), "The decoded store")
            if pixels.shape[:2] != written:
                break
            file.write(pixels.tobytes())
        else:
            return scan, written or full
    images.close()
    return _write_pixels(listing, source, shape, path, native=False)
