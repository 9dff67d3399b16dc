"""What the ``teacher`` stage keeps of one dataset. Reading it needs no torch."""

from pathlib import Path

from pydantic import BaseModel, Field

from featherbench.core.layout import Layout
from featherbench.core.records import Record

TEACHER_FILE = "teacher.json"


class Suspect(BaseModel, frozen=True):
    """``chance`` is the probability of the label, from a probe that did not see this image."""

    id: str
    label: str
    suggested: str
    chance: float


class TeacherResult(Record):
    """``model`` is unset in a study with no teacher. ``suspects`` has the most doubtful first.

    ``unlabelled`` counts the further photos that students learn from. ``notes`` tell of the rest.
    """

    model: str | None = None
    unlabelled: int = 0
    suspects: list[Suspect] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)


def load_teacher(layout: Layout, dataset: str) -> TeacherResult:
    """A study whose ``dvc.yaml`` predates the stage has no teacher's results."""
    file = layout.teacher(dataset) / TEACHER_FILE
    return TeacherResult.load(file) if file.exists() else TeacherResult()


def teacher_run(layout: Layout, dataset: str, seed: int) -> Path:
    """Where the teacher's answers on a seed's split are, for ``load_predictions``."""
    return layout.teacher(dataset) / str(seed)
