"""The jobs that compute the states missing from the store."""

from collections.abc import Iterator

import numpy as np

from probeworthy.model.engine.request import Indices
from probeworthy.model.engine.sites import Site
from probeworthy.model.model import Model
from probeworthy.model.store.entries import find_maximal_rows
from probeworthy.model.store.jobs import Job, split_into_jobs
from probeworthy.model.store.request_spool import RequestSpool
from probeworthy.model.store.states import StoredStates


class ReadPlan:
    """The jobs for the requests in `spool` whose states are not in `stored`."""

    def __init__(self, model: Model, spool: RequestSpool, stored: dict[Site, StoredStates]) -> None:
        self.byte_count = 0
        """The bytes that the jobs will store."""
        self.token_counts: list[int] = []
        """The tokens that each job will compute."""
        self._spool, entries = spool, spool.entries
        self._missing = {site: np.zeros(len(entries), dtype=bool) for site in stored}
        self._job_rows: list[Indices] = []
        strides = {site: states.stride for site, states in stored.items()}
        for site, states in stored.items():
            rows = np.flatnonzero(spool.get_site_mask(site) & (states.lengths == 0))
            rows = rows[find_maximal_rows(entries[rows])]
            self._missing[site][rows] = True
            position_count = int(np.diff(entries[rows, 2:]).sum())
            self.byte_count += position_count * states.stride + entries[rows].nbytes
        for rows in spool.split_by_chunk(np.flatnonzero(np.any([*self._missing.values()], axis=0))):
            # Sorting makes the jobs independent of the order of requests with equal tokens.
            rows = rows[np.lexsort(entries[rows].T[::-1])]
            requests = spool.load_requests(rows)
            for indices, token_count in split_into_jobs(model, requests, strides):
                self._job_rows.append(rows[indices])
                self.token_counts.append(token_count)

    def load_job(self, index: int) -> Job:
        rows = self._job_rows[index]
        missing = {site: mask[rows] for site, mask in self._missing.items()}
        return Job(self._spool.load_requests(rows), missing)

    def iterate_jobs(self) -> Iterator[Job]:
        return map(self.load_job, range(len(self._job_rows)))
