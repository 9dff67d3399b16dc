from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from featherbench.runs.predictions import Predictions, probabilities_file


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("classes", "examples"), [(2, 9), (5, 40), (6, 200), (30, 25)])
def test_scores_equal_scikit_learns(classes, examples):
    rng = np.random.default_rng(classes)
    labels, logits = rng.integers(classes, size=examples), rng.normal(size=(examples, classes))
    logits[np.arange(examples), labels] += 1
    names, predicted = list(map(str, range(classes))), logits.argmax(1)
    scores = Predictions.from_logits(names, range(examples), labels, logits).scores
    assert scores.top1 == pytest.approx(100 * metrics.accuracy_score(labels, predicted))
    assert scores.macro_f1 == pytest.approx(
        100 * metrics.f1_score(labels, predicted, average="macro")
    )
    balanced = metrics.balanced_accuracy_score(labels, predicted)
    assert scores.balanced_accuracy == pytest.approx(100 * balanced)
    if classes <= 5:
        assert scores.top5 is None
    else:
        top5 = metrics.top_k_accuracy_score(labels, logits, k=5, labels=range(classes))
        assert scores.top5 == pytest.approx(100 * top5)


def test_awkward_names_survive_the_predictions_file(tmp_path):
    classes, ids = ["NA", '1,"2"\nü'], ["007", "a b.png"]
    saved = Predictions.from_logits(classes, ids, np.array([1, 0]), np.log([[1.0, 3], [1, 4]]))
    saved.save(tmp_path / "p.csv")
    loaded = Predictions.load(tmp_path / "p.csv", classes)
    assert list(loaded.ids) == ids
    assert loaded.correct.tolist() == [True, False]
    assert loaded.confidence.tolist() == [0.75, 0.8]


def test_probabilities_keep_their_precision_and_older_files_have_none(tmp_path, capsys):
    logits, path = np.array([[60.0, 0, 30], [0, 1e-3, 0], [0, 0, 40]]), tmp_path / "p.csv"
    saved = Predictions.from_logits("abc", "xyz", np.arange(3), logits)
    saved.save(path)
    found = Predictions.load(path, "abc").probabilities
    np.testing.assert_allclose(found, softmax(logits, axis=1), rtol=1e-6)

    for damage in (lambda to: np.save(to, found[::-1]), lambda to: to.write_bytes(b"")):
        damage(probabilities_file(path))
        assert Predictions.load(path, "abc").probabilities is None
        assert "p.npy is damaged" in capsys.readouterr().err

    replace(saved, probabilities=None).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert Predictions.load(path, "abc").probabilities is None
    assert not capsys.readouterr().err
