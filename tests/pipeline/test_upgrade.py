"""Upgrading studies as earlier releases left them, with their lock files and DVC caches."""

import json
import re
import shutil
import sys

import numpy as np
import pytest
from PIL import Image
from ruamel.yaml import YAML

from featherbench.core.config import Config
from featherbench.core.layout import Layout
from featherbench.data.store import read_examples
from featherbench.pipeline import stages
from featherbench.pipeline.project import FIXED_FILES, PIPELINE_FILE
from featherbench.pipeline.resolve import resolve
from featherbench.runs.records import load_predictions, load_run
from tests.stored import unpack_study
from tests.tiny import commit, run, set_params, trained

FIRST, TAUGHT, FIRST_RULES = "ae012ee_with_dvc", "628cb63_taught", "628cb63_first_rules"
SMALL, WIDE = "tiny_nets:small", "tiny_nets:wide"
PHOTOS = ["images", "more", "copies", "deep", "misread.zip"]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """`stored(name)` unpacks a study, and makes it the current folder."""

    def unpack(name, photos=True):
        root = unpack_study(name, tmp_path / name)
        for path in () if photos else (root / each for each in PHOTOS):
            if path.exists():
                path.rename(tmp_path / path.name)
        commit(root)
        monkeypatch.chdir(root)
        return root

    return unpack


@pytest.fixture
def upgrade(cli):
    def run_it():
        done = cli("upgrade")
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run_it


def load(path):
    return YAML(typ="safe").load(path)


def files(folder):
    found = (p for p in folder.rglob("*") if p.is_file())
    unkept = {"tmp", ".featherbench", "__pycache__"}
    return {p: p.read_bytes() for p in found if unkept.isdisjoint(p.relative_to(folder).parts)}


def commented_keys(root):
    return set(re.findall(r"(?m)^ *(\w+):.*?(# .*)", (root / "params.yaml").read_text()))


def sides(root, dataset="toy"):
    return {example.id: example.split for example in read_examples(Layout(root).split(dataset))}


def to_train(root):
    stages.prepare_for_training(Layout(root))
    return sorted(map(str, stages.outlook(Layout(root)).outstanding))


def scores(root):
    metrics = load(root / "metrics/study.json")["toy"]
    return {
        (schedule, model): own["top1"]
        for schedule, models in metrics.items()
        if isinstance(models, dict)
        for model, own in models.items()
    }


@pytest.mark.parametrize(("name", "model"), [(FIRST, WIDE), (TAUGHT, "pupil")])
def test_after_a_failed_repro_and_an_upgrade_nothing_trains_even_without_the_photos(
    stored, upgrade, cli, name, model
):
    root = stored(name, photos=False)
    before, split, checkpoints = scores(root), sides(root), files(root / "data/study/checkpoints")
    shutil.rmtree(root / "data/inputs")  # As DVC does, before the old `resolve` fails.
    upgrade()
    assert json.loads(cli("select", "--json").stdout)["model"]
    assert to_train(root) == []
    if name == TAUGHT:
        assert "teacher@toy" not in stages.outlook(Layout(root)).stale_stages
        set_params(root, {"runtimes": ["onnx"], "targets": {"board": "board.json"}})
    stages.repro(Layout(root), "It failed")
    assert (scores(root), sides(root)) == (before, split)
    assert files(root / "data/study/checkpoints") == checkpoints
    assert json.loads(cli("select", "--json").stdout)["current"] is True
    exported = json.loads(cli("export", model, "--out", root.parent / "new", "--json").stdout)
    assert exported["top1"] == pytest.approx(before["scratch", model], abs=1e-3)
    if name == TAUGHT:  # The timings of its kit.
        for limit, fits in ((1, True), (0.0001, False)):
            done = cli("select", "--max", f"board.cpu_1t_ms={limit}", "--json")
            assert bool(json.loads(done.stdout)["model"]) == fits


@pytest.mark.parametrize("name", [FIRST, TAUGHT])
def test_upgrade_gives_todays_files_keeps_earlier_experiments_and_runs_once(stored, upgrade, name):
    root = stored(name)
    comments = commented_keys(root)
    (root / "plots/templates/curves.json").write_text("{}")
    said = upgrade()
    for word in ("dvc.yaml", "dvc.lock", "run cache", "curves.json.1.bak"):
        assert word in said
    assert load(root / "dvc.yaml") == load(PIPELINE_FILE)
    assert list(load(root / "dvc.yaml")["stages"]) == list(load(PIPELINE_FILE)["stages"])
    assert (root / ".gitattributes").read_text() == FIXED_FILES[".gitattributes"]
    retired = {"cuda_graph", "resident_data", *["data_rules"] * (name == TAUGHT)}
    assert {key for key, _ in comments - commented_keys(root)} == retired
    before = files(root)
    assert upgrade() == "This study is already up to date.\n"
    assert files(root) == before

    # Preparing again gives the very store and split that the upgrade wrote.
    for folder in ("data/datasets", "data/splits"):
        shutil.rmtree(root / folder)
    resolve(Layout(root))
    for stage in ("prepare", "split"):
        stages.run_stage(Layout(root), [stage, "toy"], root)
    assert before.items() >= (files(root / "data/datasets") | files(root / "data/splits")).items()
    set_params(root, {"model": "tiny_nets:steady"})
    assert to_train(root) == []
    set_params(root, {"study.seeds": [42, 7]})
    assert {key.rpartition("-")[2] for key in to_train(root)} == {"7"}


@pytest.mark.parametrize("name", [FIRST, TAUGHT])
def test_before_an_upgrade_our_commands_and_the_old_first_stage_say_to_run_it(stored, cli, name):
    root = stored(name)
    for command in ("select", "plan"):
        done = cli(command)
        assert (done.returncode, "Run `featherbench upgrade`" in done.stderr) == (2, True)
    if name == FIRST:
        words = load(root / "dvc.yaml")["stages"]["resolve"]["cmd"].split()
        done = run(root, sys.executable, *words[1:], check=False)
        assert (done.returncode, "Run `featherbench upgrade`" in done.stdout) == (2, True)
    else:
        shutil.copyfile(PIPELINE_FILE, root / "dvc.yaml")
        assert "Run `featherbench upgrade`" in cli("select").stderr


@pytest.mark.slow
def test_the_dvc_command_trains_nothing_after_an_upgrade(stored, upgrade):
    root = stored(FIRST)
    assert "featherbench upgrade" in run(root, "dvc", "repro", check=False).stdout
    upgrade()
    assert trained(run(root, "dvc", "repro").stdout) == []


def test_runs_of_the_first_release_gain_probabilities_and_keep_their_answers(stored, upgrade):
    root = stored(FIRST)
    before = files(root / "data/study")
    upgrade()
    assert before.items() < files(root / "data/study").items()
    folders = list(root.glob("data/*/runs/*"))
    assert len(folders) == 6
    for folder in folders:
        answers = load_predictions(folder, "test", load_run(folder).classes)
        assert answers.probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)
        order = np.argsort(-answers.probabilities, axis=1)
        assert (order[np.arange(len(order)), answers.label_rank - 1] == answers.labels).all()


def test_a_run_that_cannot_be_scored_is_named_and_a_second_upgrade_carries_it(stored, upgrade):
    root = stored(FIRST)
    source = (root / "tiny_nets.py").read_text()
    (root / "tiny_nets.py").write_text(source.replace("nn.ReLU()", "nn.Softplus(beta=0.01)"))
    assert f"{WIDE}-toy-scratch-42 could not be scored again" in upgrade()
    (root / "tiny_nets.py").write_text(source)
    upgrade()
    assert to_train(root) == []


@pytest.mark.parametrize("photos", [True, False])
def test_only_runs_whose_data_was_wrong_train_again_and_test_photos_stay(stored, upgrade, photos):
    root = stored(FIRST_RULES, photos)
    before = {name: sides(root, name) for name in ("toy", "deep", "copies")}
    said = upgrade()
    assert "copies: copies of a photo lie on two sides" in said
    assert ('misread: it was read with the classes "Testing", "Training"' in said) == photos
    assert Config.load(root).recipe.refresh_batch_norm is False
    wrong = ["copies", "misread"] if photos else ["copies"]
    assert to_train(root) == [f"{SMALL}-{name}-scratch-42" for name in wrong]
    assert [sides(root, name) for name in ("toy", "deep")] == [before["toy"], before["deep"]]
    now = sides(root, "copies")
    moved = [name for name, side in before["copies"].items() if now[name] != side]
    assert {(name.partition("/")[0], now[name]) for name in moved} == {("class_0", "train")}
    assert all(now[name.replace("/m", "/")] == side for name, side in now.items())

    if not photos:
        (root.parent / "images").rename(root / "images")
    # Without a ledger, new photos would push some of these to other sides.
    for index in range(12):
        noise = np.random.default_rng(index).integers(0, 256, (20, 20, 3), np.uint8)
        Image.fromarray(noise).save(root / f"images/class_{index % 3}/new_{index}.png")
    for folder in list((root / "images").iterdir()) if photos else ():  # Known by their pixels.
        folder.rename(folder.with_name(folder.name.replace("class", "kind")))
    stages.prepare_for_training(Layout(root))
    after = {name.replace("kind", "class"): side for name, side in sides(root).items()}
    assert before["toy"].items() < after.items()


def test_tiffs_that_were_read_wrongly_train_again_on_the_same_sides(stored, upgrade):
    root = stored("ae012ee_tiffs")
    before = sides(root)
    assert "were read wrongly" in upgrade()
    assert to_train(root) == [f"{SMALL}-toy-scratch-42"]
    assert sides(root) == before


def test_stale_runs_stay_stale_and_weights_may_move(stored, upgrade):
    root = stored(FIRST)
    set_params(root, {"schedules.scratch.epochs": 3, "compute.device": "auto"})
    (root / "start.safetensors").rename(root / "moved.safetensors")
    set_params(root, {"weights": {SMALL: "moved.safetensors"}})
    upgrade()
    assert to_train(root) == [f"{model}-toy-scratch-42" for model in (SMALL, WIDE)]
    content = bytearray((root / "moved.safetensors").read_bytes())
    content[-4] ^= 1
    (root / "moved.safetensors").write_bytes(content)
    assert len(to_train(root)) == 3


def test_shortcuts_go_from_the_recipe_and_from_variants_and_nothing_trains(stored, upgrade):
    root = stored(TAUGHT)
    for name in ("params.yaml", "dvc.lock"):  # As in a study of the custom preset.
        text = (root / name).read_text()
        (root / name).write_text(re.sub(r"(?m)^( +)(clip_norm:)", r"\1shortcuts: true\n\1\2", text))
    said = upgrade()
    assert "removed recipe.shortcuts" in said
    assert "removed variants.cut.recipe.shortcuts" in said
    assert to_train(root) == []


def test_a_teammate_upgrades_only_the_run_cache(stored, upgrade, tmp_path, monkeypatch):
    theirs = shutil.copytree(root := stored(FIRST), tmp_path / "theirs")
    upgrade()
    for name in ("dvc.yaml", "dvc.lock", "params.yaml", "ledger/toy.csv"):
        (theirs / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(root / name, theirs / name)
    monkeypatch.chdir(theirs)
    assert upgrade().startswith("DVC's run cache: carried over")
    set_params(theirs, {"model": "tiny_nets:steady"})
    assert to_train(theirs) == []


def test_upgrade_keeps_the_users_stages_comments_and_line_endings(stored, upgrade):
    root = stored(FIRST)
    pipeline, params = root / "dvc.yaml", root / "params.yaml"
    own = "  mine:  # my stage\n    cmd: 'echo \"hi\"'\n    params: [compute]\n\nplots:"
    text = pipeline.read_text().replace("plots:", own)
    text = text.replace("- compute\n", "- compute  # beside\n          # below\n")
    text = text.replace("code/stats.json\n", "code/stats.json  # first\n      - tiny_nets.py\n", 1)
    pipeline.write_text(
        text.replace("python -m featherbench.report", "nice python3 -m featherbench.report")
    )
    listed = "[python -u -m featherbench.analysis.focus, echo done]"
    pipeline.write_text(
        pipeline.read_text().replace("python -m featherbench.analysis.focus", listed)
    )
    text = params.read_text().replace("\nprofile:", "\n# My own note.\nprofile:")
    params.write_text(text.rstrip(), encoding="utf-8-sig", newline="\r\n")
    before = params.read_bytes()
    upgrade()
    for kept in (own, "# beside", "# below", "# first", "- tiny_nets.py", "<<: *train"):
        assert kept in pipeline.read_text()
    assert "cmd: nice featherbench stage report" in pipeline.read_text()
    assert "cmd: [featherbench stage focus, echo done]" in pipeline.read_text()
    assert b"\r\n\r\n# My own note.\r\nprofile:" in params.read_bytes()
    assert params.read_bytes().count(b"\n") == params.read_bytes().count(b"\r\n")
    assert params.read_bytes().startswith(before[:200])
    assert to_train(root) == []


def conflict_in(name):
    return lambda root: (root / name).write_text("<<<<<<< HEAD\na: [\n")


def not_pulled(root):
    with (root / ".dvc/config").open("a") as file:
        file.write("['remote \"team\"']\n    url = ../../remote\n")
    for folder in (".dvc/cache", "data/datasets"):
        shutil.rmtree(root / folder)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        *(
            (conflict_in(n), f"{n} is not valid YAML")
            for n in ("dvc.yaml", "dvc.lock", "params.yaml")
        ),
        (lambda root: (root / "images/class_0/000.png").write_text("x"), "Nothing was changed"),
        (not_pulled, "dvc pull --run-cache"),
    ],
)
def test_what_upgrade_cannot_read_stops_it_before_it_writes(stored, cli, damage, message):
    damage(root := stored(FIRST))
    before = files(root)
    done = cli("upgrade")
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert files(root) == before


def test_the_searchs_budget_still_leads_and_what_a_budget_limits_is_still_measured(stored, upgrade):
    root = stored(TAUGHT)
    sections = r"(?m)^(budgets|runtimes):.*\n((?!\w).*\n)*"
    text = re.sub(sections, "", (root / "params.yaml").read_text())
    (root / "params.yaml").write_text(
        f"{text}\nbudgets:\n  small: {{file_mib: 9}}  # mine\n  search: {{peak_cpu_mib: 50}}\n"
        "\n# what ships\nruntimes: [onnx]\n"
    )
    upgrade()
    assert (
        (root / "params.yaml")
        .read_text()
        .endswith(
            "budgets:\n  search: {peak_cpu_mib: 50}\n  small: {file_mib: 9}  # mine\n"
            "\n# what ships\nruntimes: [onnx, torch]\n"
        )
    )
    assert to_train(root) == []


def test_absolute_paths_leave_params_and_nothing_trains(stored, upgrade, tmp_path):
    root = stored(TAUGHT)
    moved = {key: (root / key).rename(tmp_path / key) for key in ("images", "more")}
    set_params(root, {"datasets.toy.path": str(moved["images"])})
    set_params(root, {"datasets.toy.unlabelled": str(moved["more"])})
    set_params(root, {"targets": {"board": str(root / "board.json")}})
    assert "datasets.toy.path is now ../images" in upgrade()
    assert to_train(root) == []
    commit(root)
    assert run(root, "git", "grep", "-I", tmp_path.name, check=False).stdout == ""
    assert Config.load(root).targets == {"board": "board.json"}
    assert upgrade() == "This study is already up to date.\n"


def test_weights_with_an_absolute_path_are_renamed_and_nothing_trains(stored, upgrade, tmp_path):
    root = stored(FIRST)
    file = (root / "start.safetensors").rename(tmp_path / "start.safetensors")
    set_params(root, {"weights": {SMALL: str(file)}})
    upgrade()
    assert Config.load(root).weights == {SMALL: "../start.safetensors"}
    assert to_train(root) == []
