import numpy as np
import pytest
from sklearn import metrics

from featherbench.runs.predictions import Predictions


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
