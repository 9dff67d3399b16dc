import re

import pytest

from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.study import Variant
from featherbench.pipeline.project import PRESETS, preset_text, with_dataset
from featherbench.pipeline.search import write_finalists
from tests.search.records import search_of


def write(root, *names, **fields):
    variants = {name: Variant(model="timm/lcnet_050.ra2_in1k", image_size=32) for name in names}
    dropped = write_finalists(Layout(root), search_of(names, **fields), variants, {})
    return Config.load(root), dropped


def comments(text):
    return sorted(re.findall(r"# .*", text))


@pytest.mark.parametrize("preset", PRESETS)
def test_finalists_take_the_place_of_a_presets_untrained_models(tmp_path, preset):
    (tmp_path / "params.yaml").write_text(preset_text(preset))
    before = Config.load(tmp_path)
    settings, dropped = write(tmp_path, "a", "b", limits={"cpu_2t_ms": 3})
    assert (settings.study.models, settings.focus_models) == (["a", "b"], ["a", "b"])
    assert (settings.schedule, dropped) == ("pretrained", before.study.models)
    assert 2 in settings.profile.threads
    assert comments((tmp_path / "params.yaml").read_text()) == comments(preset_text(preset))
    changed = {"study", "model", "reference", "schedule", "variants", "budgets", "profile"}
    assert settings.model_dump(exclude=changed) == before.model_dump(exclude=changed)


def test_a_users_own_list_and_variants_stay_and_earlier_finalists_go(tmp_path):
    text = preset_text("custom").replace("    - mobilenetv4\n", "    - mine  # my favourite\n")
    text = text.replace("variants: {} ", "variants: {mine: {model: resnet18}} ")
    (tmp_path / "params.yaml").write_text(text)
    own = Config.load(tmp_path).study.pretrained
    write(tmp_path, "a", "b")
    settings, dropped = write(tmp_path, "c", "b")
    assert (settings.study.pretrained, dropped) == (["c", "b", *own], ["a"])
    assert (set(settings.variants), settings.model) == ({"mine", "b", "c"}, "mobilenetv3_small")
    assert comments((tmp_path / "params.yaml").read_text()) == comments(text)
    with pytest.raises(FeatherbenchError, match=r"variants\.mine is not the finalist"):
        write(tmp_path, "mine")


def test_a_presets_model_that_has_trained_stays_as_the_reference(tmp_path):
    (tmp_path / "params.yaml").write_text(preset_text("custom"))
    folder = tmp_path / "data/study/runs/resnet18-photos-pretrained-42"
    folder.mkdir(parents=True)
    (folder / "run.json").touch()
    settings, _ = write(tmp_path, "a")
    assert settings.study.models == settings.focus_models == ["a", "resnet18"]


def test_a_file_from_the_first_release_gains_the_sections(tmp_path):
    text = re.sub(r"(?m)^(variants|budgets|search):.*\n( .*\n)*", "", preset_text("custom"))
    (tmp_path / "params.yaml").write_bytes(text.replace("\n", "\r\n").encode())
    settings, _ = write(tmp_path, "a", schedule="scratch")
    assert (settings.study.scratch, settings.study.pretrained) == (["a"], [])
    assert (settings.schedule, list(settings.budgets)) == ("scratch", ["search"])
    assert comments((tmp_path / "params.yaml").read_text()) == comments(text)


def test_a_presets_taught_twins_go_with_it_and_the_search_leads_the_budgets(tmp_path):
    (tmp_path / "params.yaml").write_text(with_dataset(preset_text("custom"), "photos", "more"))
    config, dropped = write(tmp_path, "a", limits={"file_mib": 3})
    assert (config.study.models, list(config.variants), len(dropped)) == (["a"], ["a"], 8)
    assert list(config.budgets) == ["search", "small", "fast"]
    assert list(write(tmp_path, "a", limits={})[0].budgets) == ["small", "fast"]
