import csv
import json
import shutil
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageOps
from safetensors.numpy import load_file
from scipy.special import log_softmax

from featherbench.core import versions
from featherbench.core.config import Config
from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.study import RunKey
from featherbench.data.prepare import prepare
from featherbench.data.split import split
from featherbench.data.store import load_split, open_store
from featherbench.pipeline.plan import make_plan
from featherbench.pipeline.resolve import resolve
from featherbench.runs.records import load_predictions, load_run, teacher_run
from featherbench.teacher import embeddings
from featherbench.teacher.embeddings import FeatureCache, embed
from featherbench.teacher.encoder import Encoder
from featherbench.teacher.identity import TeacherInput
from featherbench.teacher.stage import ProbedTeacher, open_soft_targets, score_teacher
from featherbench.training.distillation import DistillationTrainer
from featherbench.training.loop import starting_model
from featherbench.training.stage import train_run
from tests.data.deep import deepen
from tests.images import write_class_folders
from tests.teacher.studies import TAUGHT, furnished, with_staged_net, write_more
from tests.tiny import commit, prepared_study, ran, repro, run, set_params, tiny_study, trained
from tests.training.conftest import Bench

PUPIL, PLAIN = (RunKey(name, "toy", "scratch", 42) for name in TAUGHT["study.scratch"])


@pytest.fixture
def study(tmp_path):
    return prepared_study(furnished(tmp_path), TAUGHT)


@pytest.fixture
def passes(monkeypatch):
    """The number of images in each call of the teacher's network."""
    counts, call = [], Encoder.__call__
    monkeypatch.setattr(Encoder, "__call__", lambda s, x: counts.append(len(x)) or call(s, x))
    return counts


def again(layout, changes=None):
    set_params(layout.root, changes or {})
    resolve(layout)
    prepare(layout, "toy")
    split(layout, "toy")


def teacher_of(layout):
    return ProbedTeacher(layout, "toy", TeacherInput.load(layout.teacher_input).teaching, "cpu")


def test_the_teacher_labels_further_photos_and_a_student_ships_no_more_than_a_plain_run(study):
    targets = open_soft_targets(teacher_of(study).soft_targets(42))
    store = open_store(study.dataset("toy"))
    rows = load_split(study.split("toy"), store)["train"]
    assert targets["row"].tolist() == [*rows, *range(60, 84)]
    assert targets["target"].argmax(1).tolist() == [*store.labels[rows], *[0, 1, 2] * 8]
    assert targets["target"].sum(1) == pytest.approx(1)

    shapes = []
    for key in (PUPIL, PLAIN):
        train_run(study, key)
        shapes.append({k: v.shape for k, v in load_file(study.checkpoint(key)).items()})
    assert shapes[0] == shapes[1]
    assert [load_run(study.run(key)).teacher for key in (PUPIL, PLAIN)] == ["tiny_nets:wide", None]
    assert load_run(study.run(PUPIL)).test.top1 == 100
    assert study.checkpoint(PUPIL).read_bytes() != study.checkpoint(PLAIN).read_bytes()


def test_evaluate_knows_a_students_unlabelled_photos_without_the_teacher(study, cli, monkeypatch):
    monkeypatch.chdir(study.root)
    for key in (PUPIL, PLAIN):
        train_run(study, key)
    shutil.copytree("more", "later/class_0")
    shutil.rmtree("more")
    shutil.rmtree(study.scratch)
    known = []
    for key in (PUPIL, PLAIN):
        assert cli("export", key.model, "--out", "bundle").returncode == 0
        known.append(
            len(json.loads(cli("evaluate", "bundle", "later", "--json").stdout)["trained_on"])
        )
    assert known == [24, 0]


def test_another_student_seed_or_label_embeds_nothing_and_a_new_photo_only_itself(study, passes):
    train_run(study, PUPIL)
    assert sum(passes) == 60 + 24
    passes.clear()
    images = study.root / "images"
    (images / "class_0/000.png").rename(images / "class_1/moved.png")
    other = {"model": "tiny_nets:steady", "image_size": 8, "recipe": {"distil": True}}
    again(study, {"variants.pupil": other, "study.seeds": [7]})
    train_run(study, PUPIL._replace(seed=7))
    assert [(s.id, s.suggested) for s in score_teacher(study, "toy").suspects] == [
        ("class_1/moved.png", "class_0")
    ]
    assert passes == []
    write_more(study.root / "more", 25)
    again(study)
    assert (score_teacher(study, "toy").unlabelled, passes) == (25, [1])


def test_held_out_labels_reach_no_target_and_test_labels_no_checkpoint(tmp_path):
    def outcome(name, shifted):
        root = furnished(tmp_path / name)
        with (root / "labels.csv").open("w", newline="") as file:
            csv.writer(file).writerow(["path", "label", "split"])
            for label, index in np.ndindex(3, 20):
                part = "train" if index < 12 else "val" if index < 16 else "test"
                given = (label + (part == shifted)) % 3
                csv.writer(file).writerow([f"images/class_{label}/{index:03}.png", given, part])
        layout = prepared_study(root, TAUGHT | {"datasets.toy.path": "labels.csv"})
        train_run(layout, PUPIL)
        return teacher_of(layout).soft_targets(42).read_bytes(), layout.checkpoint(
            PUPIL
        ).read_bytes()

    targets, checkpoint = outcome("plain", None)
    assert outcome("test", "test") == (targets, checkpoint)
    assert outcome("val", "val")[0] == targets
    assert outcome("train", "train")[0] != targets


def test_each_fold_has_a_probe_that_never_saw_its_validation_images(study):
    again(study, {"split.folds": 3, "study.seeds": [0, 1, 2]})
    score_teacher(study, "toy")
    teacher, validated = teacher_of(study), []
    for seed in range(3):
        seen = load_predictions(teacher_run(study, "toy", seed), "val", teacher.store.info.classes)
        rows = open_soft_targets(teacher.soft_targets(seed))["row"]
        assert not {teacher.store.ids[row] for row in rows[rows < 60]} & set(seen.ids)
        validated += seen.ids
    assert len(validated) == len(set(validated)) == 48
    assert len({teacher.probe(seed).weight.tobytes() for seed in range(3)}) == 3


def test_copies_of_held_out_images_and_unreadable_photos_are_left_out_with_a_note(study):
    store, more = open_store(study.dataset("toy")), study.root / "more"
    rows = load_split(study.split("toy"), store)
    val, test = (study.root / "images" / store.ids[rows[name][0]] for name in ("val", "test"))
    shutil.copy(val, more / "a.png")
    ImageOps.mirror(Image.open(test)).resize((64, 64)).save(more / "b.jpg", quality=90)
    (more / "c.jpg").write_text("not a picture")
    again(study)
    result = score_teacher(study, "toy")
    assert result.unlabelled == 24
    assert [note.partition("left out: ")[2] for note in result.notes] == [
        '2, such as "a.png", "b.jpg".',
        '1, such as "c.jpg".',
    ]


def test_an_archive_and_a_limit_choose_the_photos(study):
    shutil.make_archive(study.root / "more", "zip", study.root / "more")
    again(study, {"datasets.toy.unlabelled": "more.zip", "teacher.most_unlabelled": 10})
    assert score_teacher(study, "toy").unlabelled == 10


@pytest.mark.parametrize("schedule", ["scratch", "pretrained"])
def test_a_stopped_student_goes_on_to_the_same_bits(tmp_path, schedule):
    changes = TAUGHT | {"study.scratch": [], f"study.{schedule}": ["pupil"]}
    changes |= {"variants.pupil.model": "staged:net", "schedules.pretrained.epochs": 3}
    changes |= {"weights": TAUGHT["weights"] | {"staged:net": "staged.safetensors"}}
    changes |= {"recipe.fine_tune": True, "recipe.frozen": 0.5, "recipe.class_weights": True}
    roots = (with_staged_net(furnished(tmp_path / name)) for name in ("whole", "cut"))
    whole, cut = (Bench(root, changes) for root in roots)
    whole.train()
    with pytest.raises(KeyboardInterrupt):
        cut.train(stop_after=1)
    cut.train()
    assert (len(cut.lines), cut.results()) == (3, whole.results())


@pytest.mark.parametrize(("epochs", "steps"), [(2, 33), (25, 20), (100, 11)])
def test_a_student_repeats_few_images_up_to_three_times_to_take_500_steps(tmp_path, epochs, steps):
    changes = {"recipe.batch_size": 6, "schedules.scratch": {"epochs": epochs, "patience": 2}}
    bench = Bench(furnished(tmp_path), TAUGHT | changes)
    model, store = starting_model(bench.job, 3, None), open_store(bench.files.dataset)
    student = DistillationTrainer(
        bench.job, model, store, bench.files.soft_targets, bench.files.unlabelled
    )
    shown = [image.numpy().tobytes() for images, _, _ in student.batches(1) for image in images]
    times = Counter(shown).values()
    assert (len(shown), len(times)) == (6 * steps, 42 + 24)
    assert max(times) - min(times) <= 1
    student.refresh_batch_norm()


def test_a_students_loss_is_a_cross_entropy_though_every_bridge_trains(tmp_path):
    changes = {"variants.pupil.model": "staged:net", "recipe.label_smoothing": 0.0}
    bench = Bench(with_staged_net(furnished(tmp_path)), TAUGHT | changes)
    model, store = starting_model(bench.job, 3, None), open_store(bench.files.dataset)
    student = DistillationTrainer(
        bench.job, model, store, bench.files.soft_targets, bench.files.unlabelled
    )
    outputs = []
    model.register_forward_hook(lambda _, __, output: outputs.append(output.detach().numpy()))
    images, targets, draws = next(student.batches(1))
    loss = student.step(images, targets, draws).item()
    expected = -(targets[:, :3].numpy() * log_softmax(outputs[0], axis=1)).sum(1).mean()
    assert loss == pytest.approx(expected, rel=1e-4)
    assert [bool(layer.weight.grad.any()) for layer in student.projector.layers] == [True] * 3


def test_only_the_inputs_of_taught_models_follow_the_teacher_and_the_photos(study):
    def inputs():
        return [study.model_input(key.model, "scratch").read_text() for key in (PUPIL, PLAIN)]

    seen = [inputs()]
    for changes in ({"teacher.image_size": 12}, {"datasets.toy.unlabelled": None}):
        again(study, changes)
        seen.append(inputs())
    assert [len(set(each)) for each in zip(*seen, strict=True)] == [3, 1]
    assert json.loads(seen[0][1])["teaching"] is None


def test_ten_times_the_photos_take_no_more_memory(study, monkeypatch):
    monkeypatch.setattr(embeddings, "_BATCH", 8)
    peaks = []
    for count in (40, 40, 400):  # The first pass imports.
        write_more(study.root / "more", count)
        again(study, {"teacher.image_size": 128})
        shutil.rmtree(study.scratch / "teacher", ignore_errors=True)
        tracemalloc.start()
        assert len(teacher_of(study).unlabelled.ids) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.05 * 360 * 128 * 128 * 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"datasets.toy.unlabelled": "none"}, "datasets.toy.unlabelled: .*none does not exist"),
        ({"datasets.toy.unlabelled": "params.yaml"}, "holds no images"),
        ({"teacher.model": "resnet1"}, 'teacher: no model "resnet1". Did you mean'),
        ({"teacher.model": "images"}, "has no model.safetensors"),
    ],
)
def test_a_mistake_is_named_before_anything_trains(tmp_path, changes, message):
    with pytest.raises(FeatherbenchError, match=message):
        prepared_study(furnished(tmp_path), TAUGHT | changes)


def test_inspect_lists_doubted_labels_and_changes_nothing(study, cli, monkeypatch):
    monkeypatch.chdir(study.root)
    moved = study.root / "images/class_2/wrong.png"
    (study.root / "images/class_0/003.png").rename(moved)
    (found,) = json.loads(cli("inspect", "images", "--teacher", "--json").stdout)["suspects"]
    assert list(found.values())[:3] == ["class_2/wrong.png", "class_2", "class_0"]
    assert "class_2/wrong.png" in cli("inspect", "images", "--teacher").stdout
    assert json.loads(cli("inspect", "images", "--json").stdout)["suspects"] is None
    assert moved.exists()


def test_a_study_takes_the_embeddings_that_inspect_made_outside_it(study, passes, monkeypatch):
    outside = Layout(study.root / "user cache")
    monkeypatch.setattr("featherbench.teacher.embeddings.outside_studies", lambda: outside)
    own = teacher_of(study)
    with own.labelled_cache.photos() as photos:
        (folder := study.root / "seen").mkdir()
        features = FeatureCache(own.features.teacher, outside)
        features.encoder = own.features.encoder
        seen = embed(features, photos, folder)
    assert (own.labelled.features == seen.features).all()
    assert sum(passes) == 60


def test_a_refit_gets_targets_for_the_validation_images_and_none_for_the_test(study):
    teacher = teacher_of(study)
    sides = load_split(study.split("toy"), teacher.store)
    rows = open_soft_targets(teacher.soft_targets(42, with_val=True))["row"]
    assert set(rows[rows < 60]) == {*sides["train"], *sides["val"]}


def test_init_gives_each_model_a_taught_twin(tmp_path, cli):
    photos = write_class_folders(tmp_path / "photos", per_class=2)
    write_more(tmp_path / "more", 2)
    done = cli("init", tmp_path / "a", "--data", photos, "--unlabelled", tmp_path / "more")
    assert done.returncode == 0, done.stderr
    settings = Config.load(tmp_path / "a")
    assert settings.dataset("photos").unlabelled == "../more"
    models = settings.study.pretrained
    assert [settings.recipe_of(name).distil for name in models] == [False, True] * 4
    assert [settings.network_of(name) for name in models[1::2]] == models[::2]
    for words, message in [
        (["--unlabelled", tmp_path / "more"], "Add --data"),
        (["--data", photos, "--unlabelled", tmp_path / "none"], "does not exist"),
        (["--data", photos, "--unlabelled", photos / "class_0"], "read as a class"),
    ]:
        done = cli("init", tmp_path / "b", *words)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "b").exists()


@pytest.mark.slow
def test_a_taught_study_through_dvc_plan_and_distribute(tmp_path, monkeypatch):
    layout = tiny_study(furnished(tmp_path / "study"), TAUGHT | {"runtimes": ["onnx"]})
    root = layout.root
    commit(root)
    monkeypatch.chdir(root)
    plan = make_plan(layout)
    assert 0 < plan.teacher_seconds < plan.seconds
    assert trained(repro(root)) == sorted(map(str, (PUPIL, PLAIN)))
    assert ran(repro(root)) == {"resolve", "summary"}
    choice = json.loads(run(root, "sh", "-c", "featherbench select --json 2>/dev/null").stdout)
    assert (choice["teacher"]["model"], choice["current"]) == ("tiny_nets:wide", True)

    set_params(root, {"variants.pupil.recipe.lr": 0.002})
    assert (len((plan := make_plan(layout)).runs), plan.teacher_seconds) == (1, 0)

    write_more(root / "more", 30)
    assert "teacher" in run(root, "featherbench", "select").stdout.partition("predate")[2]
    assert trained(run(root, "featherbench", "distribute").stdout) == [str(PUPIL)]
    assert trained(repro(root)) == []
    there = layout.checkpoint(PUPIL).read_bytes()
    train_run(layout, PUPIL)
    assert layout.checkpoint(PUPIL).read_bytes() == there

    (root / "teacher.safetensors").rename(tmp_path / "away")
    shutil.rmtree(layout.scratch)
    sizes = []
    for name in TAUGHT["study.scratch"]:
        run(root, "featherbench", "export", name, "--out", tmp_path / "bundle")
        assert "class_1" in run(root, "python", tmp_path / "bundle/run.py", "more/0001.png").stdout
        sizes.append((tmp_path / "bundle/model.onnx").stat().st_size)
    assert sizes[0] == sizes[1]


def test_the_teacher_follows_levels_and_corrected_reading(study, monkeypatch):
    def seen():
        teacher = teacher_of(study)
        return np.concatenate(
            [teacher.labelled.features, teacher.unlabelled.features]
        ), teacher.labelled.folder

    plain, _ = seen()
    for folder in ("images", "more"):
        deepen(study.root / folder)
    again(study, {"datasets.toy.white_level": 65535})
    assert not np.allclose(seen()[0], plain, atol=1e-3)
    again(study, {"datasets.toy.white_level": None})
    scaled, folder = seen()
    assert np.allclose(scaled, plain)

    monkeypatch.setattr(versions, "PREPARING", versions.PREPARING + 1)
    assert seen()[1] != folder
