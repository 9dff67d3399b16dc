"""Frontiers, paired tests and correlations over plain arrays."""
