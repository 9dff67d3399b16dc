"""Scoring the checkpoints of the first release again, whose runs kept only a top confidence."""

from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from featherbench.core.config import Augment
from featherbench.core.errors import FeatherbenchError, refusing
from featherbench.core.terminal import progress
from featherbench.data.store import Store
from featherbench.pipeline.upgrade.outputs import link
from featherbench.runs.predictions import Predictions, probabilities_file
from featherbench.runs.records import HeldOut, Run, load_predictions, load_run, predictions_file

# Another device rounds otherwise. A confidence further off than this is another model's.
_MOST_DIFFERENT = 0.05
_AS_RECORDED = 5e-6
_BATCH = 64


def lacks_probabilities(run_folder: Path) -> bool:
    return not probabilities_file(predictions_file(run_folder, "test")).exists()


def add_probabilities(run_folder: Path, checkpoint: Path, store: Store, folder: Path) -> None:
    """Fill ``folder`` with a run's files as they are, and with every class's probability."""
    run = load_run(run_folder)
    for file in run_folder.iterdir():
        link(file, folder / file.name)
    row_of = {name: row for row, name in enumerate(store.ids)}
    for split in get_args(HeldOut):
        recorded = load_predictions(run_folder, split, run.classes)
        if not row_of.keys() >= set(recorded.ids):
            raise FeatherbenchError("its dataset has changed since it was trained.")
        with refusing("its model fails", "Check that it builds and runs here."):
            found = _score(run, checkpoint, store, [row_of[name] for name in recorded.ids])
        np.save(probabilities_file(predictions_file(folder, split)), _aligned(found, recorded))


def _score(run: Run, checkpoint: Path, store: Store, rows: list[int]) -> NDArray[np.float32]:
    import torch

    from featherbench.models.build import load_trained
    from featherbench.models.devices import choose_device, without_tf32
    from featherbench.training.transforms import Transform

    device = choose_device("auto")
    model = load_trained(run.network, len(run.classes), run.shape, checkpoint).to(device)
    transform, parts = Transform(run.shape, run.normalization, Augment(), device), []
    with torch.no_grad(), without_tf32(), progress(f"Scoring {run.key}", len(rows)) as advance:
        for start in range(0, len(rows), _BATCH):
            images = torch.from_numpy(np.array(store.images[rows[start : start + _BATCH]]))
            inputs = transform.evaluate(images.to(device)).contiguous()
            parts.append(model(inputs).softmax(dim=1).cpu().numpy())
            advance(len(images))
    return np.concatenate(parts)


def _aligned(probabilities: NDArray[np.float32], recorded: Predictions) -> NDArray[np.float32]:
    """Remove the differences of rounding, so that no recorded answer or score has to change."""
    confidence = probabilities[np.arange(len(probabilities)), recorded.predicted]
    gaps = np.abs(confidence - recorded.confidence)
    if not (gaps <= _MOST_DIFFERENT).all():
        raise FeatherbenchError("its checkpoint no longer gives the answers that it recorded.")
    for row in np.flatnonzero(gaps > _AS_RECORDED):
        own, predicted = probabilities[row], recorded.predicted[row]
        own[predicted] = 0
        own *= (1 - recorded.confidence[row]) / max(float(own.sum()), 1e-30)
        own[predicted] = recorded.confidence[row]
    return probabilities
