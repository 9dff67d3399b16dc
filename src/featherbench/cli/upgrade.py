"""``featherbench upgrade``"""

from featherbench.core.layout import Layout


def command() -> None:
    """Bring a study that an earlier release made up to date. Nothing is trained again.

    Your values, comments and own stages are kept.
    """
    layout = Layout.find()

    from featherbench.pipeline.upgrade import upgrade

    changes = list(upgrade(layout))
    print(
        *changes,
        "Next: `dvc repro`, then commit." if changes else "This study is already up to date.",
        sep="\n",
    )
