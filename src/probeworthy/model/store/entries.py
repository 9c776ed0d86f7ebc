"""Tables of entries, each a key and a range of positions, for requested and stored activations.

The key is a digest of the token ids, which cover the text, template, system prompt, tools and
suffix.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xxhash

from probeworthy.model.engine.request import Indices, Request
from probeworthy.utils.errors import InputError

_KEY_COLUMNS = ["high", "low"]
COLUMNS = [*_KEY_COLUMNS, "start", "stop"]


def compute_entries(requests: Sequence[Request]) -> Indices:
    """Return a [requests, COLUMNS] table."""
    keys, ranges = bytearray(), np.empty((len(requests), 2), np.int64)
    for row, request in enumerate(requests):
        if not isinstance(request.requested, range):
            raise InputError(f"{request.name}: only consecutive positions can be stored.")
        keys += xxhash.xxh3_128_digest(request.packed)
        ranges[row] = request.requested.start, request.requested.stop
    return np.hstack([np.frombuffer(keys, "<i8").reshape(-1, 2), ranges])


def find_maximal_rows(entries: Indices) -> Indices:
    """Return the rows whose range no other row contains. Of duplicates, the first is kept."""
    table = pd.DataFrame(entries, columns=COLUMNS)
    table = table.sort_values(COLUMNS, ascending=[True, True, True, False])
    table["max_stop"] = table.groupby(_KEY_COLUMNS, sort=False)["stop"].cummax()
    return table.drop_duplicates([*_KEY_COLUMNS, "max_stop"]).index.to_numpy()


def find_covering_rows(requested: Indices, stored: Indices) -> Indices:
    """For each `requested` row, return the first shortest `stored` row that contains it, or -1."""
    left, right = (
        pd.DataFrame(rows, columns=COLUMNS).reset_index() for rows in (requested, stored)
    )
    pairs = left.merge(right, on=_KEY_COLUMNS, suffixes=("", "_stored"))
    starts, stops = pairs["start_stored"], pairs["stop_stored"]
    is_covered = (starts <= pairs["start"]) & (pairs["stop"] <= stops)
    pairs = pairs[["index", "index_stored"]].assign(size=stops - starts)[is_covered]
    best = pairs.sort_values(["size", "index_stored"]).drop_duplicates("index")
    matches = np.full(len(requested), -1)
    matches[best["index"]] = best["index_stored"]
    return matches
