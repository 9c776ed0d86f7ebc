"""Mapping a function over items on a cluster, with one large object that is never sent.

Tasks are sent as bytes that only a worker's task thread deserialises. Otherwise the scheduler and
each worker's event loop would deserialise them too, and block while importing torch.
"""

import io
import pickle
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distributed import Client, Future

_MAX_PENDING_TASKS = 256
_TASK_LOCK = threading.Lock()  # one task at a time uses a worker's model


def map_on_cluster[Item, Result](
    client: Client,
    function: Callable[[Item], Result],
    items: Iterable[Item],
    resource: object,
    load_resource: Callable[[], object],
) -> Iterator[Result]:
    """Yield each item's result, in order. A worker replaces `resource` with `load_resource()`."""
    from distributed import KilledWorker

    priorities = count(0, -1)  # or Dask starts with the last, and no result comes until the end

    def submit(task: Callable[..., bytes], *arguments: Any) -> Future[bytes]:
        with warnings.catch_warnings():  # Dask advises scattering, which a dead worker would lose
            warnings.filterwarnings("ignore", "Sending large graph")
            future: Future[bytes] = client.submit(
                task, *arguments, pure=False, priority=next(priorities)
            )
        return future

    if not client.nthreads():
        print("Waiting for the cluster's first worker.", file=sys.stderr)
    loader, function_future = (
        pickle.dumps(load_resource),
        submit(bytes, _serialize(function, resource)),
    )
    futures = (
        submit(_run_task, loader, function_future, _serialize(item, resource)) for item in items
    )
    pending = deque(islice(futures, _MAX_PENDING_TASKS))
    try:
        while pending:
            yield _deserialize(pending[0].result(), resource)
            pending.popleft()
            pending.extend(islice(futures, 1))
    except KilledWorker as error:
        raise OSError(
            "Every worker that took one task died, perhaps for lack of memory; see their logs."
        ) from error
    finally:
        if client.status == "running":
            client.cancel([function_future, *pending])


def _run_task(loader: bytes, function: bytes, item: bytes) -> bytes:
    with _TASK_LOCK:
        resource = pickle.loads(loader)()
        return _serialize(_deserialize(function, resource)(_deserialize(item, resource)), resource)


def _serialize(value: object, resource: object) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, obj: object) -> str | None:
            return "resource" if obj is resource else None

    Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def _deserialize(content: bytes, resource: object) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, pid: str) -> object:
            return resource

    return Unpickler(io.BytesIO(content)).load()
