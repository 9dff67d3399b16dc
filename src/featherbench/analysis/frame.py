"""A study's runs as one long table."""

import pandas

from featherbench.analysis.candidates import load_exported, load_leaderboard
from featherbench.analysis.costs import gather, load_targets
from featherbench.core.config import Config
from featherbench.core.layout import Layout
from featherbench.core.study import SCHEDULES
from featherbench.profiling.records import Profile


def results_frame(layout: Layout) -> pandas.DataFrame:
    config = Config.load(layout.root)
    exported = load_exported(layout, list(config.runtimes))
    profile = Profile.load(layout.profile())
    costs = gather(config.study.models, profile, exported, load_targets(layout))
    candidates = [
        candidate
        for dataset in config.study.datasets
        for schedule in SCHEDULES
        if config.study.models_of(schedule)
        for candidate in load_leaderboard(layout, config, dataset, schedule, exported).candidates
    ]
    # A column of one type can be sorted and grouped.
    square = all(
        isinstance(run.image_size, int) for candidate in candidates for run in candidate.runs
    )
    names, figures = [], []
    for candidate in candidates:
        own = {
            column.name: costs.of(candidate.point, column.name).value for column in costs.columns
        }
        for seed, run in enumerate(candidate.runs):
            scores = {
                prefix + name: summary.by_seed[seed] if summary else None
                for prefix, answers in (("", candidate.test), ("val_", candidate.val))
                for name, summary in answers.scores
            }
            figures.append(scores | {"train_seconds": run.train_seconds} | own)
            size = run.image_size if square else run.shape.pixels
            names.append(
                run.key._asdict() | {"runtime": candidate.point.runtime, "image_size": size}
            )
    return pandas.DataFrame(names).join(pandas.DataFrame(figures, dtype=float))
