"""Entering delivered runs in DVC, as running their stages would.

``dvc repro`` can take them too, but it rewrites the whole lock file after each stage, which for
hundreds of runs takes longer than training them.
"""

from featherbench.core.errors import FeatherbenchError
from featherbench.core.layout import Layout
from featherbench.core.study import RunKey, StudyParams
from featherbench.pipeline.stages import TRAINING_STAGES, locked_repo, prepare_for_training
from featherbench.training.job import read_jobs
from featherbench.training.stage import delivery, discard_delivery, take_delivery


def record_deliveries(layout: Layout) -> list[RunKey]:
    """Record the runs that were trained on the study's inputs as those are now, and no others."""
    prepare_for_training(layout)
    with locked_repo(layout) as repo:
        params = StudyParams.load(layout.root)
        keys = list(dict.fromkeys(params.study.runs + params.focus_runs))
        jobs = {str(j.key): j for j in read_jobs(layout, keys) if delivery(layout, j).is_dir()}
        stages = {
            stage: jobs[key]
            for stage in repo.index.stages
            for group, _, key in [stage.name.partition("@")]
            if group in TRAINING_STAGES and key in jobs
        }
        for stage in stages:
            stage.save_deps()
        # The hashes that go in the lock were taken between these two readings of the inputs.
        if read_jobs(layout, [job.key for job in jobs.values()]) != list(jobs.values()):
            raise FeatherbenchError(
                "The study changed while it was being recorded. Run this again."
            )
        for stage, job in stages.items():
            take_delivery(
                layout, job, "focus" if stage.name.startswith("train_focus@") else "study"
            )
            stage.save_outs()
            stage.md5 = stage.compute_md5()
            stage.commit()
            repo.stage_cache.save(stage)
        if stages:
            next(iter(stages)).dvcfile.dump_stages(list(stages), update_pipeline=False)
    for job in jobs.values():
        discard_delivery(layout, job)
    return [job.key for job in jobs.values()]
