"""Probes inside other tools. Each module needs its tool, and is imported only for it."""
