"""A study's runs as one long table."""

import pandas

from featherbench.analysis.candidates import load_exported, load_leaderboard
from featherbench.analysis.costs import gather, load_targets
from featherbench.core.config import Config
from featherbench.core.layout import Layout
from featherbench.core.study import SCHEDULES
from featherbench.profiling.records import Profile


def results_frame(layout: Layout) -> pandas.DataFrame:
    params = Config.load(layout.root)
    exported = load_exported(layout, list(Config.load(layout.root).runtimes))
    profile = Profile.load(layout.profile())
    costs = gather(params.study.models, profile, exported, load_targets(layout))
    entrants = [
        entrant
        for dataset in params.study.datasets
        for schedule in SCHEDULES
        if params.study.models_of(schedule)
        for entrant in load_leaderboard(layout, params, dataset, schedule, exported).entrants
    ]
    # A column of one type can be sorted and grouped.
    square = all(isinstance(run.image_size, int) for entrant in entrants for run in entrant.runs)
    names, figures = [], []
    for entrant in entrants:
        own = {column.name: costs.of(entrant.point, column.name).value for column in costs.columns}
        for seed, run in enumerate(entrant.runs):
            scores = {
                prefix + name: summary.by_seed[seed] if summary else None
                for prefix, answers in (("", entrant.test), ("val_", entrant.val))
                for name, summary in answers.scores
            }
            figures.append(scores | {"train_seconds": run.train_seconds} | own)
            size = run.image_size if square else run.shape.pixels
            names.append(run.key._asdict() | {"runtime": entrant.point.runtime, "image_size": size})
    return pandas.DataFrame(names).join(pandas.DataFrame(figures, dtype=float))
