"""Clients of a cluster that is running, or of one started on this machine."""

__lazy_modules__ = ["torch"]

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch

from probeworthy.utils.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

_LOOPBACK = "127.0.0.1"  # given no host, Dask looks for its own address by way of an outside one
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def connect_cluster(address: str) -> Client:
    """Connect to the scheduler at `address`, with any certificates in Dask's configuration."""
    _require_package("distributed")
    from distributed import Client

    if not address.strip() or address.startswith("inproc"):
        raise InputError(f"A scheduler's address looks like tls://host:8786, not {address!r}.")
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"No Dask scheduler could be reached at {address!r}: {error}") from error


@contextmanager
def local_cluster(workers: int, device: str | None = None) -> Iterator[Client]:
    """Start worker processes on this machine, and yield their Dask client.

    Other users can reach the loopback too, so every connection needs a TLS certificate: those in
    Dask's configuration if it requires encryption, or else one made for this cluster alone.

    Args:
        workers: The number of processes. Each gets one CUDA GPU, or else a share of the cores.
        device: "cpu" or "cuda". By default, CUDA is used if it is available.
    """
    _require_package("distributed")
    import dask
    from distributed import Client, LocalCluster, Nanny, Security

    if workers < 1:
        raise InputError(f"A cluster needs at least one worker, not {workers}.")
    gpus, security = _assign_gpus(workers, device), Security()
    if not security.require_encryption:
        _require_package("cryptography")
        security = Security.temporary()

    class RestartingNanny(Nanny):
        def close_gracefully(self, reason: str = "") -> None:
            """Dask retires a worker that loses its connection. Restart it, like one that died."""

    def start_worker(scheduler: str, name: int, **options: Any) -> Nanny:
        environment = {"CUDA_VISIBLE_DEVICES": gpus[name]} if gpus else {}
        return RestartingNanny(scheduler, name=name, env=environment, **options)

    thread_count = max(torch.get_num_threads() // workers, 1)
    settings = {
        "distributed.nanny.pre-spawn-environ": dict.fromkeys(_THREAD_VARIABLES, thread_count),
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
    }
    with ExitStack() as stack:
        # Dask sets its workers' variables in this process too.
        stack.callback(_restore_environment, dict(os.environ))
        stack.enter_context(dask.config.set(settings))
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            worker_class=start_worker,
            host=_LOOPBACK,
            security=security,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},  # it listens even when off
            memory_limit=0,  # or workers would spill pickles to disk
            silence_logs=logging.ERROR,
        )
        stack.enter_context(cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        client.run(_ignore_interrupts, on_error="ignore")  # a worker may be restarting
        yield client


def _assign_gpus(workers: int, device: str | None) -> list[str]:
    """Return each worker's GPU, as CUDA_VISIBLE_DEVICES names it."""
    if device and device.startswith("cuda:"):
        raise InputError(f"Workers take a GPU each, not {device}; set CUDA_VISIBLE_DEVICES.")
    if device == "auto":
        raise InputError("Workers take a GPU each, so they cannot also spread a model over all.")
    count = torch.cuda.device_count() if device in (None, "cuda") else 0
    if 0 < count < workers:
        raise InputError(f"{workers} workers need a GPU each, and this machine shows {count}.")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else list(map(str, range(count))))[:count]


def _ignore_interrupts() -> None:
    """Ctrl-C reaches the workers too, but their parent process must close them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _restore_environment(environment: dict[str, str]) -> None:
    for name in (*_THREAD_VARIABLES, "PYTHONHASHSEED"):
        os.environ.pop(name, None)
        if name in environment:
            os.environ[name] = environment[name]


def _require_package(package: str) -> None:
    if not find_spec(package):
        raise InputError("Workers need the cluster extra: pip install 'probeworthy[cluster]'.")
