import pytest

from featherbench.core.errors import FeatherbenchError
from featherbench.profiling.records import Machine, Measurement, Profile, wide
from featherbench.profiling.targets import load_target


def save_profile(path, values):
    rows = [
        Measurement(model="resnet18", classes=200, machine="Pi", resource=name, value=value)
        for name, value in values.items()
    ]
    Profile(image_size=224, machine=Machine(name="Pi"), measurements=rows).save(path)
    return path


def latencies(tmp_path, text, models=()):
    (tmp_path / "phone.csv").write_text(text, encoding="utf-8")
    profile = load_target("phone", tmp_path / "phone.csv", 224, models)
    return {model: costs["latency_ms"] for model, costs in wide(profile).items()}


@pytest.mark.parametrize("file_name", ["pi.json", "pi.profile"])
def test_a_profile_brings_its_machine_and_only_the_costs_that_depend_on_it(tmp_path, file_name):
    path = save_profile(tmp_path / file_name, {"params": 5, "cpu_1t_ms": 80.5, "gpu_ms": None})
    target = load_target("pi", path, 224)
    assert target.machine.name == "Pi"
    assert {r.resource: r.value for r in target.measurements} == {"cpu_1t_ms": 80.5, "gpu_ms": None}


def test_a_profile_for_another_image_size_is_refused_with_the_remedy(tmp_path):
    path = save_profile(tmp_path / "pi.json", {"cpu_1t_ms": 80.5})
    with pytest.raises(FeatherbenchError, match=r"targets\.pi: .*224 px.*resnet18 --image-size 32"):
        load_target("pi", path, 32, ["resnet18"])


def test_a_missing_damaged_or_untimed_file_is_refused(tmp_path):
    path = tmp_path / "pi.json"
    with pytest.raises(FeatherbenchError, match="there is no file"):
        load_target("pi", path, 224)
    with pytest.raises(FeatherbenchError, match="holds no latency"):
        load_target("pi", save_profile(path, {"params": 5}), 224)
    path.write_text(path.read_text()[:50])
    with pytest.raises(FeatherbenchError, match="damaged"):
        load_target("pi", path, 224)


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
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(FeatherbenchError, match=f"targets.phone: .*{cause}"):
        latencies(tmp_path, text)


def test_a_model_that_the_target_lacks_gets_a_note(tmp_path, capsys):
    latencies(tmp_path, "model,latency_ms\nresnet_18,1\nsqueezenet,2\n", ["resnet18", "squeezenet"])
    (line,) = capsys.readouterr().err.splitlines()
    assert 'no "resnet18"' in line
    assert 'It has "resnet_18"' in line
