"""Images that are not independent: those of one group, and copies of one photo."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from featherbench.core.errors import some
from featherbench.data.checks import differing
from featherbench.data.store import Example


def grouped(examples: Sequence[Example], copies: list[list[str]]) -> list[Example]:
    """Make a group of each set of copies, so that intervals count it once.

    A set that has a group already, or that the source's own splits divide, is left as it is.
    """
    result = list(examples)
    for rows in linked_rows(examples, copies):
        own = [examples[row] for row in rows]
        if len(own) > 1 and len({e.split for e in own}) == 1 and not any(e.group for e in own):
            for row in rows:
                result[row] = replace(examples[row], group=min(e.id for e in own))
    return result


def copy_notes(examples: Sequence[Example], near: list[list[str]]) -> list[str]:
    spanning = differing(examples, near, "split")
    firsts = {ids[0] for ids in spanning}
    findings = (
        ([ids for ids in near if ids[0] not in firsts], "stay on one side of the split"),
        (differing(examples, near, "label"), "have conflicting labels"),
        (spanning, "span the source's splits, which flatters a score"),
    )
    return [
        f"Near-copies {what}: {len(sets):,} set{'s' * (len(sets) > 1)}, such as {some(sets[0], 3)}."
        for sets, what in findings
        if sets
    ]


def linked_rows(examples: Sequence[Example], copies: list[list[str]]) -> list[list[int]]:
    """Partition the rows, joining any two that share a group or a set of copies."""
    row_of = {example.id: row for row, example in enumerate(examples)}
    by_group = defaultdict(list)
    for row, example in enumerate(examples):
        if example.group:
            by_group[example.group].append(row)
    part_of = [[row] for row in range(len(examples))]
    for first, *others in [*by_group.values(), *([row_of[i] for i in ids] for ids in copies)]:
        for other in others:
            small, large = sorted((part_of[first], part_of[other]), key=len)
            if small is not large:
                large += small
                for row in small:
                    part_of[row] = large
    return [part for row, part in enumerate(part_of) if part[0] == row]
