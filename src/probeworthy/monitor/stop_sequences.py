"""Stop sequences in streamed text."""

from collections.abc import Sequence


class StopSequenceFilter:
    """Buffers text that may be the start of a stop sequence, since a stream cannot retract it."""

    def __init__(self, sequences: Sequence[str]) -> None:
        self._sequences = sequences
        self.buffered = ""
        self.is_stopped = False

    def add_text(self, delta: str) -> str:
        """Append `delta`, and return the text that is now safe to send."""
        text = self.buffered + delta
        if starts := [text.index(stop) for stop in self._sequences if stop in text]:
            self.is_stopped, self.buffered = True, ""
            return text[: min(starts)]
        partial_starts = (
            start
            for start in range(len(text))
            if any(stop.startswith(text[start:]) for stop in self._sequences)
        )
        end = next(partial_starts, len(text))
        self.buffered = text[end:]
        return text[:end]
