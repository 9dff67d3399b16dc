"""The costs of every point, from the study's machine, its runtimes and its targets."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from featherbench.analysis.results import Column, Cost, Point
from featherbench.core.layout import Layout
from featherbench.core.resources import COUNTS, EAGER, LESSER, p95_column, resource
from featherbench.inference.records import RuntimeResults
from featherbench.profiling.records import Profile


@dataclass(frozen=True)
class Costs:
    """The measured costs of a study's models.

    ``rows`` holds each measurement once. ``of`` also knows p95s and what runtimes share.
    """

    rows: list[Cost]

    @cached_property
    def _index(self) -> dict[tuple[str, str, str], Cost]:
        index = {(row.model, row.runtime, row.resource): row for row in self.rows}
        for row in self.rows:
            if resource(row.resource).kind == "latency":
                name = p95_column(row.resource)
                tail: dict[str, object] = {
                    "resource": name,
                    "value": row.p95,
                    "p95": None,
                    "rounds": [],
                }
                index.setdefault((row.model, row.runtime, name), row.model_copy(update=tail))
        return index

    @cached_property
    def names(self) -> set[str]:
        """Every resource that the study has a column for, measured or not."""
        return {name for _, _, name in self._index}

    @cached_property
    def columns(self) -> list[Column]:
        columns = []
        for name in dict.fromkeys(row.resource for row in self.rows):
            rows, about = [row for row in self.rows if row.resource == name], resource(name)
            measured = any(row.value is not None for row in rows)
            columns.append(
                Column(
                    name=name,
                    label=about.label,
                    unit=about.unit,
                    kind=about.kind,
                    target=about.target,
                    main=name.rpartition(".")[2] not in LESSER,
                    reason=None if measured else rows[-1].reason or "not measured",
                )
            )
        return columns

    def of(self, point: Point, name: str) -> Cost:
        """Return the cost, with no value where it was not measured."""
        found = self._index.get((point.model, point.runtime, name))
        if not found and name in COUNTS:
            found = self._index.get((point.model, EAGER, name))
        return found or Cost(model=point.model, runtime=point.runtime, resource=name, value=None)

    def headline(self, point: Point, limits: Mapping[str, float]) -> dict[str, float]:
        """Return every limited cost, and a speed and a size where no limit gives one."""
        names = list(limits)
        timed = [column.name for column in self.columns if column.main and column.kind == "latency"]
        for usual in (timed, ["file_mib", "fp32_mib"]):
            if set(usual).isdisjoint(limits):
                names += [name for name in usual if self.of(point, name).value][:1]
        return {name: self.of(point, name).value or 0 for name in names}

    def runtimes_with(self, name: str) -> list[str]:
        """Return the runtimes in which some model has a value of this resource."""
        rows = (row for key, row in self._index.items() if key[2] == name)
        return list(dict.fromkeys(row.runtime for row in rows if row.value is not None))

    def needs_eager(self, name: str, runtimes: list[str]) -> bool:
        """Say whether ranking these runtimes alone would lose this resource, or a target's rows."""
        measured = self.runtimes_with(name)
        if EAGER in runtimes or EAGER not in measured or name in COUNTS:
            return False
        return bool(resource(name).target) or set(measured).isdisjoint(runtimes)

    def own(self, runtime: str) -> set[str]:
        """Return the resources that were profiled in this runtime itself."""
        return {row.resource for row in self.rows if row.runtime == runtime}

    def by_model(self, name: str, runtime: str = EAGER) -> dict[str, float]:
        """Return the measured values of one resource in one runtime."""
        return {
            row.model: row.value
            for row in self.rows
            if (row.resource, row.runtime) == (name, runtime) and row.value is not None
        }


def gather(
    models: list[str],
    profile: Profile,
    exported: Iterable[RuntimeResults],
    targets: Mapping[str, Profile],
) -> Costs:
    """Join the profiles, leaving out models that the study does not hold."""
    own = [profile, *(results.profile for results in exported if results.profile)]
    rows = [row for each in own for row in _rows(each, "")]
    rows += [row for name, each in targets.items() for row in _rows(each, f"{name}.")]
    return Costs([row for row in rows if row.model in models])


def load_targets(layout: Layout) -> dict[str, Profile]:
    """Load each target's profile.

    The resolve stage keeps this folder equal to ``targets`` in ``params.yaml``.
    """
    paths = sorted((layout.inputs / "targets").glob("*.json"))
    return {path.stem: Profile.load(path) for path in paths}


def _rows(profile: Profile, prefix: str) -> Iterator[Cost]:
    for row in profile.measurements:
        yield Cost(
            **row.model_dump(include={"model", "value", "p95", "rounds", "spread", "noisy"}),
            runtime=row.scored_in,
            resource=prefix + row.resource,
            reason=row.reason,
        )
