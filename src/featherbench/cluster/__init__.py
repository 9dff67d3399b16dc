"""Training a study's outstanding runs on Ray."""
