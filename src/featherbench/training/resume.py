"""The state that lets a run go on after its last finished epoch.

No random state is kept, since an epoch's randomness follows from the seed and its number.
"""

import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.files import atomic_file
from featherbench.runs.records import Epoch
from featherbench.training.slots import STATE_FILE


@dataclass(frozen=True)
class State:
    """``setting`` names the device and precision, which a run does not change midway."""

    setting: str
    trainer: dict[str, Any]
    best: dict[str, Tensor]
    history: list[Epoch]


def save_state(folder: Path, state: State) -> None:
    content = vars(state) | {"history": [epoch.model_dump() for epoch in state.history]}
    try:
        with atomic_file(folder / STATE_FILE) as partial, partial.open("wb") as file:
            torch.save(content, file)
            file.flush()
            # A pre-empted machine loses whatever is only in the page cache.
            os.fsync(file.fileno())
    except (OSError, RuntimeError) as error:  # torch reports some failed writes as RuntimeError.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise FeatherbenchError(
            f"the run's state could not be saved in {folder}: {cause}. Free some disk space, "
            "then run `dvc repro` to go on from the last finished epoch."
        ) from None


def load_state(folder: Path, setting: str) -> State | None:
    """The saved state, if there is one that is whole and was made in this setting."""
    path = folder / STATE_FILE
    if not path.exists():
        return None
    try:
        # torch writes checksums and never reads them.
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise ValueError(f"wrong checksum for {member}")
        content = torch.load(path, map_location="cpu", weights_only=True)
        state = State(**content | {"history": [Epoch(**epoch) for epoch in content["history"]]})
    except MemoryError:
        raise
    except Exception as error:  # Damaged bytes can raise nearly anything.
        note(f"warning: the saved state {path} is damaged ({error}); this run starts again.")
        return None
    if state.setting != setting:
        note(f"note: this run began on {state.setting}, so on {setting} it starts again.")
        return None
    return state
