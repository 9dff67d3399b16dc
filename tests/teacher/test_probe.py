import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from featherbench.data.store import Example
from featherbench.teacher.label_issues import find_label_issues
from featherbench.teacher.probe import Examples, Probe, out_of_fold


def blobs(classes, count=120, spread=1.0):
    rng = np.random.default_rng(0)
    labels = np.arange(count) % classes
    centres = rng.normal(5, 1, (classes, 20))
    return Examples(rng.normal(centres[labels], spread), labels, np.arange(count), classes)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_probabilities_are_scikit_learns(classes):
    data = blobs(classes, spread=3)
    scaled = data.features - data.features.mean(0)
    scaled /= np.sqrt((scaled**2).sum(1).mean())
    wanted = LogisticRegression(C=10).fit(scaled, data.labels).predict_proba(scaled)
    found = softmax(Probe.fit(data, 10).logits(data.features), axis=1)
    assert found == pytest.approx(wanted, abs=1e-3)


def test_a_group_does_not_vouch_for_itself():
    """Each group is one random point, five times, so only its own label could predict it."""
    rng = np.random.default_rng(0)
    units = np.repeat(np.arange(60), 5)
    features, labels = rng.normal(size=(60, 100))[units], (np.arange(60) % 2)[units]

    def accuracy(units):
        return np.mean(out_of_fold(Examples(features, labels, units, 2)).argmax(1) == labels)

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
