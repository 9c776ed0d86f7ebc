"""The requests of one read, whose tokens stay on disk until their job runs."""

from collections.abc import Sequence
from pathlib import Path
from struct import Struct

import numpy as np
from numpy.typing import NDArray

from probeworthy.model.engine.request import Indices, Request, assign_default_sites
from probeworthy.model.engine.sites import Site
from probeworthy.model.store.entries import COLUMNS, compute_entries
from probeworthy.utils.spool import Spool

_HEADER = Struct("4q")  # first position, position count, token bytes, index of the site tuple


class RequestSpool:
    """Requests, indexed in order of addition. Those that name no sites read `default_sites`."""

    def __init__(self, directory: Path, default_sites: Sequence[Site]) -> None:
        self._spool = Spool(directory)
        self._default_sites = tuple(dict.fromkeys(default_sites))
        self._site_ids = {self._default_sites: 0}
        self._entries = [np.empty((0, len(COLUMNS)), np.int64)]
        self._request_site_ids: list[int] = []

    @property
    def entries(self) -> Indices:
        return np.concatenate(self._entries)

    @property
    def sites(self) -> list[Site]:
        """The default sites, and then any other that a request names."""
        return list(dict.fromkeys(site for sites in self._site_ids for site in sites))

    def add_chunk(self, requests: Sequence[Request]) -> None:
        self._entries.append(compute_entries(requests))
        self._spool.extend(map(self._encode, assign_default_sites(requests, self._default_sites)))

    def get_site_mask(self, site: Site) -> NDArray[np.bool_]:
        """Return whether each request reads `site`."""
        return np.array([site in sites for sites in self._site_ids])[self._request_site_ids]

    def split_by_chunk(self, rows: Indices) -> list[Indices]:
        """Split ascending `rows` at the boundaries between the chunks that were added."""
        ends = np.cumsum(list(map(len, self._entries)))
        return [chunk for chunk in np.split(rows, np.searchsorted(rows, ends)) if len(chunk)]

    def load_requests(self, rows: Indices) -> list[Request]:
        site_tuples, requests = list(self._site_ids), []
        for record in map(self._spool.__getitem__, rows.tolist()):
            start, count, size, site_id = _HEADER.unpack_from(record)
            packed, name = record[_HEADER.size :][:size], record[_HEADER.size + size :]
            positions, text = range(start, start + count), name.decode(errors="surrogatepass")
            requests.append(Request.from_packed(packed, positions, text, site_tuples[site_id]))
        return requests

    def _encode(self, request: Request) -> bytes:
        sites, span = request.sites or (), request.requested
        self._request_site_ids.append(
            site_id := self._site_ids.setdefault(sites, len(self._site_ids))
        )
        header = _HEADER.pack(span[0], len(span), len(request.packed), site_id)
        return header + request.packed + request.name.encode(errors="surrogatepass")
