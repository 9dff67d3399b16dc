import json
import re
import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, confusion_matrix, precision_score

from featherbench.core.errors import FeatherbenchError
from featherbench.core.study import RunKey
from featherbench.report.stage import report
from tests.report.studies import FORMULA, TEX, analysed, read_csv
from tests.synthetic import write_study

MODEL = "mobilenetv3_small"


def answers_of(layout, model):
    """Each seed's labels and predictions, read without the package's own reader."""
    for seed in (42, 43):
        run = layout.run(RunKey(model, "cifar10", "scratch", seed))
        rows = read_csv(run / "test_predictions.csv")
        yield [row["label"] for row in rows], [row["prediction"] for row in rows]


def table(layout, name, **where):
    rows = read_csv(layout.plots / "tables" / f"{name}.csv")
    return [row for row in rows if where.items() <= row.items()]


def test_every_table_and_figure_comes_in_each_format_and_is_in_the_docs(reported):
    docs = (Path(__file__).parents[2] / "docs/reference/report.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"`([a-z_0-9]+)[-`]", docs))
    for folder, kinds, least in [
        ("tables", {".csv", ".md", ".tex"}, 21),
        ("figures", {".png", ".pdf"}, 8),
    ]:
        files = list((reported[0].plots / folder).iterdir())
        names = {file.stem for file in files}
        assert len(names) >= least
        assert {file.name for file in files} == {name + kind for name in names for kind in kinds}
        assert {name.split("-")[0] for name in names} <= documented


def test_nothing_touches_the_edge_of_a_figure(reported):
    for file in (reported[0].plots / "figures").glob("*.png"):
        pixels = np.array(Image.open(file).convert("L"))
        assert pixels.min() < 100
        pixels[4:-4, 4:-4] = 255
        assert pixels.min() == 255, file.name


def test_scores_are_the_mean_and_deviation_over_seeds(reported):
    layout, _ = reported
    top1 = [100 * accuracy_score(*answers) for answers in answers_of(layout, MODEL)]
    mean, sd = statistics.mean(top1), statistics.stdev(top1)
    (row,) = table(layout, "scores", Model=MODEL)
    assert (float(row["Top-1 (%)"]), float(row["Top-1 (%) sd"])) == pytest.approx((mean, sd))
    assert f"{mean:.2f} ± {sd:.2f}" in (layout.plots / "tables" / "scores.md").read_text("utf-8")


def test_precision_by_class_is_scikit_learns(reported):
    layout, _ = reported
    seeds = answers_of(layout, MODEL)
    expected = np.mean([precision_score(*seed, labels=[TEX], average=None) for seed in seeds])
    (row,) = table(layout, "per_class_all", Model=MODEL, Class=TEX)
    assert float(row["Precision (%)"]) == pytest.approx(100 * expected)


def test_confusion_counts_are_scikit_learns(reported):
    layout, _ = reported
    cells = json.loads((layout.plots / "data" / "confusion.json").read_text("utf-8"))
    cell = next(
        cell
        for cell in cells
        if "scratch|" in cell["panel"] and (cell["actual"], cell["predicted"]) == (FORMULA, TEX)
    )
    seeds = answers_of(layout, cell["model"])
    assert cell["count"] == sum(confusion_matrix(*s, labels=[FORMULA, TEX])[0, 1] for s in seeds)


def test_membership_shows_support_and_the_joint_frontier(reported):
    layout, study = reported
    (row,) = table(layout, "frontier_membership", Model=MODEL)
    joint = next(f for f in study.frontiers(("cifar10", "scratch")) if len(f.resources) > 1)
    point = next(point for point in joint.points if point.model == MODEL)
    heading = "Joint: FP32 storage + CPU latency, 1 thread"
    assert row[heading] == ("yes" if point.on_frontier else "no")
    assert float(row[f"{heading} support"]) == pytest.approx(point.support)
    assert row["GPU latency"] == "not measured"


def test_a_failed_export_keeps_its_row(reported):
    (row,) = table(reported[0], "runtimes", Model="mobilenetv4", Runtime="onnx_int8")
    assert row["Test top-1 (%)"] == "not measured"
    assert row["Note"] == "could not be exported: unsupported operator"


def test_names_stay_text_in_csv_and_latex(reported):
    layout, _ = reported
    assert table(layout, "per_class", Class=f"'{FORMULA}")
    latex = (layout.plots / "tables" / "per_class.tex").read_text("utf-8")
    assert r"50\% \textbackslash{}input\{x\} \$a\_b\$" in latex


def test_top5_is_left_out_with_few_classes(reported):
    layout, _ = reported
    page = (layout.plots / "report.html").read_text("utf-8")
    assert "Top-5" not in table(layout, "scores")[0]
    assert "Top-5" not in page
    assert "top-1 and macro F1?" in page


def test_a_second_report_has_the_same_bytes_and_only_the_sections_that_apply(tmp_path):
    layout, _ = analysed(tmp_path, models=1)

    def written():
        shutil.rmtree(layout.plots, ignore_errors=True)
        report(layout)
        return {file: file.read_bytes() for file in layout.plots.rglob("*.*")}

    first = written()
    assert first == written()
    assert not any(b"CreationDate" in content for content in first.values())
    assert b"Published" not in first[layout.plots / "report.html"]
    assert b"not measured" in first[layout.plots / "tables" / "paired.csv"]
    assert re.findall('<section id="(.*?)"', first[layout.plots / "report.html"].decode()) == [
        *("decision", "choice", "confusion", "mistakes", "learning"),
        *("scores", "frontiers", "latency", "budgets", "provenance", "limits"),
    ]


def test_a_missing_analysis_says_what_to_run(tmp_path):
    with pytest.raises(FeatherbenchError, match="dvc repro"):
        report(write_study(tmp_path, models=1))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_letters_that_the_font_lacks_get_one_note(tmp_path, capsys):
    report(analysed(tmp_path, models=1, datasets=["é花"])[0])
    assert capsys.readouterr().err.count('lacks "花"') == 1
