"""Running a bundle: its record, its runtimes, ``predict`` and ``evaluate``. It needs no torch."""
