import pytest
from ruamel.yaml import YAML

from featherbench import FeatherbenchError
from featherbench.cli.options import require_of
from featherbench.core.config import Config
from featherbench.core.params import read_params
from featherbench.core.requirements import RequireConfig
from featherbench.pipeline.project import preset_text

PRESET = YAML(typ="safe").load(preset_text("quick"))


@pytest.fixture
def parse(tmp_path):
    def parse(text):
        (tmp_path / "params.yaml").write_text(f"require: {text}", encoding="utf-8")
        return Config.parse(PRESET | read_params(tmp_path / "params.yaml")).require

    return parse


@pytest.mark.parametrize("text", ["", "{}", "{recall: , precision: {}, accuracy_when_sure: null}"])
def test_an_empty_section_requires_nothing(parse, text):
    assert parse(text).listed == []


def test_classes_may_be_numbers_and_flags_win(parse):
    require = parse("{recall: {3: 95%, a=b: 80}, accuracy_when_sure: 99}")
    merged = require.merged(require_of(["a=b=97.5", "a=b = 90"], ["3=60"])).checked(["3", "a=b"])
    assert merged.listed == [
        ("recall", "a=b", 97.5),
        ("recall", "3", 95),
        ("precision", "3", 60),
        ("accuracy_when_sure", None, 99),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{recall: {glass: 0.95}}", r"require.recall.glass: this is a percent, so write 95 for"),
        ("{confidence: 0.9}", "write 90 for 90%"),
        ("{confidence: 100}", "less than 100"),
        ("{precision: {glass: 101}}", "up to 100"),
        ("{accuracy_when_sure: true}", "such as 95, not True"),
        ("{recall: {glass: .nan}}", "such as 95"),
        ("{recall: 95}", "expected keys and values"),
        ("{recal: {}}", 'Did you mean "recall"'),
    ],
)
def test_a_wrong_section_is_explained(parse, text, message):
    with pytest.raises(FeatherbenchError, match=message):
        parse(text)


@pytest.mark.parametrize("text", ["glass", "95", "=95", "glass=", "glass=0.95", "glass=9,5"])
def test_a_wrong_flag_is_quoted(text):
    with pytest.raises(FeatherbenchError, match=f'--recall "{text}": '):
        require_of([text], None)


def test_a_class_must_exist_however_its_accents_are_typed():
    require = RequireConfig(recall={"glas": 95, "cafe\u0301": 90})
    with pytest.raises(FeatherbenchError, match=r'"glas", which is not a class. Did you mean "gl'):
        require.checked(["glass", "caf\xe9"])
    assert require.within(["glass", "caf\xe9"]).recall == {"caf\xe9": 90}
