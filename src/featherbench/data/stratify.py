"""Drawing the splits that a source lacks: stratified, leak-free and stable.

Examples are taken in the order of a hash of their name, and not of a shuffle, so one more image
moves only the image at the edge of its class's quota. With a ledger, it moves none.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from featherbench.core.errors import FeatherbenchError, note, some
from featherbench.data.config import SplitConfig
from featherbench.data.ledger import Ledger
from featherbench.data.links import linked_rows
from featherbench.data.split_file import fold_name
from featherbench.data.store import Example


@dataclass(frozen=True)
class _Unit:
    """Rows that move together. A ``pinned`` one has a twin in a given val or test set."""

    name: str
    rows: list[int]
    counts: Counter[str]
    pinned: bool
    has_group: bool


def draw_splits(
    examples: Sequence[Example],
    duplicates: list[list[str]],
    config: SplitConfig,
    ledger: Ledger | None = None,
) -> list[str]:
    """Return each example's split. Those that the source or the ledger has placed never move.

    The one exception is a unit that the ledger has on two sides, which goes to training.
    """
    ledger = ledger or Ledger()
    of_group = {e.group: e.split for e in examples if e.group and e.split}
    splits = [e.split or of_group.get(e.group, "train") for e in examples]
    fractions = {"test": config.test_fraction, "val": config.val_fraction}
    missing = [name for name in fractions if name not in splits]
    units = _units(examples, duplicates, [split == "train" for split in splits])
    settled: set[str] = set()
    for position, split in enumerate(missing):
        draw = _draw_name(config, split)
        units.sort(key=lambda unit: _rank(config.seed, split, unit.name))
        recalled = [ledger.recall(draw, unit.rows) for unit in units]
        settled.update(*(unit.counts for unit, was in zip(units, recalled, strict=True) if was))
        fixed = {at: was == {1} and not units[at].pinned for at, was in enumerate(recalled) if was}
        for at in (at for at, held in fixed.items() if not held and 1 in recalled[at]):
            _note_move(examples, units[at], f"the {split} set and another side", "training")
            units[at] = replace(units[at], pinned=True)
        taken = _take(units, fractions[split], len(missing) - position, fixed)
        ledger.remember(draw, {r: int(at in taken) for at, u in enumerate(units) for r in u.rows})
        for index in taken:
            for row in units[index].rows:
                splits[row] = split
        units = [unit for index, unit in enumerate(units) if index not in taken]
    _require_every_class(examples, splits, ["train", *missing], settled)
    return splits


def draw_folds(
    examples: Sequence[Example],
    duplicates: list[list[str]],
    config: SplitConfig,
    ledger: Ledger | None = None,
) -> list[str]:
    """Return "test" or a fold's name for each example. The test set is that of ``draw_splits``.

    A source's own val set joins the folds. The twin of a test image is in none, and gets "train".
    """
    count, ledger, draw = config.folds or 1, ledger or Ledger(), _draw_name(config, "fold")
    plain = draw_splits(examples, duplicates, config, ledger)
    splits = ["test" if split == "test" else "train" for split in plain]
    units = _units(examples, duplicates, [split == "train" for split in splits])
    units = [unit for unit in units if not unit.pinned]
    earlier = {}
    for unit in units:
        if was := ledger.recall(draw, unit.rows):
            earlier[unit.rows[0]] = min(was)
        if len(was) > 1:
            _note_move(examples, unit, "two folds", fold_name(min(was)))
    settled = {label for unit in units if unit.rows[0] in earlier for label in unit.counts}
    distinct = Counter(label for unit in units for label in unit.counts)
    new = {e.label: distinct[e.label] for e in examples if e.label not in settled}
    _refuse_folds(count, {label: n for label, n in new.items() if n < count})
    for fold in range(count):
        units.sort(key=lambda unit: _rank(config.seed, fold_name(fold), unit.name))
        fixed = {
            at: earlier[u.rows[0]] == fold for at, u in enumerate(units) if u.rows[0] in earlier
        }
        later = count - fold - 1
        taken = _take(units, 1 / (later + 1), later, fixed) if later else set(range(len(units)))
        present = {label for index in taken for label in units[index].counts}
        short = {label: n for label, n in new.items() if label not in present}
        _refuse_folds(count, short if taken else short or distinct)
        rows = [row for index in taken for row in units[index].rows]
        ledger.remember(draw, dict.fromkeys(rows, fold))
        for row in rows:
            splits[row] = fold_name(fold)
        units = [unit for index, unit in enumerate(units) if index not in taken]
    return splits


def _draw_name(config: SplitConfig, split: str) -> str:
    """A ledger's column: all the settings that decide it."""
    own = {"test": "", "val": f" val {config.val_fraction}", "fold": f" folds {config.folds}"}
    return f"seed {config.seed} test {config.test_fraction}{own[split]}"


def _note_move(examples: Sequence[Example], unit: _Unit, sides: str, place: str) -> None:
    names = some(sorted(examples[row].id for row in unit.rows), 3)
    note(f"note: a copy or group now links {sides}, so these go to {place}: {names}.")


def unit_of_each(examples: Sequence[Example], duplicates: list[list[str]]) -> dict[str, int]:
    """A number for each id, which examples share if they are not independent of each other."""
    parts = linked_rows(examples, duplicates)
    return {examples[row].id: unit for unit, rows in enumerate(parts) for row in rows}


def _refuse_folds(count: int, short: dict[str, int]) -> None:
    if short:
        label = min(short, key=short.__getitem__)
        raise FeatherbenchError(
            f"params.yaml: split.folds: {count} folds cannot each hold an image of "
            f'{some(sorted(short))}. Outside the test set, "{label}" has {short[label]}, counting '
            "a group or a set of duplicates as one. Add images, or use fewer folds or none."
        )


def _units(
    examples: Sequence[Example], duplicates: list[list[str]], free: list[bool]
) -> list[_Unit]:
    units = []
    for linked in linked_rows(examples, duplicates):
        if rows := [row for row in linked if free[row]]:
            name = min(examples[row].group or examples[row].id for row in rows)
            counts = Counter(examples[row].label for row in rows)
            has_group = any(examples[row].group for row in rows)
            units.append(_Unit(name, rows, counts, len(rows) < len(linked), has_group))
    return units


def _rank(seed: int, split: str, name: str) -> bytes:
    return hashlib.sha256(f"{seed} {split} {name}".encode()).digest()


def _take(units: list[_Unit], fraction: float, keep: int, fixed: dict[int, bool]) -> set[int]:
    """Choose about ``fraction`` of each class, leaving it at least ``keep`` units.

    ``fixed`` says of some units whether they are taken.
    """
    totals: Counter[str] = Counter()
    for unit in units:
        totals.update(unit.counts)
    units_left = Counter(label for unit in units for label in unit.counts)
    quota = {label: max(1, int(fraction * total + 0.5)) for label, total in totals.items()}
    have: Counter[str] = Counter()
    taken: set[int] = set()

    def take(index: int) -> None:
        taken.add(index)
        have.update(units[index].counts)
        units_left.subtract(units[index].counts.keys())

    def take_if_free(index: int) -> None:
        unit = units[index]
        if not (unit.pinned or index in fixed) and all(units_left[c] > keep for c in unit.counts):
            take(index)

    for index in filter(fixed.__getitem__, fixed):
        take(index)
    for index, unit in enumerate(units):
        # The change in the squared distance from the quotas, each class weighed by its quota.
        change = sum(
            count * (count - 2 * (quota[label] - have[label])) / quota[label]
            for label, count in unit.counts.items()
        )
        fits = all(have[label] + count <= quota[label] for label, count in unit.counts.items())
        # Single images can fill a quota exactly, so only a group may overshoot one.
        if fits or (unit.has_group and change < 0):
            take_if_free(index)
    # A class whose groups all overshoot its quota must still be in the split.
    for index in sorted(range(len(units)), key=lambda index: len(units[index].rows)):
        if any(not have[label] for label in units[index].counts):
            take_if_free(index)
    return taken


def _require_every_class(
    examples: Sequence[Example], splits: list[str], needed: list[str], settled: set[str]
) -> None:
    """A ``settled`` class has images that may not move, so may lack held-out ones."""
    present = {(example.label, split) for example, split in zip(examples, splits, strict=True)}
    counts = Counter(example.label for example in examples if example.split in ("", "train"))
    small = [
        f'The class "{label}" is too small to split: its {count} '
        f"image{'s' * (count > 1)} cannot fill {', '.join(needed)}."
        for label, count in sorted(counts.items())
        if label not in settled and any((label, split) not in present for split in needed)
    ]
    if small:
        raise FeatherbenchError(
            "\n".join(small) + f"\nEach class needs {len(needed)} distinct images or more, from "
            "different groups if it has groups. Add images, merge classes, or remove the class."
        )
    for split in needed:
        if lacking := sorted(label for label in settled if (label, split) not in present):
            problem = (
                f"The {split} set has no image of {some(lacking)}, since images keep their sides. "
                "Add images, or draw the split anew with another split.seed."
            )
            if split == "train" or split not in splits:
                raise FeatherbenchError(problem)
            note(f"warning: {problem}")
