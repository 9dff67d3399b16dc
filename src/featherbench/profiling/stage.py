"""The ``profile`` and ``profile_focus`` stages."""

import sys

from featherbench.core.errors import exit_on_error, note
from featherbench.core.layout import Layout, Place
from featherbench.core.study import StudyParams
from featherbench.data.store import INFO_FILE, DatasetInfo
from featherbench.profiling.caveats import caveats
from featherbench.profiling.config import ProfileParams
from featherbench.profiling.measure import profile_models
from featherbench.profiling.process import subjects_of


def head_classes(layout: Layout) -> int:
    """The head size that a study is profiled at: as configured, else its largest dataset's."""
    return ProfileParams.load(layout.root).profile.num_classes or max(
        len(DatasetInfo.load(layout.dataset(name) / INFO_FILE).classes)
        for name in StudyParams.load(layout.root).study.datasets
    )


def profile(layout: Layout, place: Place) -> None:
    """Profile the study's models, or the focus model and its reference."""
    params = StudyParams.load(layout.root)
    models = params.study.models if place == "study" else params.focus_models
    config = ProfileParams.load(layout.root).profile
    subjects = subjects_of(params, models)
    measured = profile_models(subjects, head_classes(layout), params.image_size, config)
    measured.save(layout.profile(place))
    for line in caveats(measured):
        note(line)


def main() -> None:
    with exit_on_error():
        match sys.argv[1:]:
            case ["study"]:
                profile(Layout.find(), "study")
            case ["focus"]:
                profile(Layout.find(), "focus")
            case _:
                sys.exit("usage: python -m featherbench.profiling.stage study|focus")


if __name__ == "__main__":
    main()
