"""The papers' experiments by name. Each is a file in `recipes/` that sets up an ordinary study."""
