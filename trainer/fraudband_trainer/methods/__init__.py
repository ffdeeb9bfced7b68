"""The ways to fit a network."""
