"""Finished runs: their records, predictions and scores. Nothing here imports torch."""
