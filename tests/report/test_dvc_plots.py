from pathlib import Path

from featherbench.report.dvc_plots import install_templates


def test_the_committed_templates_are_the_ones_that_init_writes(tmp_path):
    install_templates(tmp_path)
    fresh, committed = (
        {file.name: file.read_bytes() for file in (root / "plots" / "templates").iterdir()}
        for root in (tmp_path, Path(__file__).parents[2])
    )
    assert fresh == committed, "Call install_templates on the repository, and commit the result."
