"""How much the catalogue rules out, how quickly, and whether what it narrowly rules out would fit.

    python benchmarks/search_catalogue.py [--ms 3] [--runtimes onnx onnx_int8] [--json]

The narrowest case of each architecture is taken, and the 30 narrowest of those that can be built
are exported and timed, on one thread.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from featherbench.core.config import Config
from featherbench.core.layout import Layout
from featherbench.models.checkpoints import FEWEST_CLASSES, published
from featherbench.pipeline.editing import round_trip_yaml
from featherbench.pipeline.project import preset_text
from featherbench.search.budget import Budget
from featherbench.search.run import rule_out
from featherbench.search.space import read_space
from featherbench.search.timing import Timer

NARROWEST = 30


def measure(limit_ms: float, runtimes: list[str], layout: Layout) -> dict[str, object]:
    params = Config.parse({**round_trip_yaml().load(preset_text("custom")), "image_size": 224})
    started = time.perf_counter()
    budget = Budget.of({"cpu_1t_ms": limit_ms}, runtimes)
    shortlist = rule_out(read_space(params, layout)[0], budget)
    seconds = time.perf_counter() - started

    loads = {
        (entry, shape): min(budget.load(budget.least(entry.counts, shape, r)) for r in runtimes)
        for entry, shape in shortlist.ruled_out
    }
    timer, timed = Timer(layout, budget, FEWEST_CLASSES), {}
    for entry, shape in sorted(loads, key=loads.get):
        if entry.architecture not in timed and (tried := timer.judge(entry, shape)).timings:
            timed[entry.architecture] = tried
        if len(timed) == NARROWEST:
            break
    return {
        "checkpoints": len(published()),
        "seconds": seconds,
        "pairs": len(loads) + len(shortlist.pairs),
        "ruled_out": len(loads),
        "narrowest_ms": {each.name: each.costs["cpu_1t_ms"] for each in timed.values()},
        "would_have_fit": sum(bool(each.fits) for each in timed.values()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ms", type=float, default=3)
    parser.add_argument("--runtimes", nargs="+", default=["onnx", "onnx_int8"])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        found = measure(options.ms, options.runtimes, Layout(Path(root)))
    text = (
        "{checkpoints} checkpoints. In {seconds:.1f} s, {ruled_out} of {pairs} pairs were ruled "
        "out. Of the narrowest, {would_have_fit} would have fit.\n"
        "Targets: under 5 s, most pairs, and at most 1."
    )
    print(json.dumps(found, indent=2) if options.json else text.format(**found))


if __name__ == "__main__":
    main()
