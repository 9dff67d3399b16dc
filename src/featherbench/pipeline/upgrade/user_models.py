"""Earlier releases hashed only the file that defines a user's model, and nothing of a teacher's."""

from contextlib import suppress
from typing import TypeVar

from featherbench.core.errors import FeatherbenchError
from featherbench.core.records import Record
from featherbench.models.records import ModelInput
from featherbench.models.user import module_file, module_sha256, source_sha256
from featherbench.pipeline.resolve import with_its_code
from featherbench.teacher.identity import TeacherInput

R = TypeVar("R", bound=Record)


def with_imports_hashed(record: R) -> R:
    """Give a stage's input the hash of all of a model's files, unless the model was edited."""
    changes: dict[str, object] = {}
    with suppress(FeatherbenchError):  # A module that is gone leaves its runs stale.
        if isinstance(record, ModelInput) and record.module_sha256:
            unedited = record.module_sha256 == source_sha256(module_file(record.model))
            changes = {"module_sha256": module_sha256(record.model)} if unedited else {}
        if isinstance(record, ModelInput | TeacherInput) and (teaching := record.teaching):
            teacher = with_its_code(teaching.teacher)
            changes["teaching"] = teaching.model_copy(update={"teacher": teacher})
    return record.model_copy(update=changes)
