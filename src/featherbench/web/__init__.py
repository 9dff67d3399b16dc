"""Pages for the user's own browser. Nothing here imports torch or DVC."""
