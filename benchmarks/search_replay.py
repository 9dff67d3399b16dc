"""The search's own race, on recorded learning curves.

    python benchmarks/search_replay.py TABLE [--json]

The table has a row for each epoch: dataset, run, epoch, score (in percent) and seconds. A run is
worth its best score. Regret is the worth of the best run minus that of the pick, given a share of
the seconds that all runs take. An epoch that the budget cannot pay for is never seen.
"""

import argparse
import json
import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import numpy as np

from featherbench.core.errors import FeatherbenchError, exit_on_error
from featherbench.search.race import TrialCurve, next_curve, standings
from featherbench.tables.read import read_table

PERCENTAGES = (10, 20, 30)
SHUFFLES = 20


class Replay:
    """Hands out recorded epochs while the budget lasts. A strategy reads only ``lanes``."""

    def __init__(self, recorded: list[TrialCurve], seconds: float) -> None:
        self._recorded, self.left = recorded, seconds
        self.lanes = [TrialCurve(run.epochs) for run in recorded]

    def train(self, at: int) -> bool:
        lane, run = self.lanes[at], self._recorded[at]
        if (done := len(lane.scores)) == lane.epochs:
            return False
        self.left -= run.seconds[done]
        if self.left >= 0:
            lane.scores.append(run.scores[done])
            lane.seconds.append(run.seconds[done])
        return self.left >= 0

    def best_first(self, among: list[int]) -> list[int]:
        return sorted(among, key=lambda at: -max(self.lanes[at].scores, default=-math.inf))


def race(replay: Replay) -> int:
    while (at := next_curve(replay.lanes, replay.left)) is not None and replay.train(at):
        pass
    return next(iter(standings(replay.lanes)), 0)


def halving(replay: Replay) -> int:
    """One epoch for all, then twice as many for the better half, and so on."""
    alive, epochs = list(range(len(replay.lanes))), 1
    while len(alive) > 1 and replay.left >= 0:
        for at in alive:
            while len(replay.lanes[at].scores) < epochs and replay.train(at):
                pass
        alive, epochs = replay.best_first(alive)[: (len(alive) + 1) // 2], 2 * epochs
    return alive[0]


def in_order(replay: Replay) -> int:
    everyone = list(range(len(replay.lanes)))
    for at in everyone:
        while replay.train(at):
            pass
    return replay.best_first(everyone)[0]


def read_curves(path: Path) -> dict[str, list[TrialCurve]]:
    table = read_table(path, ["dataset", "run", "epoch", "score", "seconds"])
    numbers = np.stack([table.numbers(name) for name in ("epoch", "score", "seconds")], axis=1)
    if not len(numbers) or np.isnan(numbers).any():
        raise FeatherbenchError(f"{path} needs an epoch, a score and seconds in every row.")
    runs: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for dataset, run, row in zip(
        table.column("dataset"), table.column("run"), numbers, strict=True
    ):
        runs[dataset][run].append(row.tolist())
    return {
        dataset: [
            TrialCurve(len(rows), [row[1] for row in rows], [row[2] for row in rows])
            for rows in map(sorted, own.values())
        ]
        for dataset, own in runs.items()
    }


def regret(strategy: Callable[[Replay], int], runs: list[TrialCurve], percentage: int) -> float:
    seconds = percentage / 100 * sum(sum(run.seconds) for run in runs)
    best, lost = max(max(run.scores) for run in runs), []
    for seed in range(SHUFFLES):
        shuffled = [runs[at] for at in np.random.default_rng(seed).permutation(len(runs))]
        lost.append(best - max(shuffled[strategy(Replay(shuffled, seconds))].scores))
    return fmean(lost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with exit_on_error():
        datasets = read_curves(options.table).values()
    results = {
        name: {str(p): fmean(regret(strategy, runs, p) for runs in datasets) for p in PERCENTAGES}
        for name, strategy in {"regret": race, "halving": halving, "in_order": in_order}.items()
    }
    if options.json:
        print(json.dumps(results, indent=2))
        return
    for name, lost in results.items():
        print(f"{name}: " + ", ".join(f"{points:.2f} at {p}%" for p, points in lost.items()))
    print("Targets for the regret: at most 3.0, 0.8 and 0.3 points.")


if __name__ == "__main__":
    main()
