"""The figures, each drawn from a study's results alone."""
