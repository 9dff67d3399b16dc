"""How often ``featherbench.compare`` names a winner, for equal models and for a true gap."""

import argparse
import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from featherbench import compare

ACCURACY = 80
MOST_FALSE_WINNERS = 0.065
LEAST_POWER = 0.90
# Shares of the variance of an answer's latent margin. Models find the same examples hard, each
# has strengths that all its seeds share, and the rest is drawn anew in every run.
SHARED, OWN, RUN = 0.6, 0.1, 0.3


@dataclass(frozen=True)
class Setting:
    """``deviation``, between the true accuracies of seeds, and ``gap`` are in points."""

    seeds: tuple[int, int]
    deviation: float
    examples: int
    gap: float = 0
    group_sizes: tuple[int, ...] = ()

    def __str__(self) -> str:
        sizes = self.group_sizes
        groups = f", {len(sizes)} groups of {min(sizes)} to {max(sizes)}" if sizes else ""
        return (
            f"{self.seeds[0]} and {self.seeds[1]} seeds, deviation {self.deviation}, "
            f"{self.examples:,} examples{groups}"
        )


def grouped(seeds: int, deviation: float, sizes: list[int]) -> Setting:
    return Setting((seeds, seeds), deviation, sum(sizes), group_sizes=tuple(sizes))


REQUIRED = [
    Setting((seeds, seeds), deviation, examples)
    for seeds, deviation, examples in itertools.product((2, 3, 5), (0, 0.5, 2), (1_000, 10_000))
]
FURTHER = [
    Setting((2, 5), 0.5, 1_000),
    Setting((2, 5), 2, 10_000),
    Setting((3, 5), 2, 1_000),
    grouped(1, 0, [20] * 50),
    grouped(1, 0, [100] * 6),
    grouped(1, 0, list(range(1, 41))),
    grouped(1, 0, [300, 100] + [10] * 40),
    grouped(3, 2, [20] * 50),
]
TRUE_GAP = Setting((3, 3), 0.5, 10_000, gap=3)


def simulate(
    setting: Setting, units: NDArray[np.intp], rng: np.random.Generator
) -> list[NDArray[np.bool_]]:
    """A new test set and new seeds. Examples of one unit share difficulty and models' strengths."""
    difficulty = SHARED**0.5 * rng.standard_normal(units[-1] + 1, dtype=np.float32)
    runs = []
    for seeds, accuracy in zip(setting.seeds, (ACCURACY + setting.gap, ACCURACY), strict=True):
        lasting = difficulty + OWN**0.5 * rng.standard_normal(len(difficulty), dtype=np.float32)
        noise = RUN**0.5 * rng.standard_normal((seeds, len(units)), dtype=np.float32)
        thresholds = ndtri(rng.normal(accuracy, setting.deviation, (seeds, 1)) / 100)
        runs.append(lasting[units] + noise < thresholds)
    return runs


def winner_rate(setting: Setting, trials: int) -> float:
    """The share of trials that name a winner. With a true gap, only the right winner counts."""
    rng = np.random.default_rng([*setting.seeds, round(10 * setting.deviation), setting.examples])
    sizes = setting.group_sizes or (1,) * setting.examples
    units = np.repeat(np.arange(len(sizes)), sizes)
    named = 0
    for _ in range(trials):
        a, b = simulate(setting, units, rng)
        result = compare(a, b, groups=units if setting.group_sizes else None)
        named += result.p < 0.05 and (result.diff > 0 or not setting.gap)
    return named / trials


def worst_rate(title: str, settings: list[Setting], trials: int) -> float:
    print(f"{title}, {trials:,} trials each")
    rates = []
    for setting in settings:
        rates.append(winner_rate(setting, trials))
        print(f"  {rates[-1]:6.2%}  {setting}", flush=True)
    return max(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2_000)
    trials = parser.parse_args().trials

    worst = worst_rate("Equal models", REQUIRED, trials)
    worst_rate("Equal models with unequal seeds, or groups (no target)", FURTHER, trials)
    power = winner_rate(TRUE_GAP, trials)
    checks = {
        f"Equal models: a winner in at most {worst:.2%} (target: {MOST_FALSE_WINNERS:.1%})": worst
        <= MOST_FALSE_WINNERS,
        f"A gap of {TRUE_GAP.gap} points, {TRUE_GAP}: found in {power:.2%} "
        f"(target: {LEAST_POWER:.0%})": power >= LEAST_POWER,
    }
    for line, met in checks.items():
        print(f"{line}: {'met' if met else 'NOT MET'}")
    raise SystemExit(not all(checks.values()))


if __name__ == "__main__":
    main()
