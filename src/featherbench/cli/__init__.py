"""Thin commands. A command imports what is heavy inside its own body."""
