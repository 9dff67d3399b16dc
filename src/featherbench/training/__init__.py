"""Augmentation, the loop, evaluation, resuming, and the record of a run."""
