"""The catalogue, networks by name, and weights with their provenance."""
