"""Runs many searches, and stores each result on disk until the study that needs it ends."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from probeworthy.model import Checkpoints, Model, load_or_compute, spread
from probeworthy.readouts import Readout
from probeworthy.search.minimization import SearchConfig, SearchResult, minimize
from probeworthy.search.null import NullDistribution
from probeworthy.search.texts import sample_random_texts

_RESULT_ADAPTER = TypeAdapter(SearchResult)
_SAMPLE_COUNT = 4


@dataclass(frozen=True)
class SearchTask:
    """The arguments of `minimize` for one search, except the model."""

    target: Readout
    config: SearchConfig
    null: NullDistribution
    seed: int
    base: str = ""
    body: str = ""
    starts: Sequence[str] = ()


class SearchRunner:
    """Runs searches, on the model's cluster if it has one. Finished searches are not repeated."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._checkpoints = Checkpoints(model, "searches")

    def run(self, tasks: Sequence[SearchTask]) -> Iterator[SearchResult]:
        model, paths = self._model, [self._get_path(task) for task in tasks]
        # Tasks are pickled together, so that an SAE which they share is sent once.
        return spread(model, lambda i: _run_task(model, tasks[i], paths[i]), range(len(tasks)))

    def delete_all(self) -> None:
        """Delete the stored results."""
        self._checkpoints.delete_all()

    def _get_path(self, task: SearchTask) -> Path | None:
        """Identify the readout by its values on sample texts, since it can be arbitrary code."""
        target, texts = (
            task.target,
            sample_random_texts(self._model.vocabulary, _SAMPLE_COUNT, 8, seed=0),
        )
        states_by_text = target.stream_states(self._model, [task.base or ".", *texts])
        values = sorted(
            (i, float(target(*states)), float(target.compute_surrogate(*states)))
            for i, states in states_by_text
        )
        settings = {name: value for name, value in vars(task).items() if name != "target"}
        return self._checkpoints.get_path(target.description, target.site, values, settings)


def _run_task(model: Model, task: SearchTask, path: Path | None) -> SearchResult:
    arguments = vars(task) | asdict(task.config)
    del arguments["config"]
    return load_or_compute(path, _RESULT_ADAPTER, lambda: minimize(model, **arguments))
