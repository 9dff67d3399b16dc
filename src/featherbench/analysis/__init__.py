"""A study's results: scores, frontiers, comparisons and the choice under a budget."""
