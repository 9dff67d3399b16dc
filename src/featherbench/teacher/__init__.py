"""A large frozen encoder with a linear probe, and what students learn from it."""
