"""The ``prepare`` stage: decode a dataset once into its store."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from featherbench.core.errors import FeatherbenchError, exit_on_error, note, some
from featherbench.core.files import atomic_folder
from featherbench.core.layout import Layout
from featherbench.core.study import StudyParams
from featherbench.data.checks import class_counts, find_notes, find_problems
from featherbench.data.disk import require_space
from featherbench.data.downloads import DOWNLOADS, download
from featherbench.data.fashion import list_fashion_sample
from featherbench.data.images import resize
from featherbench.data.listing import Listing
from featherbench.data.scan import Scan
from featherbench.data.sources import open_source
from featherbench.data.store import IMAGES_FILE, DatasetInfo, DatasetInput, write_index


def prepare(layout: Layout, name: str) -> DatasetInfo:
    source = DatasetInput.load(layout.dataset_input(name))
    size = StudyParams.load(layout.root).image_size
    with _open(layout, source) as listing:
        info = build_store(listing, source, size, layout.dataset(name))
    for message in info.notes:
        note(f"{name}: {message}")
    note(
        f"{name}: {info.count:,} images of {len(info.classes):,} classes, "
        f"stored at {info.width} x {info.height}."
    )
    return info


@contextmanager
def _open(layout: Layout, source: DatasetInput) -> Iterator[Listing]:
    if source.path is not None:
        path = layout.user_path(source.path)
    elif source.name in DOWNLOADS:
        path = download(source.name, layout.scratch / "downloads")
    else:
        yield list_fashion_sample()
        return
    with open_source(path, layout.scratch) as listing:
        yield listing


def build_store(listing: Listing, source: DatasetInput, size: int, folder: Path) -> DatasetInfo:
    """Write the store whole, or raise and leave ``folder`` as it was."""
    with atomic_folder(folder) as partial:
        scan, (width, height) = _write_pixels(listing, size, partial / IMAGES_FILE)
        if scan.unreadable and not source.skip_unreadable:
            lines = "".join(f"\n  {name}: {reason}" for name, reason in scan.unreadable.items())
            raise FeatherbenchError(
                f"{len(scan.unreadable):,} of the images in {source.path or source.name} cannot "
                f"be read:{lines}\nRepair or remove them, or set "
                f"datasets.{source.name}.skip_unreadable to true in params.yaml to leave them out."
            )
        if problems := find_problems(scan.examples):
            raise FeatherbenchError(f"{source.name}: " + "\n".join(problems))
        named = [*listing.classes, *(example.label for example, _ in listing.items)]
        notes = [*listing.notes, *find_notes(scan.examples, named, scan.duplicates)]
        if scan.unreadable:
            notes.append(f"Unreadable images were skipped: {some(scan.unreadable)}.")
        info = DatasetInfo(
            name=source.name,
            classes=list(class_counts(scan.examples)),
            count=len(scan.examples),
            height=height,
            width=width,
            duplicates=scan.duplicates,
            skipped=scan.unreadable,
            notes=notes,
            source=source,
            derived_from_imagenet=listing.derived_from_imagenet or source.name == "tiny_imagenet",
        )
        write_index(partial, info, scan.examples)
    return info


def _write_pixels(
    listing: Listing, size: int, path: Path, native: bool = True
) -> tuple[Scan, tuple[int, int]]:
    """Write at the images' own size, and start again at ``size`` if they turn out to differ."""
    scan = Scan()
    shape = None
    images = scan.read(listing, size)
    # Plain writes, since the dirty pages of a mapped file would count as our memory.
    with path.open("wb") as file:
        for pixels in images:
            if not native and pixels.shape != (size, size, 3):
                pixels = resize(Image.fromarray(pixels), size)
            if shape is None:
                shape = pixels.shape
                native = shape != (size, size, 3)
                require_space(path.parent, pixels.nbytes * len(listing.items), "The decoded store")
            if pixels.shape != shape:
                break
            file.write(pixels.tobytes())
        else:
            return scan, (shape[1], shape[0]) if shape else (size, size)
    images.close()
    return _write_pixels(listing, size, path, native=False)


def main() -> None:
    with exit_on_error():
        prepare(Layout(Path.cwd()), sys.argv[1])


if __name__ == "__main__":
    main()
