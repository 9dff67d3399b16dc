"""What the names of folders, files, labels and groups say."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

UNLABELLED = "unlabelled"

_SPLIT_WORDS = {
    word: split
    for split, words in {
        "train": "train training trn trainval entrenamiento treino treinamento",
        "val": "val valid validation validate validating dev devel development eval evaluation",
        "test": "test tests testing tst holdout heldout prueba teste",
        UNLABELLED: "pred predict prediction predictions inference unlabeled unlabelled",
    }.items()
    for word in words.split()
}
_PICTURES = r"images?|imgs?|photos?|pictures?|pics|data|datasets?|files|jpe?g|png|bmp|tiff?|webp"
_FILLER = re.compile(rf"{_PICTURES}|sets?|split|list|folder|dir")
_GLUED = re.compile(rf"({'|'.join(_SPLIT_WORDS)})(?:{_FILLER.pattern})")
_CONTAINER = re.compile(rf"(?:(?:all|raw|jpeg|original) )?(?:{_PICTURES})(?: (?:{_PICTURES}))?")
_PART = re.compile(
    rf"(?:.* )?(?:(?:part|batch|fold|shard|chunk|{_FILLER.pattern}) \d+|images|imgs)"
    r"|(?:.* )?(?:part|batch) (?:[a-z]|one|two|three)"
    r"|masks|labels|annotations|thumbnails|gif|heic|dicom|dcm"
)
_WHOLE_NUMBER = re.compile(r"(-?)0*(\d+)(?:[.,]00?)?")


def words(name: str) -> list[str]:
    """``TrainSet_2`` is train, set and 2."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


@lru_cache(maxsize=4096)
def split_in(name: str) -> tuple[str, str]:
    """The split that a name mentions, if any, and its other words: ``seg_train`` leaves "seg"."""
    text = " ".join(words(name)).replace("train val", "train")
    parts = re.sub(r"\b(hold|held) out\b", "holdout", text).split()
    parts = [glued[1] if (glued := _GLUED.fullmatch(part)) else part for part in parts]
    splits = {_SPLIT_WORDS[part] for part in parts if part in _SPLIT_WORDS}
    rest = [p for p in parts if not (p in _SPLIT_WORDS or p.isdecimal() or _FILLER.fullmatch(p))]
    return splits.pop() if len(splits) == 1 else "", " ".join(rest)


def splits_among(names: Iterable[str]) -> dict[str, str]:
    """The names that are splits. ``seg_train`` is one beside ``seg_test``; ``test_tube`` is not."""
    found = {name: split_in(name) for name in names if split_in(name)[0]}
    kinds = Counter(rest for _, rest in set(found.values()))
    splits = {name: split for name, (split, rest) in found.items() if not rest or kinds[rest] > 1}
    # Beside a validation set, and with no test set, "evaluation" is the test set.
    last = [name for name in splits if "eval" in name.lower()]
    if "test" not in splits.values() and any(splits[n] == "val" for n in splits.keys() - last):
        splits |= dict.fromkeys(last, "test")
    return splits


def is_container(name: str) -> bool:
    """Whether a folder's name says only that it holds pictures."""
    return _CONTAINER.fullmatch(" ".join(words(name))) is not None


def is_structural(name: str) -> bool:
    """Whether a name is that of a split, a part or a file type, and so an unlikely class."""
    part = _PART.fullmatch(" ".join(words(name)))
    return bool(part or is_container(name) or splits_among([name]))


def plain(name: str) -> str:
    """What is left of a name without case, gaps, a final point, or the zeros around a number."""
    text = unicodedata.normalize("NFKC", name).casefold().strip().rstrip(".") or name
    if number := _WHOLE_NUMBER.fullmatch(text):
        return number[1] + number[2]
    # "1-11" is not "11-1", and a sign at either end stays: "A-" is not "A".
    return re.sub(
        r"(?<=(\w))[\s_-]+(?=(\w))", lambda gap: " " * (gap[1] + gap[2]).isdecimal(), text
    )


def spellings(names: Iterable[str], *, letters_differ: bool = False) -> list[list[str]]:
    """Each set of ways to write one name, the shortest and then the commonest first."""
    counts = Counter(names)
    sets: dict[str, list[str]] = defaultdict(list)
    for name in sorted(counts, key=lambda n: (len(n), -counts[n], not n.islower(), n)):
        sets[name if letters_differ and len(name) == 1 and name.isalpha() else plain(name)] += [
            name
        ]
    return [each for _, each in sorted(sets.items()) if each[1:]]
