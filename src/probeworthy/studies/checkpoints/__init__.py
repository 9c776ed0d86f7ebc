"""Whether a probe survives a change of its model's weights."""
