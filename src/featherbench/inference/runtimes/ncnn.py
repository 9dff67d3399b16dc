"""NCNN, converted by pnnx. Their Python packages hold no quantizer, so there is no int8."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from featherbench.inference.session import Floats, Session, joined

if TYPE_CHECKING:
    from torch import nn


PACKAGES = ("pnnx",)


class NcnnSession(Session):
    TITLE = "NCNN"
    PACKAGE = "ncnn"
    FILES = ("model.ncnn.param", "model.ncnn.bin")
    USAGE = """\
import ncnn
import numpy as np

net = ncnn.Net()
net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
net.load_param(str(folder / "model.ncnn.param"))
net.load_model(str(folder / "model.ncnn.bin"))
with net.create_extractor() as extractor:
    extractor.input("in0", ncnn.Mat(batch[0]))
    logits = np.array(extractor.extract("out0")[1]).ravel()"""

    def __init__(self, folder: Path, threads: int = 1, callers: int = 1) -> None:
        import ncnn

        self._matrix, self._net = ncnn.Mat, ncnn.Net()
        options = self._net.opt
        # It holds the GIL, so callers take turns, each with every core.
        options.num_threads = threads * callers
        options.use_vulkan_compute = options.use_bf16_storage = False
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        graph, weights = (str(folder / name) for name in self.FILES)
        if self._net.load_param(graph) or self._net.load_model(weights):
            raise RuntimeError("NCNN refuses the files")
        self._names = sorted(name for name in self._net.output_names() if name.startswith("out"))

    def outputs(self, images: Floats) -> list[Floats]:
        return joined([self._outputs(np.ascontiguousarray(image)) for image in images])

    def _outputs(self, image: Floats) -> list[Floats]:
        with self._net.create_extractor() as extractor:
            # A copy, since a layer may work in place.
            extractor.input("in0", self._matrix(image).clone())
            found = [extractor.extract(name) for name in self._names]
            if any(failed for failed, _ in found):
                raise RuntimeError("NCNN cannot run the network")
            return [np.array(output).reshape(1, -1) for _, output in found]


def convert(model: "nn.Module", example: Floats, folder: Path) -> None:
    import pnnx
    import torch

    image = example[:1]
    with TemporaryDirectory() as scratch:
        torch.jit.trace(model, torch.from_numpy(image), check_trace=False).save(
            f"{scratch}/model.pt"
        )
        # Its Python functions would also run the code that it generates, and hide its status.
        _run(
            scratch,
            pnnx.EXEC_PATH,
            "model.pt",
            f"inputshape={list(image.shape)}".replace(" ", ""),
            "fp16=0",
        )
        # NCNN can crash on a graph that pnnx got wrong, which must not end a study.
        _run(scratch, sys.executable, "-P", "-m", __name__, *map(str, image.shape))
        for name in NcnnSession.FILES:
            shutil.move(Path(scratch, name), folder / name)


def _run(folder: str, *command: str) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lacking = re.search(r"layer (\S+) not exists", done.stderr)
        last = done.stderr.strip().rpartition("\n")[2]
        raise RuntimeError(
            f"NCNN has no layer for {lacking[1]}"
            if lacking
            else f"its tools ended with status {done.returncode}. {last}"
        )


if __name__ == "__main__":
    NcnnSession(Path())(np.zeros([int(side) for side in sys.argv[1:]], np.float32))
