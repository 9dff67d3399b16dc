import pytest

from featherbench.report.stage import report
from tests.report.studies import FORMULA, MARKUP, TEX, analysed


@pytest.fixture(scope="session")
def nine(tmp_path_factory):
    """The results of a study shaped like the quick preset."""
    return analysed(tmp_path_factory.mktemp("nine"))[1]


@pytest.fixture(scope="session")
def reported(tmp_path_factory):
    """A reported study with seeds, runtimes, a target and awkward names. Do not write to it."""
    layout, study = analysed(
        tmp_path_factory.mktemp("reported"),
        models=["resnet18", "mobilenetv3_small", "mobilenetv4", "nets.own:build"],
        datasets=["cifar10"],
        seeds=2,
        classes=[MARKUP, FORMULA, TEX, "猫"],
        runtimes=("torch", "onnx_int8"),
        targets=("pi",),
        unexportable=("mobilenetv4",),
        analysis={"published": True},
        params={"budgets": {MARKUP: {"fp32_mib": 1000}}},
    )
    report(layout)
    return layout, study
