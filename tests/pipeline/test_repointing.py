"""A study of class folders that is given a table of the same photos."""

import pytest

from featherbench.core.config import Config
from featherbench.core.requirements import RequireConfig
from featherbench.core.resources import Limits
from featherbench.data.listing import AS_FOUND
from featherbench.pipeline.auto import AutoRequest, _open_study
from tests.images import write_class_folders
from tests.tiny import prepared_study, tiny_study


def open_with(root, table, folder, count):
    rows = (
        f"{folder}class_{k}/{n:03}.png,class_{(k + (n == 0)) % 3},{'val' if n == 1 else 'train'}\n"
        for k in range(3)
        for n in range(count)
    )
    (root / table).write_text("path,label,split\n" + "".join(rows))
    given = root / table, root, root / "images", AS_FOUND, Limits(), RequireConfig()
    return _open_study(AutoRequest(*given, 60, 0))[1]


@pytest.mark.parametrize(
    ("make", "table", "folder"),
    [(tiny_study, "labels.csv", "images/"), (prepared_study, "images/labels.csv", "")],
)
def test_the_dataset_moves_to_a_table_that_lists_most_of_it(tmp_path, make, table, folder, capsys):
    make(tmp_path, {"datasets.toy.labels": "folders", "split.folds": 2}, per_class=8)
    write_class_folders(tmp_path / "other", per_class=8)
    for listed in (("others.csv", "other/", 8), (table, folder, 4)):
        with pytest.raises(ValueError, match="a study of other images"):
            open_with(tmp_path, *listed)
    assert open_with(tmp_path, table, folder, 5) == "toy"
    config = Config.load(tmp_path)
    dataset = config.dataset("toy")
    assert (dataset.path, dataset.labels, dataset.unlabelled) == (table, None, "images")
    assert config.split.folds is None
    assert "now names it" in capsys.readouterr().err
