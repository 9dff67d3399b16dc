"""Labelling a folder: the photos being read, the table, and the changes that a user makes."""

import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from featherbench.core.errors import FeatherbenchError, note, some
from featherbench.core.terminal import progress
from featherbench.data.label_values import usual_spellings
from featherbench.data.listing import portable
from featherbench.inference.predict import Label, Predictor
from featherbench.labelling import sheets
from featherbench.labelling.album import Album, PhotoReader
from featherbench.labelling.curve import Curve, learning_curve
from featherbench.labelling.pool import Pool, Shipped
from featherbench.labelling.sampling import Sampler
from featherbench.labelling.sides import first_splits, held_out_due
from featherbench.labelling.table import HELD_OUT, SKIPPED, LabelTable, Row, Rows, relabelled
from featherbench.runs.records import LabelIssue
from featherbench.tables.read import is_missing

Json = dict[str, Any]
Step = dict[str, tuple[Row | None, Row | None]]

_LONGEST_NAME = 100
_MOST_LISTED = 200
_SEVERAL = re.compile(r"^[\[{]|[|;]")


@dataclass(frozen=True)
class Change:
    """A new label for a photo, or a skip. It holds only if the label still is what it ``was``."""

    path: str
    was: str
    label: str
    skip: bool = False


class Labeller:
    """The state behind the page and ``--next``. Threads may share it.

    ``offered`` has the files of the photos that may be given to the user, by their paths.
    """

    def __init__(
        self,
        table: LabelTable,
        reader: PhotoReader,
        offered: dict[str, Path],
        predictor: Predictor | None,
    ) -> None:
        self.table, self.reader, self.offered, self._predictor = table, reader, offered, predictor
        self._shipped = None
        if model := predictor and predictor.shipped:
            has_threshold = (model.rule or {}).get("sure_from") is not None
            self._shipped = Shipped(model.classes, has_threshold, {})
        self._lock, self._steps = threading.RLock(), list[Step]()
        self._sampler: Sampler | None = None
        self._pool: Pool | None = None
        self._issues: tuple[dict[str, str], list[LabelIssue]] = {}, []
        self._drawn_early, self._chosen = set[str](), set[str]()
        self._is_answered, self._is_closed = False, False
        self._failure: str | None = None

    def read_all(self) -> None:
        with progress("The teacher is reading", len(self.reader.files)) as advance:
            self._publish(*self.reader.albums(advance, early=False))
        self._answer()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Read the photos in other threads during the block."""
        threads = [threading.Thread(target=self._guarded, args=[w]) for w in (True, False)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._is_closed = True
            for thread in threads:
                thread.join()

    def _guarded(self, embeds: bool) -> None:
        try:
            if not embeds:
                self._answer()
                return
            for album in self.reader.albums(lambda _: self._give_way()):
                self._publish(album)
        except _Closed:
            pass
        except (FeatherbenchError, OSError) as error:
            self._failure = f"The photos could not all be read: {error}"
            note(self._failure)

    def _give_way(self) -> None:
        """Wait while the user is being answered, since that needs the same cores."""
        with self._lock:
            if self._is_closed:
                raise _Closed

    def _answer(self) -> None:
        if self._predictor and self._shipped:
            with self._lock:
                rows = self.table.read()
            wanted = [p for p in self.reader.files if not rows.get(p, Row()).label]
            files = [self.reader.files[path] for path in wanted]
            for path, answer in zip(wanted, self._predictor.label(files), strict=True):
                self._give_way()
                if isinstance(answer, Label):
                    self._shipped.answers[path] = answer
        self._is_answered = True

    def _publish(self, album: Album) -> None:
        if not album.paths:
            name, reason = next(iter(self.reader.unreadable.items()))
            raise FeatherbenchError(f'No photo can be read. "{name}": {reason}.')
        sampler = Sampler(album)
        with self._lock:
            self._sampler = sampler
            if not self._drawn_early:
                return
            # Photos that are read later may show a drawn one to be related to a chosen one.
            with self.table.editing() as rows:
                pool = self.pool()
                for path in self._drawn_early & rows.keys():
                    if rows[path].split in HELD_OUT and not pool.sides[album.position[path]]:
                        rows[path] = replace(rows[path], split="train")

    def pool(self) -> Pool:
        with self._lock:
            if not self._sampler:
                raise FeatherbenchError(self._failure or "The photos are still being read.")
            rows, last = self.table.read(), self._pool
            if not (last and last.rows is rows and last.sampler is self._sampler) or self._shipped:
                album = self._sampler.album.joined(self.table.groups)
                last = Pool(album, self._sampler, rows, self.offered.keys(), self._shipped)
            self._pool = last
            return last

    def state(self) -> Json:
        with self._lock:
            rows = self.table.read()
        labelled = [row for row in rows.values() if row.is_labelled]
        train, held_out = (Counter(r.label for r in labelled if r.trains == t) for t in (1, 0))
        splits = Counter(row.split or "train" for row in labelled)
        names = {*train, *held_out} or set(self._shipped.classes if self._shipped else ())
        unreadable, notes = dict(self.reader.unreadable), list(self.table.notes)
        if untrained := sorted(held_out.keys() - train.keys()):
            notes.append(f"No training photo is of {some(untrained)} yet, and a model needs one.")
        return {
            "table": self.table.file.name,
            "classes": [
                {"name": name, "train": train[name], "held_out": held_out[name]}
                for name in sorted(names)
            ],
            "counts": {
                "photos": len(self.reader.files),
                "read": self.reader.done,
                **{split: splits[split] for split in ("train", *HELD_OUT)},
                "waiting": sum(row.is_waiting for row in rows.values()),
                "skipped": sum(row.split == SKIPPED for row in rows.values()),
            },
            "reading": not (self._failure or (self._sampler and self._sampler.album.is_whole)),
            "unreadable": [
                {"path": path, "reason": reason}
                for path, reason in sorted(unreadable.items())[:_MOST_LISTED]
            ],
            "unreadable_count": len(unreadable),
            "notes": notes + ([self._failure] if self._failure else []),
            "has_bundle": self._shipped is not None,
        }

    def sheet(self, view: str, label: str | None = None, offset: int = 0) -> sheets.Sheet:
        with self._lock:
            if view in ("labelled", "skipped"):
                rows = {p: row for p, row in self.table.read().items() if p in self.offered}
                return sheets.class_sheet(
                    rows, (label or "") if view == "labelled" else None, offset
                )
            if not (self._sampler or self._failure):
                return sheets.WAIT
            pool = self.pool()
            if view in ("next", "bundle"):
                by_bundle = partial(sheets.bundle_sheet, is_answered=self._is_answered)
                sheet = (sheets.next_sheet if view == "next" else by_bundle)(pool)
                if sheet.kind != "blind":
                    self._chosen.update(t.path for each in sheet.sections for t in each.photos)
                return sheet
        if view != "doubted":
            raise FeatherbenchError(f'There is no view "{view}".')
        if not offset and self._issues[0] != pool.training:  # Later pages go on with the list.
            self._issues = pool.training, sheets.label_issues(pool)
        return sheets.doubted_sheet(pool, self._issues[1], offset)

    def curve(self) -> Curve:
        return learning_curve(self.pool()) if self._sampler else Curve("")

    def add_waiting(self, count: int) -> Rows:
        """Add rows with no label for the next photos to label, and return them."""
        with self._lock, self.table.editing() as rows:
            pool = self._with_splits(rows)
            drawn = pool.random(held_out_due(rows, count))
            chosen = pool.troubling(count - len(drawn))
            added = {pool.album.paths[at]: Row(split="train") for at in chosen}
            pool = replace(pool, rows=rows | added)
            chosen += pool.chosen(count - len(drawn) - len(chosen))
            for at in (*chosen, *pool.random(count - len(chosen))):
                added[pool.album.paths[at]] = Row(split=str(pool.sides[at]))
            rows |= added
        return added

    def _with_splits(self, rows: Rows) -> Pool:
        pool = self.pool()
        rows |= first_splits(pool.album, rows)
        return replace(pool, rows=dict(rows))

    def apply(self, changes: Sequence[Change]) -> Json:
        """Make the changes that are still in date, as one step. The table decides each split."""
        with self._lock:
            if unknown := [each.path for each in changes if each.path not in self.offered]:
                raise FeatherbenchError(f"{some(unknown, 1)} is not among the photos.")
            with self.table.editing() as rows:
                is_new = any(each.path not in rows and not each.skip for each in changes)
                pool = self._with_splits(rows) if is_new else None
                names = {row.label for row in rows.values()} - {""}
                stale = {e.path for e in changes if rows.get(e.path, Row()).label != e.was}
                step: Step = {}
                for change in (each for each in changes if each.path not in stale):
                    row = (before := rows.get(change.path)) or Row()
                    if change.skip:
                        row = replace(row, label="", split=SKIPPED)
                    else:
                        names.add(name := class_name(change.label, names))
                        row = replace(row, label=name)
                        if not before or before.split == SKIPPED:
                            row = replace(row, split=self._side(pool or self.pool(), change.path))
                    if row != before:
                        step[change.path] = before, row
                rows |= {path: after for path, (_, after) in step.items() if after}
            labels = {each.path: rows.get(each.path, Row()).label for each in changes}
            conflicts = [
                {"path": each.path, "label": labels[each.path]}
                for each in changes
                if each.path in stale and labels[each.path] != each.label
            ]
            return {"step": self._remember(step), "conflicts": conflicts, "labels": labels}

    def _side(self, pool: Pool, path: str) -> str:
        if path not in pool.album.position:
            raise FeatherbenchError(f'"{path}" has not been read yet. Try again in a moment.')
        side = pool.sides[pool.album.position[path]]
        if not side or path in self._chosen:
            return "train"
        if side in HELD_OUT and not pool.album.is_whole:
            self._drawn_early.add(path)
        return str(side)

    def rename(self, old: str, new: str) -> Json:
        """Rename a class, which merges it if there is one of that name."""
        with self._lock, self.table.editing() as rows:
            name = class_name(new, {row.label for row in rows.values()} - {"", old})
            changed = relabelled(rows, old, name) if old and name != old else {}
            step: Step = {path: (rows[path], row) for path, row in changed.items()}
            rows |= changed
        return {"step": self._remember(step), "name": name}

    def undo(self, number: int) -> Json:
        """Take a step back, but for the photos whose labels have been changed since."""
        if not 0 < number <= len(self._steps):
            raise FeatherbenchError("There is no such step to undo.")
        conflicts = []
        with self._lock, self.table.editing() as rows:
            for path, (before, after) in self._steps[number - 1].items():
                now = rows.get(path, Row())
                if not after or now.label != after.label:
                    conflicts.append({"path": path, "label": now.label})
                elif before or any(now.others.values()):
                    was = before or Row(split=now.split)
                    rows[path] = replace(now, label=was.label, split=was.split)
                else:
                    rows.pop(path, None)
        return {"conflicts": conflicts}

    def _remember(self, step: Step) -> int | None:
        if not step:
            return None
        with self._lock:
            self._steps.append(step)
            return len(self._steps)


class _Closed(Exception):
    """The signal that reading is to stop."""


def class_name(typed: str, known: set[str]) -> str:
    """Return the class that a typed name means, if a study would read it back as that class."""
    if (name := portable(" ".join(typed.split()))) in known:
        return name
    if not name or len(name) > _LONGEST_NAME or re.search(r"[\x00-\x1f\x7f\ufffd]", name):
        raise FeatherbenchError(f"A class's name is 1 to {_LONGEST_NAME} characters of text.")
    if (is_missing(name) or name == "-1") and name.casefold() != "none":
        raise FeatherbenchError(f'In a table, "{name}" means no label. Name it otherwise, or skip.')
    if _SEVERAL.search(name):
        raise FeatherbenchError(f'In a table, "{name}" reads as several labels. Name it otherwise.')
    usual = usual_spellings([*known, name])
    return next((each for each in known if usual.get(each) == usual.get(name, "")), name)
