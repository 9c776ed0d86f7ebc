"""A linear probe at every layer, beside probes for shuffled labels."""
