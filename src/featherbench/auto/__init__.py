"""``featherbench auto``: from photos to a bundle, within one time limit."""
