"""Builds a generation: chooses its dimension, trains it, and calibrates its search parameters."""
