"""One audit of several concepts, from one read."""
