import csv
import json
import random

import pytest

from featherbench.tables.write import csv_text

A = "id,label,prediction\n1,cat,cat\n2,dog,dog\n3,dog,dog\n4,cat,dog\n"
B = "id,label,prediction\n4,cat,cat\n3,dog,cat\n2,dog,cat\n1,cat,cat\n"


@pytest.fixture
def compare(cli, tmp_path):
    def compare(a, b, *flags):
        for name, text in (("a.csv", a), ("b.csv", b)):
            (tmp_path / name).write_text(text, encoding="utf-8")
        return cli("compare", tmp_path / "a.csv", tmp_path / "b.csv", *flags)

    return compare


@pytest.mark.parametrize(
    ("model_a", "model_b", "diff", "only_a", "only_b", "p", "interval"),
    [
        (32, 44, -0.49, 294, 343, 0.057108, (-0.98, 0.01)),
        (44, 56, -0.29, 283, 312, 0.250994, (-0.77, 0.19)),
        (32, 110, -0.94, 264, 358, 0.000187, (-1.43, -0.46)),
    ],
)
def test_published_predictions_give_the_known_results(
    compare, real_data, model_a, model_b, diff, only_a, only_b, p, interval
):
    rows = list(csv.DictReader((real_data / "cifar10_predictions.csv").read_text().splitlines()))
    texts = []
    for depth in (model_a, model_b):
        random.Random(depth).shuffle(rows)
        lines = (f"{row['id']},{row['label']},{row[f'resnet_basic_{depth}']}\n" for row in rows)
        texts.append("id,label,prediction\n" + "".join(lines))
    result = json.loads(compare(*texts, "--json").stdout)
    assert [result[key] for key in ("n", "diff", "only_a", "only_b")] == [
        10_000,
        diff,
        only_a,
        only_b,
    ]
    assert result["p"] == pytest.approx(p, abs=1e-6)
    assert (result["ci_low"], result["ci_high"]) == pytest.approx(interval, abs=0.03)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (A, B),
        ("Run 7\n\n" + A.upper().replace(",", ";"), B),
        (A.replace("1,cat,cat", "1.0,cat,Cat"), B),
        (A.replace("1,cat,cat", "1,cat.,\uff43at"), B),
        (
            A.replace("cat", "0").replace("dog", "1"),
            B.replace("cat", "0.0").replace("dog", "1.0"),
        ),
        (A.replace("cat", "caf\u00e9"), B.replace("cat", "cafe\u0301")),
        (A.replace("cat", "a").replace("dog", "A"), B.replace("cat", "a").replace("dog", "A")),
    ],
)
def test_files_are_joined_on_id_however_they_are_written(compare, a, b):
    result = json.loads(compare(a, b, "--json").stdout)
    assert [result[key] for key in ("n", "diff", "only_a", "only_b")] == [4, 25, 2, 1]


def test_identical_files_give_p_of_one(compare):
    result = json.loads(compare(A, A, "--json").stdout)
    assert (result["diff"], result["p"]) == (0, 1)
    assert result["ci_high"] == -result["ci_low"] > 0


def test_the_readable_result_gives_the_verdict_and_its_limits(compare):
    tie = compare(A, B)
    assert "+25.00 points" in tie.stdout
    assert "cannot tell the two apart" in tie.stdout
    assert "training noise is not covered" in tie.stderr
    wrong, right = (
        "id,label,prediction\n" + "".join(f"{at},cat,{answer}\n" for at in range(20))
        for answer in ("dog", "cat")
    )
    clear = compare(wrong, right)
    assert "B is more accurate" in clear.stdout
    assert '20 of 20 predictions are no example\'s label, and count as wrong: "dog"' in clear.stderr


def test_a_group_column_is_used_and_must_agree(compare):
    grouped = "id,label,prediction,group\n1,cat,cat,x\n2,dog,dog,x\n3,dog,dog,y\n4,cat,dog,y\n"
    assert json.loads(compare(B, grouped, "--json").stdout)["method"] == "groups"
    assert 'id "1" has "x" and "z"' in compare(grouped, grouped.replace("x", "z")).stderr


@pytest.mark.parametrize(
    ("b", "cause"),
    [
        (B.replace("3,dog,cat\n", ""), 'b.csv is missing the ids "3"'),
        (B + "9,dog,cat\n", 'a.csv is missing the ids "9"'),
        (B + "3,dog,cat\n", 'repeated ids: "3" (the first on lines 3 and 6)'),
        (B.replace("3,dog", "3,cat"), 'id "3" has "dog" and "cat"'),
        (B.replace("3,dog", ",dog"), "line 3: the id is missing"),
        (B.replace("3,dog,cat", "3,dog,"), 'the prediction is missing, in 1 of 4 rows (ids "3")'),
        (B.replace(",cat\n", ",0\n"), "class names in both columns"),
        (B.replace("prediction", "predicted"), 'no column "prediction"'),
    ],
)
def test_files_that_do_not_pair_are_refused_with_examples(compare, b, cause):
    result = compare(A, b, "--json")
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_a_column_that_may_be_meant_as_the_group_is_named(compare):
    with_patients = A.replace("\n", ",p\n").replace("prediction,p", "prediction,Group_id")
    assert 'nothing is read from "Group_id"' in compare(with_patients, B).stderr
    assert "nothing is read" not in compare(A, B).stderr


PHOTOS = {"=1+1/a.jpg": "=1+1", "dog/day 1/b.jpg": "dog", "dog/c.jpg": "dog"}


def as_predict(under, answers, as_json):
    rows = [
        {"path": under + name, "prediction": answer, "confidence": 0.5, "unsure": False}
        for name, answer in zip(PHOTOS, answers, strict=True)
    ]
    return json.dumps(rows) if as_json else csv_text(list(rows[0]), [r.values() for r in rows])


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("under", ["", "/data/dog/test/", "C:\\photos\\"])
def test_what_predict_and_evaluate_print_is_joined_in_any_mix(compare, as_json, under):
    ours = as_predict(under, ["=1+1", "dog", "=1+1"], as_json)
    rows = [{"id": name, "label": label, "prediction": "dog"} for name, label in PHOTOS.items()]
    for theirs, noted in (
        (as_predict("./elsewhere/", ["dog"] * 3, False), True),
        (json.dumps({"n": 3, "predictions": rows}), False),
    ):
        done = compare(ours, theirs, "--json")
        result = json.loads(done.stdout)
        assert [result[key] for key in ("n", "only_a", "only_b")] == [3, 1, 1]
        assert ("name of its folder" in done.stderr) == noted
        assert "nothing is read" not in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,prediction\ninbox/a.jpg,cat\n", "not all in folders named after classes"),
        ("path,prediction\na.jpg,cat\ncat/b.jpg,cat\n", "not all in folders named after classes"),
        ('{"n": 3}', "not the JSON of"),
        ('[{"path": "cat/a.jpg", "predic', "not the JSON of"),
        ("[\n]\n", "has no rows"),
    ],
)
def test_predictions_without_labels_are_refused(compare, text, message):
    done = compare(text, text)
    assert done.returncode == 2
    assert message in done.stderr
