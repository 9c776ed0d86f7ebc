"""Reading through the store: look up stored activations, and compute the missing ones.

Each model fingerprint and site has a directory of shards. Hooks and switched adapters change
states but no weight, so each shard also holds the model's reference activations. They are compared
rather than hashed, since their last bits vary with threading.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from probeworthy.model.distribution import spread
from probeworthy.model.engine.request import Request
from probeworthy.model.engine.sites import Site, as_site
from probeworthy.model.identity import compute_fingerprint, compute_reference_activations
from probeworthy.model.model import Model
from probeworthy.model.store.cost import report_cost
from probeworthy.model.store.jobs import run_job, run_jobs
from probeworthy.model.store.planning import ReadPlan
from probeworthy.model.store.request_spool import RequestSpool
from probeworthy.model.store.shard_index import ShardIndex
from probeworthy.model.store.states import StoredStates
from probeworthy.utils.cache import LABEL_FILE, get_store_root, make_private_directory
from probeworthy.utils.errors import InputError
from probeworthy.utils.files import write_atomically
from probeworthy.utils.progress import create_progress_bar

_FORMAT_VERSION = 2


class ActivationStore:
    """The stored activations of one model.

    Args:
        model: The model that computes missing activations.
        root: The store's directory. The default is in the user's cache directory.
    """

    def __init__(self, model: Model, root: Path | None = None) -> None:
        self._model = model
        self._root = root or get_store_root()

    def read[Key: (int, Site)](
        self, requests: Sequence[Request], layers: Sequence[Key]
    ) -> dict[Key, StoredStates]:
        """Return each request's [positions, d] states at each layer, computing only the missing.

        Args:
            requests: The sequences to read. Each one's positions must be consecutive. A request
                with its own `sites` has length 0 at every other layer.
            layers: All the blocks or sites to read. A request that names no sites reads each.
        """
        return self.read_parts([requests], layers)

    def read_parts[Key: (int, Site)](
        self, parts: Iterable[Sequence[Request]], layers: Sequence[Key]
    ) -> dict[Key, StoredStates]:
        """Run `read` on the concatenation of `parts`, with one part in memory at a time.

        Args:
            parts: Lists of requests. Prefixes are shared within a part. All parts are validated
                before any is run.
            layers: All the blocks or sites to read. A request that names no sites reads each.
        """
        spool, indexes = self._open(parts, layers)
        masks = {site: spool.get_site_mask(site) for site in indexes}
        while True:
            stored = {site: indexes[site].find(spool.entries, masks[site]) for site in indexes}
            if all(stored[site].lengths[mask].all() for site, mask in masks.items()):
                return {layer: stored[as_site(layer)] for layer in layers}
            self._run_plan(ReadPlan(self._model, spool, stored), indexes)

    def estimate_cost(
        self,
        sample: Sequence[Request],
        fraction: float,
        layers: Sequence[int | Site],
        scratch_bytes: int = 0,
    ) -> None:
        """Print the cost of a long read, or reject it if it cannot fit on disk.

        Args:
            sample: A random sample of the read's requests.
            fraction: The fraction of the read that `sample` represents.
            layers: All the blocks or sites to read. A request that names no sites reads each.
            scratch_bytes: The bytes of temporary files that the caller also needs.
        """
        spool, indexes = self._open([sample], layers)
        stored = {
            site: index.locate(spool.entries, spool.get_site_mask(site))
            for site, index in indexes.items()
        }
        report_cost(
            self._model, ReadPlan(self._model, spool, stored), self._root, fraction, scratch_bytes
        )

    def _open(
        self, chunks: Iterable[Sequence[Request]], layers: Sequence[int | Site]
    ) -> tuple[RequestSpool, dict[Site, ShardIndex]]:
        sites = list(map(as_site, layers))
        spool = RequestSpool(make_private_directory(self._root), sites)
        for chunk in chunks:
            self._model.engine.check(chunk, sites)
            spool.add_chunk(chunk)
        if unlisted := set(spool.sites) - set(sites):
            raise InputError(f"layers must include every site that a request names: {unlisted}.")
        directory = make_model_directory(self._model, self._root)
        return spool, {
            site: ShardIndex(directory / _get_directory_name(site), reference)
            for site, reference in compute_reference_activations(self._model, sites).items()
        }

    def _run_plan(self, plan: ReadPlan, indexes: dict[Site, ShardIndex]) -> None:
        model = self._model
        report_cost(model, plan, self._root)
        destinations = {site: (i.directory, i.reference_activations) for site, i in indexes.items()}
        if model.client is None:
            results = run_jobs(model, destinations, plan.iterate_jobs())
        else:
            results = spread(model, partial(run_job, model, destinations), plan.iterate_jobs())
        with create_progress_bar("Reading", sum(plan.token_counts)) as bar:
            for token_count, paths in zip(plan.token_counts, results, strict=True):
                for site, path in paths.items():
                    indexes[site].add_shard(path)
                bar.update(token_count)


def _get_directory_name(site: Site) -> str:
    return f"layer-{site.layer}-{site.kind}".removesuffix("-output")


def make_model_directory(model: Model, root: Path) -> Path:
    """Create a private directory for this model's fingerprint, labelled for `probeworthy cache`."""
    directory = make_private_directory(root) / f"{_FORMAT_VERSION}-{compute_fingerprint(model)}"
    if not (directory / LABEL_FILE).exists():
        with write_atomically(directory / LABEL_FILE) as staging_path:
            label = f"{model.name}\n{model.dtype} on {model.module.device.type}"
            staging_path.write_text(label, encoding="utf-8", errors="replace")
    return directory
