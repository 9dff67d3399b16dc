"""The tables, each built from the findings alone."""
