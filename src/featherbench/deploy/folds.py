"""The out-of-fold answers that set a bundle's decision rule, in the runtime that ships."""

from featherbench.core.errors import note
from featherbench.core.runtimes import RUNTIME_LABELS
from featherbench.core.study import StudyParams
from featherbench.deploy.cache import RuntimeCache
from featherbench.deploy.trained import Trained, places_of
from featherbench.runs.predictions import Predictions
from featherbench.runs.records import RUN_FILE, load_predictions, load_run


def other_folds(trained: Trained, cache: RuntimeCache) -> dict[int, Predictions]:
    """The validation answers of the run's other seeds, in the cache's runtime."""
    layout, run, found = trained.layout, trained.run, {}
    for key, place in places_of(layout, StudyParams.load(layout.root)).items():
        if key == run.key or key._replace(seed=run.seed) != run.key:
            continue
        folder = layout.run(key, place)
        if not (folder / RUN_FILE).exists() or load_run(folder).shape != run.shape:
            note(f"warning: {key} is not trained yet, so its fold has no part in the thresholds.")
            continue
        note(f"Reading the fold of seed {key.seed} in {RUNTIME_LABELS[cache.runtime]}.")
        conversion, answers = cache.converted(key, with_files=False, place=place)
        if failure := conversion.run.failure:
            note(f"warning: its fold has no part in the thresholds. {failure}")
            continue
        found[key.seed] = load_predictions(answers, "val", run.classes)
    return found
