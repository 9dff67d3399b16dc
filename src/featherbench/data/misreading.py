"""What ``data_rules: 2`` would read differently in a study that keeps the first rules."""

from contextlib import suppress
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, note, some
from featherbench.core.files import json_sha256, write_text
from featherbench.core.layout import Layout
from featherbench.data.listing import Listing, Reading
from featherbench.data.sources import list_source, unpacked


def warn_if_misread(layout: Layout, name: str, path: Path, fingerprint: str) -> None:
    """The finding is remembered for this content, since an archive must be unpacked for it."""
    memo = layout.scratch / "misread" / json_sha256([name, fingerprint])[:24]
    # What cannot be read at all is for `prepare` to report.
    with suppress(FeatherbenchError, OSError):
        if not memo.exists():
            with unpacked(path, layout.scratch) as source:
                write_text(memo, _fault(source, name))
        if fault := memo.read_text(encoding="utf-8"):
            note(
                f"warning: {name}: {fault}\nThe study keeps its data as it is. To correct that, "
                "set `data_rules: 2` in params.yaml, which splits anew and trains every run again."
            )


def _fault(source: Path, name: str) -> str:
    old = list_source(source, Reading(rules=1))
    try:
        new = list_source(source, Reading(name=name))
    except FeatherbenchError as error:
        return f"it is read as {_outline(old)}, which may be wrong: {error}"
    if _content(old) == _content(new):
        # A class may only look like a split or a part, and the old reading never said so.
        return " ".join(each for each in new.notes if "taken as a class" in each)
    now = f"it is read as {_outline(old)}, and should be {_outline(new)}."
    if _outline(old) == _outline(new):
        now = "its groups or splits are misread."
    return " ".join([now, new.summary.replace("Read as", "The source is", 1), *new.notes])


def _content(listing: Listing) -> list[tuple[str, str, str]]:
    return sorted((each.label, each.split, each.group) for each, _ in listing.items)


def _outline(listing: Listing) -> str:
    labels, splits, groups = (
        sorted(set(each) - {""}) for each in zip(*_content(listing), strict=True)
    )
    text = f"{len(listing.items):,} images of the classes {some(labels)}"
    return (
        text
        + f" in {len(groups):,} groups" * bool(groups)
        + f" with the splits {some(splits)}" * bool(splits)
    )
