"""Finding the few models that are worth training in full, under a budget and a time limit."""
