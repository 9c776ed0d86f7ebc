"""Solvers and training loops for heads."""
