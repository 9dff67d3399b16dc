"""The labels that the teacher doubts."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.special import softmax

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.data.listing import AS_FOUND, Reading
from featherbench.data.sources import open_source
from featherbench.data.store import Example
from featherbench.models.linear_probe import Examples, Floats, out_of_fold, tuned_c
from featherbench.runs.records import LabelIssue
from featherbench.teacher.embeddings import FeatureCache, embed, outside_studies
from featherbench.teacher.identity import describe_teacher

# A label is doubted when the teacher finds another class this many times as likely.
_ODDS = 2.5


def find_label_issues(examples: Sequence[Example], features: Floats) -> list[LabelIssue]:
    classes = sorted({example.label for example in examples})
    if len(classes) < 2:
        return []
    labels = np.searchsorted(classes, [example.label for example in examples])
    known = Examples.of(features, labels, len(classes), [example.group for example in examples])
    chances = softmax(out_of_fold(known, tuned_c(known)), axis=1)
    given = chances[np.arange(len(chances)), known.labels]
    # A chance of 0 means that the class had no image outside this one's fold, to be judged by.
    doubted = (given > 0) & (chances.max(axis=1) > _ODDS * given)
    return [
        LabelIssue(
            id=examples[at].id,
            label=examples[at].label,
            suggested=classes[chances[at].argmax()],
            chance=round(float(given[at]), 6),
        )
        for at in sorted(np.flatnonzero(doubted).tolist(), key=given.__getitem__)
    ]


def features_here() -> FeatureCache:
    """Return the teacher and the cache of the study that we are in, or else the default ones."""
    try:
        layout = Layout.find()
    except FeatherbenchError:
        layout, params = outside_studies(), None
    else:
        params = Config.load(layout.root)
    return FeatureCache(describe_teacher(params, layout), layout)


def label_issues_in(path: Path, reading: Reading = AS_FOUND) -> list[LabelIssue]:
    """Find label issues among any dataset's readable images."""
    features = features_here()
    with open_source(path, reading=reading) as listing, TemporaryDirectory() as folder:
        examples = {example.id: example for example, _ in listing.items}
        photos = [(example.id, content) for example, content in listing.items]
        seen = embed(features, photos, Path(folder))
        return find_label_issues([examples[name] for name in seen.ids], np.array(seen.features))
