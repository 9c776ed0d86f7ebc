"""Runs a model on token sequences and returns its activations."""
