"""A study, for notebooks and scripts. ``featherbench select`` and ``export`` call these methods."""

import os
import warnings
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.resources import Limits

if TYPE_CHECKING:
    import pandas

# The layers are imported by the methods, so that a mistake is reported without waiting for them.


class Study:
    """The study in a folder. Each call reads its files as they are then, and none trains.

    A call works with the study as the current folder, where a user's own models are looked up, so
    do not make calls from several threads at once.
    """

    def __init__(self, path: str | os.PathLike[str] = ".") -> None:
        self._layout = Layout.find(Path(path).expanduser().resolve())

    def __repr__(self) -> str:
        return f"Study({str(self._layout.root)!r})"

    def results(self) -> "pandas.DataFrame":
        """Return a row for each run in each runtime, with its scores in percent and its costs.

        What was not measured is NaN. Results that are not current raise a warning, and
        ``frame.attrs["current"]`` says which they are.
        """
        from featherbench.analysis.frame import results_frame
        from featherbench.pipeline.freshness import reasons_to_rerun

        with chdir(self._layout.root):
            frame, outdated = results_frame(self._layout), reasons_to_rerun(self._layout)
        for reason in outdated:
            warnings.warn(reason, stacklevel=2)
        frame.attrs["current"] = not outdated
        return frame

    def select(
        self,
        max: Mapping[str, float] | None = None,
        *,
        dataset: str | None = None,
        schedule: str | None = None,
        margin: float = 2.0,
        recall: Mapping[str, float] | None = None,
        precision: Mapping[str, float] | None = None,
    ) -> dict[str, Any]:
        """Choose within limits such as ``{"cpu_1t_ms": 10}``. Return ``select --json``'s keys.

        A cheaper model is recommended if it is shown to be within ``margin`` points of the choice.
        ``recall`` and ``precision``, as in ``{"glass": 95}``, add to ``require`` in params.yaml.
        """
        from featherbench.analysis.output import as_json
        from featherbench.analysis.select import select
        from featherbench.core.config import Config
        from featherbench.core.requirements import RequireConfig
        from featherbench.pipeline.freshness import reasons_to_rerun

        layout, asked = self._layout, RequireConfig.asked(recall, precision)
        with chdir(layout.root):
            config = Config.load(layout.root)
            selection = select(
                layout, max or {}, dataset, schedule, config=config, margin=margin, asked=asked
            )
            return as_json(selection, config, reasons_to_rerun(layout))

    def export(
        self,
        model: str | None = None,
        out: str | os.PathLike[str] | None = None,
        *,
        dataset: str | None = None,
        schedule: str | None = None,
        seed: int | None = None,
        int8: bool = False,
        runtime: str | None = None,
        max: Mapping[str, float] | None = None,
        recall: Mapping[str, float] | None = None,
        precision: Mapping[str, float] | None = None,
    ) -> dict[str, Any]:
        """Write a trained model as a bundle at ``out``. Return what ``export --json`` prints.

        With no ``model``, it is the choice of ``select`` under the limits in ``max``.
        ``recall`` and ``precision`` are as for ``select``, and the bundle keeps to them.
        """
        from featherbench.core.requirements import RequireConfig
        from featherbench.export.destination import check_replaceable
        from featherbench.pipeline.ship import ExportRequest, ship

        if out is None:
            raise FeatherbenchError('export needs a folder to write, as in out="bundle".')
        out = Path(out).expanduser()
        check_replaceable(out, "bundle")
        limits, asked = Limits.of(max or {}), RequireConfig.asked(recall, precision)
        request = ExportRequest(model, dataset, schedule, seed, runtime, int8, limits, asked)
        folder = out.absolute()
        with chdir(self._layout.root):
            return {"bundle": str(out), **ship(self._layout, request, folder)}
