"""What is wrong with a dataset: problems stop a study, and notes do not."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from featherbench.core.errors import some, suggest
from featherbench.data.store import Example

_IMBALANCE_WORTH_A_NOTE = 3


def class_counts(examples: Iterable[Example]) -> dict[str, int]:
    return dict(sorted(Counter(example.label for example in examples).items()))


def imbalance(counts: dict[str, int]) -> float | None:
    """The largest class over the smallest."""
    return max(counts.values()) / min(counts.values()) if counts else None


def differing(examples: Iterable[Example], sets: list[list[str]], key: str) -> list[list[str]]:
    """The sets of ids whose examples do not all have the same ``key``, such as the label."""
    value = {example.id: getattr(example, key) for example in examples}
    return [ids for ids in sets if len({value[name] for name in ids} - {""}) > 1]


def find_problems(examples: Sequence[Example]) -> list[str]:
    classes = list(class_counts(examples))
    if not classes:
        return ["No image could be read."]
    problems = []
    if len(classes) == 1:
        problems.append(
            f"There is a single class, {some(classes)}, and a classifier needs two. Give the "
            "folder that holds a folder for each class, or a table with two labels or more."
        )
    trained = {example.label for example in examples if example.split in ("", "train")}
    if not trained:
        return [*problems, "There are no training images. Add a split named train."]
    held_in = defaultdict(set)
    for example in examples:
        if example.label not in trained:
            held_in[example.label].add(example.split)
    problems += [
        f'The class "{label}" is found only in the {" and ".join(sorted(splits))} set, so no model '
        f"could learn it.{suggest(label, sorted(trained))} Add training images, or remove it."
        for label, splits in held_in.items()
    ]
    given = {(example.group, example.split) for example in examples}
    spans = Counter(group for group, split in given if group and split)
    if spanning := sorted(group for group, count in spans.items() if count > 1):
        problems.append(
            f"A group must stay in one split, and the table puts {some(spanning)} in several. "
            "Correct those rows, or delete the split column to have the splits drawn."
        )
    return problems


def find_notes(
    examples: Sequence[Example], named_classes: Iterable[str], duplicates: list[list[str]]
) -> list[str]:
    notes = _class_notes(examples, named_classes)
    given = Counter(example.split for example in examples)
    if given[""] and len(given) > 1:
        notes.append(
            f"Rows with no split ({given['']:,}) follow their group, or else count as training."
        )
    for sets, finding in (
        (duplicates, "are kept"),
        (differing(examples, duplicates, "label"), "have conflicting labels"),
        (differing(examples, duplicates, "split"), "span the source's splits, and are left there"),
    ):
        if sets:
            count = f"{len(sets):,} set{'s' * (len(sets) > 1)}"
            notes.append(f"Identical images {finding}: {count}, such as {some(sets[0])}.")
    return notes


def _class_notes(examples: Sequence[Example], named_classes: Iterable[str]) -> list[str]:
    counts = class_counts(examples)
    notes = [
        f'The class "{name}" is empty: it has no readable images, and is left out.'
        for name in sorted(set(named_classes) - set(counts))
    ]
    spellings = Counter(name.casefold() for name in counts)
    if alike := [name for name in counts if spellings[name.casefold()] > 1]:
        notes.append(f"The classes {some(alike)} differ only in letter case, and are kept apart.")
    for split in ("val", "test"):
        present = {example.label for example in examples if example.split == split}
        if present and (absent := [name for name in counts if name not in present]):
            notes.append(f"The {split} set has no images of {some(absent)}.")
    if (imbalance(counts) or 0) >= _IMBALANCE_WORTH_A_NOTE:
        smallest, *_, largest = sorted(counts, key=counts.__getitem__)
        notes.append(
            f'The classes are imbalanced: "{largest}" has {counts[largest]:,} images and '
            f'"{smallest}" has {counts[smallest]:,}. Consider `score: balanced_accuracy` and '
            "`recipe.class_weights: true`."
        )
    return notes
