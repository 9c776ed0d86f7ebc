"""A bounded cache of segments' logits, so that a conversation's earlier turns are read once."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import compress
from threading import Lock

from probeworthy.data.segments import Segment, Segmentation
from probeworthy.probes.classifier import Detector

ENTRY_BYTES = 256
"""The approximate memory of one cached logit."""

type SegmentLists = Mapping[Segmentation, Sequence[Sequence[Segment]]]
"""Each example's segments, under each segmentation."""


@dataclass(frozen=True)
class LogitCache:
    """The most recently used logits, for one model and rendering. It holds no text.

    Args:
        max_entries: The most logits that are kept.
        salt: Copies with different salts share `max_entries`, but never an entry.
    """

    max_entries: int
    salt: str = ""
    _entries: OrderedDict[object, float] = field(default_factory=OrderedDict, repr=False)
    _lock: Lock = field(default_factory=Lock, repr=False)

    def get_logits(
        self,
        detectors: Sequence[Detector],
        segments: SegmentLists,
        compute_logits: Callable[[SegmentLists], list[list[float]]],
    ) -> list[list[float]]:
        """Return `compute_logits(segments)`, passing it only the segments that are not cached."""
        digests = {rule: list(map(self._hash_segments, rows)) for rule, rows in segments.items()}
        rules = [detector.specs[0].segmentation for detector in detectors]
        keys = [
            [(detector.head, detector.specs, digest) for row in digests[rule] for digest in row]
            for detector, rule in zip(detectors, rules, strict=True)
        ]
        with self._lock:
            logits = {k: self._entries[k] for row in keys for k in row if k in self._entries}
        missing: dict[Segmentation, set[bytes]] = {rule: set() for rule in segments}
        for row, rule in zip(keys, rules, strict=True):
            missing[rule].update(key[-1] for key in row if key not in logits)
        uncached = {
            rule: [
                list(compress(row, map(missing[rule].__contains__, row_digests)))
                for row, row_digests in zip(segments[rule], digests[rule], strict=True)
            ]
            for rule in segments
        }
        for row, rule, values in zip(keys, rules, compute_logits(uncached), strict=True):
            logits.update(
                zip((key for key in row if key[-1] in missing[rule]), values, strict=True)
            )
        with self._lock:
            for key, logit in logits.items():
                self._entries[key] = logit
                self._entries.move_to_end(key)
            while len(self._entries) > self.max_entries:
                self._entries.popitem(last=False)
        return [[logits[key] for key in row] for row in keys]

    def _hash_segments(self, segments: Sequence[Segment]) -> list[bytes]:
        """Hash each of one conversation's `segments`, with the turns that are read before it."""
        history, message_count, digests = sha256(), 0, []
        for segment in segments:
            context = None
            if segment.in_history:
                for message in segment.conversation.messages[message_count : segment.message + 1]:
                    history.update(ascii(message).encode())
                message_count, context = segment.message + 1, history.digest()
            digests.append(sha256(ascii((self.salt, context, segment.text)).encode()).digest())
        return digests
