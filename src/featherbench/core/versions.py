"""Behaviour versions, which tell DVC when preparing, splitting or training must be done again.

Raise one only when the same inputs now give another output: that redoes the work of every study.
A change that merely improves results is a new key in ``params.yaml``, off by default.
``tests/test_versions.py`` holds each version to recorded outputs.
"""

from featherbench.core.files import json_sha256

PREPARING = 2
SPLITTING = 1
TRAINING = 1

# Studies' lock files hold these bytes, under the names of the layers that they were once hashes of.
_VERSION_1 = {
    "core": "d06d6582c39eb6ec44e6d7ccd4b9e2549c3e8be6ec58f368f323f1476f22d211",
    "tables": "1976a7b8344da522140faeb45580502f48caf4710885436d3179d64ceafb9cff",
    "data": "0eeabc520ec2072ac606fc78f29d330f95883d1b9250a7c53353908141684a34",
    "models": "7f3ecdc94674c073863640e89cfe82188407baa555681d93c4355233d2606e05",
    "training": "2c6a68598f51ef081c6ce7aa97c2506274f8953b730c8719996339eb2abf219a",
}


def behaviour_marks() -> dict[str, str]:
    """What ``data/inputs/code/`` holds for the stages up to training.

    ``PREPARING`` is in each dataset's own input, so that only a store whose pixels change retrains.
    """
    raised = {"data": SPLITTING, "training": TRAINING}
    return _VERSION_1 | {name: json_sha256(number) for name, number in raised.items() if number > 1}
