import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from featherbench.data.store import Example
from featherbench.models.linear_probe import Examples, LinearProbe, out_of_fold, tuned_c
from featherbench.teacher.label_issues import find_label_issues


def blobs(classes, count=120, spread=1.0):
    rng = np.random.default_rng(0)
    labels = np.arange(count) % classes
    centres = rng.normal(5, 1, (classes, 20))
    return Examples.of(rng.normal(centres[labels], spread), labels, classes)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_probabilities_are_scikit_learns(classes):
    data = blobs(classes, spread=3)
    scaled = data.features - data.features.mean(0)
    scaled /= np.sqrt((scaled**2).sum(1).mean())
    # For two classes scikit-learn keeps one row of weights, which doubles the penalty.
    c = 20 if classes == 2 else 10
    wanted = LogisticRegression(C=c, tol=1e-8).fit(scaled, data.labels).predict_proba(scaled)
    found = softmax(LinearProbe.fit(data, 10).logits(data.features), axis=1)
    assert found == pytest.approx(wanted, abs=1e-3)


def test_a_group_does_not_vouch_for_itself():
    """Each group is one random point, five times, so only its own label could predict it."""
    rng = np.random.default_rng(0)
    units = np.repeat(np.arange(60), 5)
    features, labels = rng.normal(size=(60, 100))[units], (np.arange(60) % 2)[units]

    def accuracy(units):
        examples = Examples.of(features, labels, 2, list(map(str, units)))
        return np.mean(out_of_fold(examples, tuned_c(examples)).argmax(1) == labels)

    assert accuracy(units) < 0.7 < 0.95 < accuracy(np.arange(300))


def test_flipped_labels_are_doubted_in_order_and_a_class_of_one_is_not():
    data = blobs(3)
    names = [str(label) for label in data.labels]
    names[0], names[1], names[2] = "1", "2", "alone"
    found = find_label_issues(
        [Example(str(i), name) for i, name in enumerate(names)], data.features
    )
    assert {(each.id, each.suggested) for each in found} == {("0", "0"), ("1", "1")}
    assert found[0].chance <= found[1].chance
