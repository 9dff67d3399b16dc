"""The public surface. A name goes only with an entry in CHANGELOG.md."""

import dataclasses
import inspect

import typer
from ruamel.yaml import YAML

import featherbench
from featherbench.cli.app import app
from featherbench.core.config import Config
from featherbench.pipeline.project import preset_text

FLAGS = {
    "label": "--out --next --bundle --predictions --labels --column --port --no-browser",
    "auto": "--out --max --time --unlabelled --labels --column --recall --precision --json",
    "search": "--max --time --dataset --why --json",
    "init": "--data --preset --unlabelled --labels --column",
    "preset": "",
    "inspect": "--teacher --labels --column --json",
    "plan": "--json",
    "distribute": "--address",
    "upgrade": "",
    "stage": "",
    "kit": "--out",
    "select": "--max --dataset --schedule --margin --recall --precision --json",
    "export": "--out --max --recall --precision --runtime --dataset --schedule --seed "
    "--int8 --json",
    "predict": "--csv --json",
    "evaluate": "--against --recall --precision --labels --column --csv --json",
    "demo": "--out --port --no-browser",
    "profile": "--image-size --num-classes --threads --static --out --json",
    "compare": "--json",
    "pareto": "--score --cost --json",
}
PARAMS = {
    "study": "datasets seeds pretrained scratch scratch_long",
    "split": "val_fraction test_fraction seed folds official",
    "require": "recall precision accuracy_when_sure confidence",
    "teacher": "model image_size most_unlabelled",
    "recipe": "lr min_lr weight_decay betas eps clip_norm label_smoothing class_weights batch_size "
    "eval_batch_size refresh_batch_norm normalization augment warmup "
    "fine_tune frozen squeezenet_bias distil oversample live_batch_norm probe_only "
    "steps refit_steps",
    "recipe.augment": "crop_scale crop_ratio flip vertical_flip quarter_turn brightness "
    "contrast saturation hue",
    "schedules": "pretrained scratch scratch_long",
    "schedules.scratch": "epochs patience min_steps",
    "datasets.fashion_sample": "path labels columns skip_unreadable "
    "unlabelled black_level white_level",
    "compute": "device precision",
    "profile": "num_classes threads warmup rounds passes gpu_warmup gpu_passes",
    "analysis": "pairs all_pairs replicates joint choose_on published",
    "search": "models exclude candidates sizes schedule non_commercial download_mib train_images "
    "finalists cuts",
    "": "model schedule reference image_size score study weights datasets split recipe schedules "
    "compute profile runtimes targets analysis budgets image_fit variants search teacher require",
}


def test_the_python_names():
    assert featherbench.__all__ == [
        "Comparison",
        "FeatherbenchError",
        "Study",
        "compare",
        "load",
        "read_image",
    ]
    methods = {n: m for n, m in vars(featherbench.Study).items() if not n.startswith("_")}
    assert {name: " ".join(inspect.signature(m).parameters) for name, m in methods.items()} == {
        "results": "self",
        "select": "self max dataset schedule margin recall precision",
        "export": "self model out dataset schedule seed int8 runtime max recall precision",
    }
    arguments = inspect.signature(featherbench.compare).parameters
    assert list(arguments) == ["a", "b", "replicates", "seed", "groups"]
    assert list(inspect.signature(featherbench.read_image).parameters) == ["path"]
    assert list(inspect.signature(featherbench.load).parameters) == ["bundle"]
    fields = " ".join(field.name for field in dataclasses.fields(featherbench.Comparison))
    assert fields == "n diff ci_low ci_high p only_a only_b method notes"
    assert issubclass(featherbench.FeatherbenchError, ValueError)


def test_the_commands_and_their_flags():
    found = {
        name: " ".join(flag for p in command.params for flag in p.opts if flag.startswith("--"))
        for name, command in typer.main.get_command(app).commands.items()
    }
    assert found == FLAGS


def test_the_keys_of_params():
    settings = Config.parse(YAML(typ="safe").load(preset_text("quick"))).model_dump()
    for dotted, keys in PARAMS.items():
        section = settings
        for part in filter(None, dotted.split(".")):
            section = section[part]
        assert set(section) == set(keys.split())
