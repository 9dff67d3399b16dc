"""The tables, each built from the study alone."""
