"""How long work will take on this machine: first guesses, corrected by what is measured.

``plan``, the search and ``auto`` all estimate with this.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from statistics import median

from featherbench.core.config import Recipe
from featherbench.core.resources import EAGER, INT8
from featherbench.core.study import Schedule
from featherbench.core.system import usable_cores

# A pass of PyTorch over one image, in passes of the exported file, and a GPU in CPU cores.
_TORCH_PASS, _GPU_CORES = 3.3, 60
# A student's step against its twin's, which has no features to match.
_DISTILLATION = 1.3
# What does not grow with the images, in imports of torch. That follows the machine's speed.
_A_STAGE, _A_RUN, _A_FILE, _AN_INT8_FILE = 0.05, 0.3, 0.4, 1.0
_ANALYSIS_AND_REPORT, _A_LEADERBOARD, _A_BUNDLE, _A_TEACHER = 2.5, 0.5, 2.0, 2.0
# Scoring an image in a file and in PyTorch, and making an int8 file, in images that are trained on.
_SCORING, _QUANTIZING = 0.8, 600


@dataclass
class CostModel:
    """An estimator of how long work takes.

    Every answer is in seconds. ``image_seconds`` is what training on one image takes a model.
    """

    import_seconds: float
    _ratios: list[float] = field(default_factory=list)

    def correct(self, estimated: float, measured: float) -> None:
        """Scale later estimates of training by how an earlier one came out."""
        if estimated > 0:
            self._ratios.append(self._ratio * measured / estimated)

    def image_seconds(
        self, pass_ms: float, recipe: Recipe, schedule: Schedule, on_cpu: bool
    ) -> float:
        """Guess from the milliseconds that the exported file takes on one thread."""
        passes = 3 - 2 * recipe.frozen if schedule == "pretrained" else 3
        cores = usable_cores() if on_cpu else _GPU_CORES
        return self._ratio * _TORCH_PASS * passes * pass_ms / 1e3 / cores

    def run_seconds(self, image_seconds: float, images: float, distils: bool = False) -> float:
        """Estimate a run that has ``images`` left to be shown, over all its epochs."""
        training = image_seconds * images * (_DISTILLATION if distils else 1)
        return _A_RUN * self.import_seconds + training

    def export_seconds(
        self, image_seconds: float, held_out: int, runtimes: Collection[str]
    ) -> float:
        """Estimate the export and scoring of one run in its runtimes."""
        files = [runtime for runtime in runtimes if runtime != EAGER]
        int8 = sum(runtime.endswith(INT8) for runtime in files)
        fixed = _A_RUN + _A_FILE * len(files) + _AN_INT8_FILE * int8
        images = _SCORING * held_out * len(files) + _QUANTIZING * int8
        return fixed * self.import_seconds + images * image_seconds

    def report_seconds(self, leaderboards: int, stages: int) -> float:
        """Estimate the analysis, the report, and DVC's own work for so many stages."""
        imports = _ANALYSIS_AND_REPORT + _A_LEADERBOARD * leaderboards + _A_STAGE * stages
        return imports * self.import_seconds

    @property
    def bundle_seconds(self) -> float:
        return _A_BUNDLE * self.import_seconds

    @property
    def teacher_start_seconds(self) -> float:
        return _A_TEACHER * self.import_seconds

    @property
    def _ratio(self) -> float:
        return median(self._ratios or [1])
