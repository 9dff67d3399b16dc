"""The stage ``python -m featherbench.teacher.stage DATASET``: the teacher's scores and doubts."""

import sys
from typing import get_args

from featherbench.core.errors import exit_on_error, note
from featherbench.core.layout import Layout
from featherbench.core.params import read_params
from featherbench.core.study import StudyParams
from featherbench.runs.records import HeldOut, predictions_file
from featherbench.runs.teacher import TEACHER_FILE, TeacherResult, teacher_run
from featherbench.teacher.identity import TeacherInput


def examine(layout: Layout, dataset: str) -> TeacherResult:
    if not (teaching := TeacherInput.load(layout.teacher_input).teaching):
        return TeacherResult()
    from featherbench.teacher.suspects import find_suspects
    from featherbench.teacher.tutor import Tutor

    params = read_params(layout.root / "params.yaml")
    tutor = Tutor(layout, dataset, teaching, (params.get("compute") or {}).get("device", "auto"))
    for seed in StudyParams.parse(params).study.seeds:
        for split in get_args(HeldOut):
            file = predictions_file(teacher_run(layout, dataset, seed), split)
            tutor.predictions(seed, split).save(file)
    result = TeacherResult(
        model=teaching.teacher.model,
        unlabelled=len(tutor.kept),
        suspects=find_suspects(tutor.store.examples, tutor.own.features),
        notes=tutor.notes,
    )
    for text in result.notes:
        note(f"{dataset}: {text}")
    note(
        f"{dataset}: the teacher is done. Images embedded now, the rest being cached: "
        f"{tutor.features.embedded:,}; further photos labelled: {result.unlabelled:,}; "
        f"labels that it doubts: {len(result.suspects):,}."
    )
    return result


def main() -> None:
    with exit_on_error():
        layout, dataset = Layout.find(), sys.argv[1]
        examine(layout, dataset).save(layout.teacher(dataset) / TEACHER_FILE)


if __name__ == "__main__":
    main()
