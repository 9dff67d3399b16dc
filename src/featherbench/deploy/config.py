"""The ``runtimes`` key of ``params.yaml``, and the flags that name a runtime."""

from typing import cast

from pydantic import Field, field_validator

from featherbench.core.errors import FeatherbenchError, suggest
from featherbench.core.params import Params
from featherbench.core.runtimes import EAGER, INT8, RUNTIME_LABELS, Exported, Runtime, fp32_form
from featherbench.core.study import Distinct

_NO_INT8 = "{} has no int8 form, since its Python packages hold no quantizer."


class DeployParams(Params):
    runtimes: Distinct[Runtime] = Field(default=["torch"], min_length=1)

    @field_validator("runtimes", mode="before")
    @classmethod
    def _int8_exists(cls, given: object) -> object:
        for name in map(str, given if isinstance(given, list) else []):
            if name not in RUNTIME_LABELS and fp32_form(name) in RUNTIME_LABELS.keys() - {EAGER}:
                raise ValueError(f"{_NO_INT8.format(fp32_form(name))} List {fp32_form(name)}.")
        return given


def runtime_asked(name: str, int8: bool) -> Exported:
    """The runtime that ``--runtime`` and ``--int8`` name together."""
    known = [runtime for runtime in RUNTIME_LABELS if runtime != EAGER]
    given = str(name).lower()
    base = fp32_form(given)
    if base not in known:
        hint = "" if base == EAGER else suggest(given, known)
        raise FeatherbenchError(
            f'--runtime: a bundle cannot be in "{name}".{hint} Give one of {", ".join(known)}.'
        )
    runtime = base + INT8 if int8 else given
    if runtime not in known:
        raise FeatherbenchError(
            f"{_NO_INT8.format(base)} Export it in FP32, or choose another runtime."
        )
    return cast(Exported, runtime)
