"""A made-up search's record."""

from featherbench.runs.search import Search, Tally, Tried


def tried(name, ms=2.0, **fields):
    plain = {"model": "lcnet_050", "image_size": 32, "licence": None, "imagenet_top1": None}
    timed = {"timings": {"onnx": {"cpu_1t_ms": ms}}, "runtime": "onnx", "gmacs": 0.1}
    return Tried(name=name, listed_as=name, **plain | timed | fields)


def search_of(names, **fields):
    usual = {
        "dataset": "photos",
        "schedule": "pretrained",
        "score": "top1",
        "epochs": 5,
        "limits": {"cpu_1t_ms": 3},
        "seconds": 1,
        "downloaded_mib": 0,
        "steps": [Tally(step="catalogue", tried=30, kept=10)],
        "finalists": [tried(name, scores=[70, 80 - at]) for at, name in enumerate(names)],
        "others": [],
        "axis": "cpu_1t_ms",
        "ruled_out": {50: 20},
        "untried": {1: 6},
    }
    return Search(**usual | fields)
