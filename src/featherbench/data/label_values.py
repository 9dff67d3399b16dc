"""Which of a table's labels are classes: some only mark a missing one, and some are respelled."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from featherbench.core.errors import FeatherbenchError, some
from featherbench.data.listing import TIDY, VERBATIM, Reading, plain, spellings, unlabelled_note
from featherbench.data.store import Example
from featherbench.tables.read import is_missing

Examples = dict[Path, Example]

_WITHHELD = re.compile(r"-1|unknown|unlabell?ed|test|tbd|todo|none")
_GENOTYPE = re.compile(r"(?:([a-z])\1)+")
_SHORT_WORDS = ("ok", "no", "ng", "up", "on", "in")
_LEAST_PLACEHOLDERS = 4


def settle_labels(examples: Examples, reading: Reading) -> list[str]:
    """Remove the images whose label stands for none, join spellings, and say what was done.

    Where either could lose a class, ``reading`` must have the user's answer.
    """
    notes = _respell(examples, "group", spellings(e.group for e in examples.values()))
    if reading.answer == VERBATIM:
        return notes
    doubts = []
    for images, why, sure in _placeholders(examples):
        ids = [examples.pop(image).id for image in images]
        keep = f"To keep them, use {reading.option('labels', VERBATIM)}."
        notes += [f"{why}. {note} {keep}" for note in unlabelled_note(ids)]
        doubts += [] if sure else [f"{why}, though it could be a true label."]
    sets = spellings((example.label for example in examples.values()), letters_differ=True)
    sets = [each for each in sets if not _are_genotypes(each)]
    doubts += [
        f"{some(each)} could be one class or several."
        for each in sets
        if not _are_slips(each) or _have_own_folders(each, examples)
    ]
    if doubts and reading.answer != TIDY:
        meanings = {
            VERBATIM: "take every label as it is written",
            TIDY: "leave out the placeholders, and join the spellings",
        }
        raise FeatherbenchError(f"{' '.join(doubts[:5])} Choose one:{reading.choices(meanings)}")
    return notes + _respell(examples, "label", sets)


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Map each label that is surely a respelling to the one that ``settle_labels`` would keep."""
    sets = spellings(labels, letters_differ=True)
    return {
        n: each[0] for each in sets if _are_slips(each) and not _are_genotypes(each) for n in each
    }


def _placeholders(examples: Examples) -> Iterator[tuple[list[Path], str, bool]]:
    """Yield the images of each label that may stand for none, why, and whether that is sure.

    Each kind is sought among the examples that are left by then.
    """
    labels = {example.label for example in examples.values()}
    for label in sorted(labels):
        # "none" is a usual class of defects, "Na" is sodium, and "-" goes with "+".
        is_class = label.casefold() == "none" or label == "Na" or (label == "-" and "+" in labels)
        if is_missing(label) and not is_class and len(labels) > 2:
            among_codes = label == "NA" and all(re.fullmatch("[A-Z]{2}", each) for each in labels)
            images = [image for image, e in examples.items() if e.label == label]
            yield images, f'"{label}" is taken to mean no label', not among_codes

    test = [image for image, e in examples.items() if e.split == "test"]
    tested = {plain(examples[image].label) for image in test}
    known = {plain(e.label) for e in examples.values() if e.split != "test"}
    if len(tested) == 1 < len(known):
        (label,), written = tested, examples[test[0]].label
        sure = label not in known and _WITHHELD.fullmatch(label) is not None
        if sure or (len(test) >= _LEAST_PLACEHOLDERS and not _filed_as(label, test, examples)):
            yield test, f'Every test image is marked "{written}", like a placeholder', sure

    labels = {plain(example.label) for example in examples.values()}
    others = labels - {"-1"}
    on_a_scale = others == {"0", "1"} or not all(re.fullmatch(r"\d+|[^\W\d].*", n) for n in others)
    if "-1" in labels and len(others) > 1 and not on_a_scale:
        images = [image for image, e in examples.items() if plain(e.label) == "-1"]
        if not _filed_as("-1", images, examples):
            yield images, '"-1" is taken to mean no label', True


def _filed_as(label: str, images: list[Path], examples: Examples) -> bool:
    """Say whether folders bear a label out: by their name, or by the other images in them."""
    chosen, beside = set(images), defaultdict(set)
    for image, example in examples.items():
        if image not in chosen:
            beside[image.parent].add(plain(example.label))
    folders = {image.parent for image in images}
    return all(plain(folder.name) == label or beside[folder] == {label} for folder in folders)


def _are_genotypes(names: list[str]) -> bool:
    """Say whether letter case is the point, as it is in ``AA`` and ``Aa``."""
    return len({name.lower() for name in names}) == 1 and bool(
        _GENOTYPE.fullmatch(names[0].lower())
    )


def _are_slips(names: list[str]) -> bool:
    """Say whether spellings differ only as a word does from one typist to the next."""
    if re.fullmatch(r"-?\d+", plain(names[0])):
        return True
    bare = [re.sub(r"[\s_.-]", "", unicodedata.normalize("NFC", name)) for name in names]
    if len({name.lower() for name in bare}) > 1:  # "m²" and "m2", or "Maße" and "Masse".
        return False
    letters = sum(map(str.isalpha, bare[0]))
    if letters > 4 or bare[0].lower() in _SHORT_WORDS:
        return True
    # Among short codes, "CO" is not "Co", and "AB-C" is not "A-BC".
    gaps = {re.sub(r"[\s_-]+", " ", name.lower().rstrip(".")) for name in names} - {bare[0].lower()}
    usual_case = letters != 2 and all(n in (n.lower(), n.upper(), n.title()) for n in bare)
    return len(gaps) < 2 and (usual_case or len(set(bare)) == 1)


def _have_own_folders(names: list[str], examples: Examples) -> bool:
    """Say whether the table's labels go one to one with folders, and so must be distinct."""
    filed = {(image.parent, example.label) for image, example in examples.items()}
    folders, labels = ({pair[side] for pair in filed} for side in (0, 1))
    own = {plain(folder.name) for folder, label in filed if label in names}
    return len(filed) == len(folders) == len(labels) and len(own) == len(names)


def _respell(examples: Examples, key: str, sets: list[list[str]]) -> list[str]:
    usual = {name: each[0] for each in sets for name in each}
    for image, example in examples.items():
        if (name := getattr(example, key)) in usual:
            examples[image] = replace(example, **{key: usual[name]})
    shown = "; ".join(map(some, sets[:10])) + ("; and more" if sets[10:] else "")
    return [f"Spellings of one {key} count as the first of them: {shown}."] if sets else []
