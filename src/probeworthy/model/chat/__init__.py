"""Conversations -> tokens."""
