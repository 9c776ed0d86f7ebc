"""The exception for invalid input."""


class InputError(ValueError):
    """Bad data, a bad option or a mismatched file. The message names the cause and the remedy."""


class ContextLengthError(InputError):
    """A prompt, or a prompt and its answer, exceeds the model's context."""
