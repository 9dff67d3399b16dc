"""From photos with no labels to a table of labels: what to label, and keeping what was."""
