"""The figures, each drawn from the findings alone."""
