"""A model named ``hf-hub:ORG/NAME``. Its ``config.json`` picks one of timm's own architectures."""

import json
import re

from featherbench.core.errors import FeatherbenchError, some
from featherbench.models.catalogue import Architecture, Repository
from featherbench.models.failures import refusing
from featherbench.models.records import Normalization
from featherbench.models.sources import HUB_ID, fetch_from_hub

# timm.create_model takes these for itself, and would open the files and URLs that they name.
_LOADING = re.compile(r"pretrained.*|checkpoint_path|cache_dir|model_name")


def hub_architecture(hub_id: str) -> Architecture:
    import timm

    if not HUB_ID.fullmatch(hub_id):
        raise FeatherbenchError(f'"{hub_id}" is not a hub id. Write hf-hub:ORG/NAME.')
    path = fetch_from_hub(hub_id, ("config.json",), "Check the name and the connection.")
    advice = "Name a repository that timm saved, or build the model as module:function."
    with refusing(f"config.json of {hub_id} is not in timm's format", advice):
        config = json.loads(path.read_bytes())
        name, arguments = config["architecture"], dict(config.get("model_args") or {})
        stated = config.get("pretrained_cfg", config)
        normalization = Normalization(**{k: stated[k] for k in ("mean", "std") if k in stated})
        known = timm.is_model(name) and re.fullmatch(r"[\w.]+", name)
    if not known:
        raise FeatherbenchError(
            f'{hub_id} needs the architecture "{name}", which timm {timm.__version__} lacks, and '
            "code from the hub is never run. Upgrade timm, or build the model as module:function."
        )
    if loading := [key for key in arguments if _LOADING.fullmatch(key)]:
        raise FeatherbenchError(
            f"config.json of {hub_id} sets {some(loading)} in model_args, which would load other "
            f"files. {advice}"
        )
    arguments.pop("num_classes", None)
    repository = Repository(hub_id, arguments, normalization)
    return Architecture("timm", name.partition(".")[0], repository=repository)
