"""One figure for the variants of a network at one input size, which do the same arithmetic."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import median
from typing import Any

from featherbench.core.resources import resource
from featherbench.profiling.records import Measurement
from featherbench.profiling.timing import latency_fields


def pooled(measured: Iterable[Measurement], network_of: Callable[[str], str]) -> list[Measurement]:
    """One profile's rows, with such variants' latencies and memory taken as repeats.

    Another tool's figures, which state no classes, stay as they were given.
    """
    rows = list(measured)
    alike: dict[object, list[int]] = defaultdict(list)
    for at, row in enumerate(rows):
        if row.value is not None and row.classes and resource(row.resource).kind != "static":
            network = network_of(row.model), row.image_size, row.classes
            alike[network, row.runtime, row.resource].append(at)
    for places in (places for places in alike.values() if len(places) > 1):
        shared = _shared([rows[at] for at in places])
        for at in places:
            rows[at] = rows[at].model_copy(update=shared)
    return rows


def _shared(repeats: list[Measurement]) -> dict[str, Any]:
    value = median(row.value or 0 for row in repeats)
    if not (rounds := [each for row in repeats for each in row.rounds]):
        return {"value": value}
    fields = latency_fields(value, median(row.p95 or value for row in repeats), rounds)
    return fields | {"noisy": fields["noisy"] or any(row.noisy for row in repeats)}
