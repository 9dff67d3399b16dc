"""The tables, each built from a study's results alone."""
