"""Reading the photos with the teacher and a bundle, at once or while the page is in use."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.terminal import progress
from featherbench.inference.predict import Label, Predictor
from featherbench.labelling.album import Album, PhotoReader
from featherbench.labelling.pool import BundleAnswers
from featherbench.labelling.sampling import Sampler


class _Closed(BaseException):
    """The signal that reading is to stop."""


class Intake:
    """What has been read so far. Reading pauses while another thread holds ``lock``.

    ``sampler`` is of the latest album, and ``failure`` says why there will be no other.
    """

    def __init__(self, reader: PhotoReader, predictor: Predictor | None) -> None:
        self.reader, self._predictor = reader, predictor
        self.bundle = BundleAnswers.of(predictor.shipped) if predictor else None
        self.lock = threading.RLock()
        self.sampler: Sampler | None = None
        self.failure: str | None = None
        self._is_closed = False

    @property
    def is_reading(self) -> bool:
        return not (self.failure or (self.sampler and self.sampler.album.is_whole))

    def read_all(self) -> None:
        with progress("The teacher is reading", len(self.reader.files)) as advance:
            self._publish(*self.reader.albums(advance, early=False))
        self._ask_bundle()

    @contextmanager
    def in_background(self, on_album: Callable[[], None]) -> Iterator[None]:
        def embed() -> None:
            for album in self.reader.albums(lambda _: self._give_way()):
                self._publish(album)
                on_album()

        jobs = [threading.Thread(target=self._run, args=[job]) for job in (embed, self._ask_bundle)]
        for job in jobs:
            job.start()
        try:
            yield
        finally:
            self._is_closed = True
            for job in jobs:
                job.join()

    def _run(self, job: Callable[[], None]) -> None:
        try:
            with suppress(_Closed):
                job()
        except Exception as error:
            self.failure = f"Reading the photos has stopped. {error}"
            note(self.failure)
            if not isinstance(error, FeatherbenchError | OSError):
                raise

    def _give_way(self) -> None:
        with self.lock:
            if self._is_closed:
                raise _Closed

    def _publish(self, album: Album) -> None:
        if not album.paths:
            name, reason = next(iter(self.reader.unreadable.items()))
            raise FeatherbenchError(f'No photo can be read. "{name}": {reason}.')
        self.sampler = Sampler(album)

    def _ask_bundle(self) -> None:
        if not (self._predictor and self.bundle):
            return
        paths = [path for path in self.reader.files if path not in self.reader.labelled]
        outcomes = self._predictor.label([self.reader.files[path] for path in paths])
        for path, outcome in zip(paths, outcomes, strict=True):
            self._give_way()
            if isinstance(outcome, Label):
                self.bundle.answers[path] = outcome
        self.bundle.is_whole = True
