"""Tiny studies of generated images, as earlier releases left them. Never regenerate one.

v1                   The first formats, with a bundle and a target's profile, and without DVC.
ae012ee_with_dvc     Three runs, a bundle, and an earlier focus run in DVC's run cache.
ae012ee_tiffs        One run on TIFFs whose zero is white, which that release read inverted.
628cb63_taught       A teacher, a taught run, a variant, an earlier focus run, a ledger, a search,
                     a kit with its timings in board.json, and bundles of versions 1 to 4.
628cb63_first_rules  `data_rules: 1`, on four datasets: toy and deep, which were right; copies,
                     whose mirrored photos cross the split; and misread. A bundle of version 5.

bundles/N.json is what `predict --json` printed for bundles/N.
"""

import shutil
from pathlib import Path


def unpack_study(name, root):
    shutil.unpack_archive(Path(__file__).with_name(f"{name}.zip"), root)
    return root
