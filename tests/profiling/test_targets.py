import pytest

from featherbench.core.errors import FeatherbenchError
from featherbench.core.shape import InputShape
from featherbench.profiling.records import Machine, Measurement, Profile, wide
from featherbench.profiling.request import Subject
from featherbench.profiling.targets import load_target


def at(size, *models):
    return {model: Subject(model, InputShape.of(size)) for model in models}


def save_profile(path, values):
    rows = [
        Measurement(model="resnet18", classes=200, machine="Pi", resource=name, value=value)
        for name, value in values.items()
    ]
    Profile(image_size=224, machine=Machine(name="Pi"), measurements=rows).save(path)
    return path


def latencies(tmp_path, text, models=()):
    (tmp_path / "phone.csv").write_text(text, encoding="utf-8")
    profile = load_target("phone", tmp_path / "phone.csv", 224, at(224, *models))
    return {model: costs["latency_ms"] for model, costs in wide(profile).items()}


@pytest.mark.parametrize("file_name", ["pi.json", "pi.profile"])
def test_a_profile_brings_its_machine_and_only_the_costs_that_depend_on_it(tmp_path, file_name):
    path = save_profile(tmp_path / file_name, {"params": 5, "cpu_1t_ms": 80.5, "gpu_ms": None})
    target = load_target("pi", path, 224, {})
    assert target.machine.name == "Pi"
    assert {r.resource: r.value for r in target.measurements} == {"cpu_1t_ms": 80.5, "gpu_ms": None}


def test_a_profile_for_another_image_size_is_refused_with_the_remedy(tmp_path):
    path = save_profile(tmp_path / "pi.json", {"cpu_1t_ms": 80.5})
    with pytest.raises(FeatherbenchError, match=r"targets\.pi: .*224 px.*resnet18 --image-size 32"):
        load_target("pi", path, 32, at(32, "resnet18"))


def test_a_missing_damaged_or_untimed_file_is_refused(tmp_path):
    path = tmp_path / "pi.json"
    with pytest.raises(FeatherbenchError, match="there is no file"):
        load_target("pi", path, 224, {})
    with pytest.raises(FeatherbenchError, match="holds no latency"):
        load_target("pi", save_profile(path, {"params": 5}), 224, {})
    path.write_text(path.read_text()[:50])
    with pytest.raises(FeatherbenchError, match="damaged"):
        load_target("pi", path, 224, {})


@pytest.mark.parametrize(
    "text",
    [
        "model,latency_ms\nresnet18,12.5\nsqueezenet,\n",
        "\ufeffOn the phone\n\nModel;Latency_MS;Image_Size\nResNet18;12,5;224\nsqueezenet;n/a;\n",
    ],
)
def test_a_table_gives_latencies_and_a_blank_is_not_measured(tmp_path, text):
    found = latencies(tmp_path, text, ["resnet18", "squeezenet"])
    assert found == {"resnet18": 12.5, "squeezenet": None}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model,latency_ms\na,1\na,2\n", '"a" more than once'),
        ("model,latency_ms\na,1\nb,0\n", "line 3: .*above zero"),
        ("model,latency_ms\n,1\n", "line 2: no model"),
        ("model,latency_ms\na,fast\n", "not a number"),
        ("model,seconds\na,1\n", 'no column "latency_ms"'),
        ("model,latency_ms,image_size\na,1,96\n", "measured at 96 px"),
        ("model,latency_ms,image_size\na,1,224x96\n", "measured at 224x96 px"),
        ("model,latency_ms,image_size\na,1,3x224x224\n", "line 2: .*not a size"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(FeatherbenchError, match=f"targets.phone: .*{cause}"):
        latencies(tmp_path, text, ["a"])


def test_a_model_that_the_target_lacks_gets_a_note(tmp_path, capsys):
    latencies(tmp_path, "model,latency_ms\nresnet_18,1\nsqueezenet,2\n", ["resnet18", "squeezenet"])
    (line,) = capsys.readouterr().err.splitlines()
    assert 'no "resnet18"' in line
    assert 'It has "resnet_18"' in line


def test_each_variant_takes_the_row_of_its_own_name_or_of_its_model_at_its_size(tmp_path):
    rows = "resnet18,9,224\nResNet18,2,64\nresnet18,5,128\nwide,3,48 X 64\n"
    (tmp_path / "pi.csv").write_text("model,latency_ms,image_size\n" + rows)
    sizes = {"resnet18": 224, "r64": 64, "wide": (48, 64), "r96": 96}
    models = {name: Subject("resnet18", InputShape.of(size)) for name, size in sizes.items()}
    found = load_target("pi", tmp_path / "pi.csv", 224, models).measurements
    assert [(row.model, row.image_size, row.value) for row in found] == [
        ("resnet18", 224, 9),
        ("r64", 64, 2),
        ("wide", (48, 64), 3),
    ]


def test_a_row_of_no_stated_size_is_not_lent_to_a_variant(tmp_path):
    (tmp_path / "pi.csv").write_text("model,latency_ms\nresnet18,9\n")
    models = at(224, "resnet18") | {"r64": Subject("resnet18", InputShape.of(64))}
    assert list(wide(load_target("pi", tmp_path / "pi.csv", 224, models))) == ["resnet18"]


def test_a_tables_runtime_column_gives_each_runtime_its_own_latency(tmp_path, capsys):
    rows = "a,ONNX,3\na,onnx int8,2\nA,OpenVINO FP32,1\na,coreml,7\nb,,9\n"
    (tmp_path / "pi.csv").write_text("model,Runtime,latency_ms\n" + rows)
    found = load_target("pi", tmp_path / "pi.csv", 224, at(224, "a", "b")).measurements
    assert {(row.model, row.scored_in): row.value for row in found} == {
        ("a", "onnx"): 3,
        ("a", "onnx_int8"): 2,
        ("a", "openvino"): 1,
        ("a", "torch"): 7,
        ("b", "torch"): 9,
    }
    assert '"coreml" go with the scores in PyTorch' in capsys.readouterr().err


@pytest.mark.parametrize("runtimes", [("onnx", "ONNX"), ("torch", "coreml"), ("coreml", "mnn")])
def test_two_rows_for_one_point_are_refused(tmp_path, runtimes):
    text = "model,runtime,latency_ms\n" + "".join(f"a,{name},1\n" for name in runtimes)
    with pytest.raises(FeatherbenchError, match="more than once"):
        latencies(tmp_path, text, ["a"])
