import pytest

from featherbench.core.config import Config
from featherbench.data.store import load_split, open_store
from featherbench.training.job import files_of, read_jobs
from featherbench.training.loop import starting_model, train
from featherbench.training.resume import claim_slot
from featherbench.training.trainer import Trainer
from tests.tiny import prepared_study


class Bench:
    """The first run of a tiny study, to train in this process."""

    def __init__(self, root, changes, **images):
        self.layout = prepared_study(root, changes, **images)
        (self.job,) = read_jobs(self.layout, Config.load(root).study.runs[:1])
        self.files = files_of(self.job, self.layout)
        self.folder = self.layout.run(self.job.key)
        self.checkpoint = self.layout.checkpoint(self.job.key)
        self.lines = []

    def train(self, stop_after=None):
        def say(line):
            self.lines.append(line)
            if f"epoch {stop_after}/" in line:
                raise KeyboardInterrupt

        with claim_slot(self.layout.scratch, self.job) as slot:
            return train(self.job, self.files, slot, self.folder, self.checkpoint, say=say)

    def trainer(self):
        store = open_store(self.files.dataset)
        model = starting_model(self.job, len(store.info.classes), self.files.weights)
        rows = load_split(self.files.split, store)["train"]
        return Trainer(self.job, model, store.images, store.labels, rows)

    def results(self):
        return [path.read_bytes() for path in (self.checkpoint, *sorted(self.folder.glob("*.csv")))]


@pytest.fixture
def bench(tmp_path_factory):
    return lambda changes=None, **images: Bench(tmp_path_factory.mktemp("study"), changes, **images)
