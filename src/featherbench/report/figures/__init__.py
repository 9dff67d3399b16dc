"""The figures, each drawn from the study alone."""
