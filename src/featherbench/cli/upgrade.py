"""``featherbench upgrade``"""

from featherbench.core.layout import Layout


def command() -> None:
    """Bring a study that an earlier release made up to date. Nothing is trained again.

    Your values, comments and own stages are kept.
    """
    layout = Layout.find()

    from featherbench.pipeline.upgrade import upgrade

    changed = False
    for line in upgrade(layout):
        changed = True
        print(line)
    print("Next: `dvc repro`, then commit." if changed else "This study is already up to date.")
