"""What is wrong with a dataset: problems, images that are not independent, and leaks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from featherbench.core.errors import some, suggest
from featherbench.core.files import json_sha256
from featherbench.core.layout import Layout
from featherbench.data.duplicates import components, links_of
from featherbench.data.store import UNUSED, Example, open_store, read_examples, read_hashes

_IMBALANCE_WORTH_A_NOTE = 3
_SPANNING = "span the source's splits"


def class_counts(examples: Iterable[Example]) -> dict[str, int]:
    return dict(sorted(Counter(example.label for example in examples).items()))


def imbalance(counts: dict[str, int]) -> float | None:
    """Return the size of the largest class divided by that of the smallest."""
    return max(counts.values()) / min(counts.values()) if counts else None


def differing(examples: Iterable[Example], sets: list[list[str]], key: str) -> list[list[str]]:
    """Return the sets of ids whose examples do not all have the same ``key``, such as the label."""
    value = {example.id: getattr(example, key) for example in examples}
    return [ids for ids in sets if len({value[name] for name in ids} - {""}) > 1]


def single_class(examples: Iterable[Example], to_label: str) -> list[str]:
    """Word the problem, if all are of one class, as one folder of unlabelled photos is."""
    if len(classes := class_counts(examples)) != 1:
        return []
    return [
        f"There is a single class, {some(classes)}, and a classifier needs two. To label the "
        f"photos, run {to_label}. Or give the folder that holds a folder for each class, or a "
        "table with two labels or more."
    ]


def find_problems(examples: Sequence[Example], to_label: str) -> list[str]:
    """Say what would stop a study on these examples. ``to_label`` is their listing's."""
    if not examples:
        return ["No image could be read."]
    problems = single_class(examples, to_label)
    trained = {example.label for example in examples if example.split in ("", "train")}
    if not trained:
        advice = f"Label some with {to_label}, or add a split named train."
        return [*problems, f"There are no training images. {advice}"]
    held_in = defaultdict(set)
    for example in examples:
        if example.label not in trained:
            held_in[example.label].add(example.split)
    problems += [
        f'The class "{label}" is found only in the {" and ".join(sorted(splits))} set, so no model '
        f"could learn it.{suggest(label, sorted(trained))} Label training images of it "
        f"with {to_label}, remove it, or have new splits drawn with `--column split=none`."
        for label, splits in held_in.items()
    ]
    given = {(example.group, example.split) for example in examples}
    spans = Counter(group for group, split in given if group and split)
    if spanning := sorted(group for group, count in spans.items() if count > 1):
        problems.append(
            f"A group must stay in one split, and the table puts {some(spanning)} in several. "
            "Correct those rows, or use `--column split=none` to have the splits drawn."
        )
    return problems


def find_notes(
    examples: Sequence[Example], named_classes: Iterable[str], duplicates: list[list[str]]
) -> list[str]:
    """Say what is odd about the classes, splits and duplicates, but stops nothing."""
    notes = _class_notes(examples, named_classes)
    given = Counter(example.split for example in examples)
    if given[""] and len(given) > 1:
        notes.append(
            f"Rows with no split ({given['']:,}) follow their group, or else count as training."
        )
    for sets, finding in (
        (duplicates, "are kept"),
        (
            differing(examples, duplicates, "label"),
            "have conflicting labels, so are not drawn for validation or the test",
        ),
        (differing(examples, duplicates, "split"), _SPANNING),
    ):
        if sets:
            notes.append(f"Identical images {finding}: {_counted(sets)}, such as {some(sets[0])}.")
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
            f'"{smallest}" has {counts[smallest]:,}. They count alike in a study that has '
            "`score: balanced_accuracy`, and `recipe.class_weights` or `recipe.oversample`."
        )
    return notes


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


def copy_notes(examples: Sequence[Example], near: list[list[str]], cut: list[str]) -> list[str]:
    """Say how many sets of related photos there are, and which of them matter."""
    spanning = differing(examples, near, "split")
    firsts = {ids[0] for ids in spanning}
    findings = (
        ([ids for ids in near if ids[0] not in firsts], "stay on one side of the split"),
        (differing(examples, near, "label"), "have conflicting labels"),
        (spanning, _SPANNING),
    )
    notes = [
        f"Near-copies {what}: {_counted(sets)}, such as {some(sets[0], 3)}."
        for sets, what in findings
        if sets
    ]
    return [*notes, _one_scene(cut)] if cut else notes


def _one_scene(classes: list[str]) -> str:
    return (
        f"The photos of {some(classes)} are frames of one or two clips, which are split in "
        "stretches. So scores hold only for those scenes. Film three or more for each class."
    )


def _counted(sets: list[list[str]]) -> str:
    return f"{len(sets):,} sets" if sets[1:] else "1 set"


def linked_rows(examples: Sequence[Example], copies: list[list[str]]) -> list[list[int]]:
    """Partition the rows, joining any two that share a group or a set of copies."""
    row_of = {example.id: row for row, example in enumerate(examples)}
    by_group = defaultdict(list)
    for row, example in enumerate(examples):
        if example.group:
            by_group[example.group].append(row)
    sets = [*by_group.values(), *([row_of[name] for name in ids] for ids in copies)]
    parts = defaultdict(list)
    for row, part in enumerate(components(len(examples), links_of(sets)).tolist()):
        parts[part].append(row)
    return list(parts.values())


def identity(layout: Layout, dataset: str) -> str:
    """Name the test set. That changes when an image comes, goes or is relabelled."""
    by_class = defaultdict(list)
    examples = read_examples(layout.split(dataset))
    for example, pixels in zip(examples, read_hashes(layout.dataset(dataset)), strict=True):
        if example.split == "test":
            by_class[example.label].append(pixels)
    count = sum(map(len, by_class.values()))
    return f"{count}-{json_sha256(sorted(map(sorted, by_class.values())))[:8]}"


def leak_warning(layout: Layout, dataset: str) -> str | None:
    """Word a warning to set beside the score, if related photos could not be kept on one side."""
    store, examples = open_store(layout.dataset(dataset)), read_examples(layout.split(dataset))
    if store.info.one_scene:
        return _one_scene(store.info.one_scene)
    test = {example.id for example in examples if example.split == "test"}
    unseen = test | {example.id for example in examples if example.split == UNUSED}
    spanning = (ids for ids in store.info.copies if not unseen.issuperset(ids))
    if not (leaked := sorted({name for ids in spanning for name in ids if name in test})):
        return None
    return (
        f"{len(leaked):,} of the {len(test):,} test images of {dataset} have a copy or "
        "near-copy outside the test set. That can flatter "
        f"the test score by up to {100 * len(leaked) / len(test):.1f} points. "
        "Its official splits put them there; `featherbench inspect` lists them."
    )
