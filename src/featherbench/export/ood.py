"""Fitting a bundle's out-of-distribution detector, on the features of the files that ship."""

import numpy as np
from numpy.typing import NDArray

from featherbench.export.trained import Trained
from featherbench.inference.ood import AXES, STORED_AS, Gaussian, MahalanobisDetector, pack
from featherbench.inference.records import Unfamiliar, Usual
from featherbench.inference.session import Floats, Session
from featherbench.runs.predictions import Indices
from featherbench.runs.thresholds import Sampling

FALSE_FLAGS_PERCENT = 5

_MOST_IMAGES = 5000
_ENOUGH_VALIDATION = 500
_FOLDS = 10
# Shrinks the shift between validation and training distances, as if so many images showed none.
_PRIOR_IMAGES = 10
_LEAST_SPREAD = 1e-5


def fit_unfamiliar(
    trained: Trained, session: Session, sampling: Sampling, before_refit: Session | None = None
) -> Unfamiliar:
    """Fit the detector on training and validation images. Test images only check the result."""
    if len(session.outputs(next(trained.batches(trained.rows["train"][:1])))) == 1:
        return Unfamiliar(reason="no feature map could be exported from inside its network")
    rows = {name: np.sort(trained.sample(name, _MOST_IMAGES)) for name in trained.rows}
    train, test = (trained.outputs(session, rows[s])[1:] for s in ("train", "test"))
    val = trained.outputs(before_refit or session, rows["val"])[1:]
    earlier = trained.outputs(before_refit, rows["train"])[1:] if before_refit else None
    units = sampling.units_of([trained.store.ids[row] for row in rows["train"]])
    fitted = fit_features(train, units, val, earlier)
    if fitted.limit is None:
        return fitted
    flags = MahalanobisDetector.of(map(dict, fitted.usual), fitted.limit).flags(test)
    return fitted.model_copy(update={"test_flagged": 100 * float(np.mean(flags))})


def fit_features(
    train: list[Floats], units: Indices, val: list[Floats], earlier: list[Floats] | None = None
) -> Unfamiliar:
    """Fit to ``train``, and set the limit on images that a fit has not seen.

    Those are the validation images. If they are too few to pin the rate down, each training image
    joins them, as measured by a fit without its fold. Images of one of the ``units`` share a fold.

    A refitted network has seen its validation images. ``val`` is then from the network before the
    refit, and ``earlier`` is that one's ``train``. Its distances are moved to this one's level.
    """
    folds = np.unique(units, return_inverse=True)[1] % _FOLDS
    if not all(np.isfinite(each).all() for each in train + val):
        return Unfamiliar(reason="its features are not finite")
    if not any(_directions(each).std(axis=0).max() > _LEAST_SPREAD for each in train):
        return Unfamiliar(reason="its features are the same for every training photo")
    gaussians = [_fit_gaussian(each) for each in train]
    if earlier:
        before = [_fit_gaussian(each) for each in earlier]
        moved = _log_distances(gaussians, train) - _log_distances(before, earlier)
        distances = _log_distances(before, val) + moved.mean(axis=0)
    else:
        distances = _log_distances(gaussians, val)
    if len(val[0]) < _ENOUGH_VALIDATION and folds.max() >= _FOLDS // 2:
        more = np.concatenate([_left_out(train, folds == fold) for fold in np.unique(folds)])
        # The network has seen these, so they give the spread, and validation gives the level.
        shift = (distances - more.mean(axis=0)).sum(axis=0) / (len(distances) + _PRIOR_IMAGES)
        distances = np.concatenate([distances, more + shift])
    # A new image is as likely to take any place among these, and this many lie past the limit.
    beyond = (len(distances) + 1) * FALSE_FLAGS_PERCENT // 100
    if not beyond:
        return Unfamiliar(
            reason=f"{len(distances)} held-out images are too few to set a limit, which takes "
            f"{100 // FALSE_FLAGS_PERCENT - 1}"
        )
    weights = 1 / np.maximum(distances.std(axis=0), 0.01)
    return Unfamiliar(
        false_flags=100 * beyond / (len(distances) + 1),
        images=len(distances),
        limit=np.sort(distances @ weights)[-beyond] + 1e-3,  # Rounding must not flag a tie.
        usual=[
            Usual(width=rows.shape[1], weight=weight, rows=pack(rows, STORED_AS))
            for rows, weight in zip(gaussians, weights, strict=True)
        ],
    )


def _left_out(train: list[Floats], own: NDArray[np.bool_]) -> NDArray[np.float64]:
    return _log_distances(
        [_fit_gaussian(each[~own]) for each in train], [each[own] for each in train]
    )


def _log_distances(gaussians: list[Floats], features: list[Floats]) -> NDArray[np.float64]:
    pairs = zip(map(Gaussian.of, gaussians), features, strict=True)
    return np.array([[each.log_distance(row) for row in rows] for each, rows in pairs]).T


def _directions(features: Floats) -> NDArray[np.float64]:
    lengths = np.linalg.norm(features.astype(np.float64), axis=1, keepdims=True)
    directions: NDArray[np.float64] = features / np.maximum(lengths, 1e-6)
    return directions


def _fit_gaussian(features: Floats) -> Floats:
    """Fit a Ledoit-Wolf covariance, level but for its main axes, as rows for ``Gaussian.of``."""
    from sklearn.covariance import ledoit_wolf_shrinkage

    directions = _directions(features)
    count, width = directions.shape
    _, lengths, axes = np.linalg.svd(directions - directions.mean(axis=0), full_matrices=False)
    variances = np.pad(lengths**2 / count, (0, width - len(lengths)))
    shrinkage = max(ledoit_wolf_shrinkage(directions), 0.01) if count > 2 else 1
    variances = (1 - shrinkage) * variances + shrinkage * variances.mean() + _LEAST_SPREAD**2
    kept = min(AXES, width - 1, len(axes))
    scales = np.sqrt(np.maximum(1 - variances[kept:].mean() / variances[:kept], 0))
    rows = np.vstack([directions.mean(axis=0), axes[:kept] * scales[:, None]])
    return rows.astype(STORED_AS).astype(np.float32)
