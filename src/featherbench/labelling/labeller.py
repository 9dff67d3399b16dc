"""Labelling a folder: what the page and ``--next`` may ask for, and may change."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from featherbench.core.errors import FeatherbenchError, some
from featherbench.labelling import sheets
from featherbench.labelling.curve import Curve, learning_curve
from featherbench.labelling.edits import Change, Step, labelling, renaming, take_back
from featherbench.labelling.intake import Intake
from featherbench.labelling.pool import Pool
from featherbench.labelling.sides import first_splits, held_out_due
from featherbench.labelling.table import HELD_OUT, SKIPPED, LabelTable, Row, Rows
from featherbench.runs.records import LabelIssue

Json = dict[str, Any]

_MOST_LISTED = 200


class Labeller:
    """A table and the photos that it is for. Threads may share it.

    ``offered`` has the files of the photos that may be given to the user, by their paths.
    """

    def __init__(self, table: LabelTable, intake: Intake, offered: dict[str, Path]) -> None:
        self.table, self.intake, self.offered, self._lock = table, intake, offered, intake.lock
        self._steps: list[Step] = []
        self._pool: Pool | None = None
        self._judged: dict[str, str] = {}
        self._issues: list[LabelIssue] = []
        self._drawn_early, self._chosen = set[str](), set[str]()

    def reading(self) -> AbstractContextManager[None]:
        """Read the photos in other threads during the block."""
        return self.intake.in_background(self._settle_sides)

    def _settle_sides(self) -> None:
        """Move to training the drawn photos that later ones show to be related to chosen ones."""
        if not self._drawn_early:
            return
        with self._lock, self.table.editing() as rows:
            pool = self.pool()
            for path in self._drawn_early & rows.keys():
                if rows[path].split in HELD_OUT and not pool.sides[pool.album.position[path]]:
                    rows[path] = replace(rows[path], split="train")

    def pool(self) -> Pool:
        with self._lock:
            if not (sampler := self.intake.sampler):
                raise FeatherbenchError(self.intake.failure or "The photos are still being read.")
            rows, pool = self.table.read(), self._pool
            if not (pool and pool.rows is rows and pool.sampler is sampler):
                album = sampler.album.joined(self.table.groups)
                self._pool = pool = Pool(
                    album, sampler, rows, self.offered.keys(), self.intake.bundle
                )
            return pool

    def state(self) -> Json:
        with self._lock:
            rows, intake = self.table.read(), self.intake
        labelled = [row for row in rows.values() if row.is_labelled]
        train, held_out = (Counter(r.label for r in labelled if r.trains == t) for t in (1, 0))
        splits = Counter(row.split or "train" for row in labelled)
        names = {*train, *held_out}
        if intake.bundle and not intake.bundle.is_outgrown(train.total()):
            names.update(intake.bundle.classes)
        unreadable, notes = dict(intake.reader.unreadable), [*self.table.notes, intake.failure]
        if untrained := sorted(held_out.keys() - train.keys()):
            notes.append(f"No training photo is of {some(untrained)} yet, and a model needs one.")
        if broken := sorted(path for path in unreadable if rows.get(path, Row()).is_labelled):
            notes.append(
                f"{len(broken):,} of the labelled photos cannot be read, such as "
                f"{some(broken[:1])}. A study would stop there: mend them, or delete their rows."
            )
        return {
            "table": self.table.file.name,
            "classes": [
                {"name": name, "train": train[name], "held_out": held_out[name]}
                for name in sorted(names)
            ],
            "counts": {
                "photos": len(intake.reader.files),
                "read": intake.reader.done,
                **{split: splits[split] for split in ("train", *HELD_OUT)},
                "waiting": sum(row.is_waiting for row in rows.values()),
                "skipped": sum(row.split == SKIPPED for row in rows.values()),
            },
            "reading": intake.is_reading,
            "unreadable": [
                {"path": path, "reason": reason}
                for path, reason in sorted(unreadable.items())[:_MOST_LISTED]
            ],
            "unreadable_count": len(unreadable),
            "notes": list(filter(None, notes)),
            "has_bundle": intake.bundle is not None,
        }

    def sheet(self, view: str, label: str = "", offset: int = 0) -> sheets.Sheet:
        if view in ("labelled", "skipped"):
            with self._lock:
                rows = {
                    path: row for path, row in self.table.read().items() if path in self.offered
                }
            return sheets.class_sheet(rows, label if view == "labelled" else None, offset)
        if self.intake.is_reading and not self.intake.sampler:
            return sheets.WAIT
        if view == "doubted":
            pool = self.pool()
            if not offset and self._judged != pool.training:  # Later pages go on with the list.
                self._judged, self._issues = pool.training, sheets.label_issues(pool)
            return sheets.doubted_sheet(pool, self._issues, offset)
        if view not in ("next", "bundle"):
            raise FeatherbenchError(f'There is no view "{view}".')
        with self._lock:
            sheet = (sheets.next_sheet if view == "next" else sheets.bundle_sheet)(self.pool())
            if sheet.kind != "blind":
                self._chosen.update(tile.path for each in sheet.sections for tile in each.photos)
        return sheet

    def curve(self) -> Curve:
        if not self.intake.sampler:
            return Curve("")
        return learning_curve(self.pool(), self.table.arrivals())

    def add_waiting(self, count: int) -> Rows:
        """Add rows with no label for the next photos to label, and return them."""
        with self._lock, self.table.editing() as rows:
            pool = self._with_splits(rows)
            wanted = count - len(pool.random(held_out_due(rows, count)))
            troubles = list(pool.troubles())
            chosen = pool.chosen(wanted, troubles) if troubles else []
            added = {pool.album.paths[at]: Row(split="train") for at in chosen}
            pool = replace(pool, rows=rows | added)
            chosen += pool.chosen(wanted - len(chosen))
            for at in (*chosen, *pool.random(count - len(chosen))):
                added[pool.album.paths[at]] = Row(split=str(pool.sides[at]))
            rows |= added
        return added

    def _with_splits(self, rows: Rows) -> Pool:
        pool = self.pool()
        if not (first := first_splits(pool.album, rows)):
            return pool
        rows |= first
        return replace(pool, rows=dict(rows))

    def apply(self, changes: Sequence[Change]) -> Json:
        """Make the changes that are still in date, as one step. The page has no say in splits."""
        if unknown := [each.path for each in changes if each.path not in self.offered]:
            raise FeatherbenchError(f"{some(unknown, 1)} is not among the photos.")
        with self._lock:
            with self.table.editing() as rows:
                stale = [each for each in changes if each.is_stale(rows)]
                step = labelling(rows, changes, lambda path: self._side(rows, path))
                rows |= {path: after for path, (_, after) in step.items()}
            labels = {each.path: rows.get(each.path, Row()).label for each in changes}
            lost = [each.path for each in stale if labels[each.path] != each.label]
            return {"step": self._number(step), "conflicts": _listed(lost, rows), "labels": labels}

    def _side(self, rows: Rows, path: str) -> str:
        pool = self._with_splits(rows)
        if path not in pool.album.position:
            raise FeatherbenchError(f'"{path}" has not been read yet. Try again in a moment.')
        side = str(pool.sides[pool.album.position[path]])
        if not side or path in self._chosen:
            return "train"
        if side in HELD_OUT and not pool.album.is_whole:
            self._drawn_early.add(path)
        return side

    def rename(self, old: str, new: str) -> Json:
        with self._lock:
            with self.table.editing() as rows:
                step = renaming(rows, old, new)
                rows |= {path: after for path, (_, after) in step.items()}
            name = next((after.label for _, after in step.values()), old)
            return {"step": self._number(step), "name": name}

    def undo(self, number: int) -> Json:
        if not 0 < number <= len(self._steps):
            raise FeatherbenchError("There is no such step to undo.")
        with self._lock, self.table.editing() as rows:
            return {"conflicts": _listed(take_back(rows, self._steps[number - 1]), rows)}

    def _number(self, step: Step) -> int | None:
        if not step:
            return None
        self._steps.append(step)
        return len(self._steps)


def _listed(paths: list[str], rows: Rows) -> list[Json]:
    return [{"path": path, "label": rows.get(path, Row()).label} for path in paths]
