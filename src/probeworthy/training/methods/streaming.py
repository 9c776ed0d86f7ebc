"""The default method for answers: streaming heads at several depths."""

from collections.abc import Sequence
from functools import partial
from itertools import compress, cycle, islice

from probeworthy.data import as_examples, load_data, load_distractors
from probeworthy.data.packaged import load_packaged_rows
from probeworthy.model import ActivationSpec
from probeworthy.probes.heads.streaming import StreamingMlp
from probeworthy.training.methods.augmented import AugmentedMethod
from probeworthy.training.methods.base import Method
from probeworthy.training.methods.ensemble import EnsembleMethod
from probeworthy.training.methods.network import NetworkMethod
from probeworthy.training.methods.packaged import drop_conflicting_samples
from probeworthy.training.task import TrainingTask
from probeworthy.training.variants import PackagedRows
from probeworthy.utils import defaults

_DEPTHS = (0.4, 0.5, 0.6)
_WINDOW_TOKENS = 32  # more accurate than 16, and still a short delay
_PASSAGE_COUNTS = (1, 2, 3)


def build_streaming_method(
    task: TrainingTask, layers: Sequence[int], packaged_rows: bool
) -> Method:
    """Return an ensemble with one head for each of `layers`, or else of three middle layers."""
    layers = layers or sorted({task.model.get_layer_at_depth(depth) for depth in _DEPTHS})
    specs = [ActivationSpec(layer, span=None) for layer in layers]
    create_head = partial(StreamingMlp, window=_WINDOW_TOKENS)
    members = [
        NetworkMethod(create_head, s, description=f"an MLP at layer {s.layer}") for s in specs
    ]
    method = EnsembleMethod(members, defaults.HARDENED)
    if not packaged_rows:
        return method
    variants = [_build_long_answers(task, task.resolve_spec(specs[0]))]
    return AugmentedMethod(
        method, variants, sample_filter=drop_conflicting_samples, suffix="", phrase=""
    )


def _build_long_answers(task: TrainingTask, spec: ActivationSpec) -> PackagedRows:
    """Return long benign answers: a head that never saw any would flag some of their windows."""
    passages, counts = iter(load_distractors("training")), cycle(_PASSAGE_COUNTS)
    prompts = [row for row in load_packaged_rows("neutral") if row.source == "follow_ups"]
    rows = as_examples(
        [*prompt.messages, {"role": "assistant", "content": answer}]
        for prompt in prompts
        if (answer := "\n\n".join(islice(passages, next(counts))))
    )
    rows += [row for row in load_data(label_scope="response") if row.source == "everyday"]
    fitting_rows = list(compress(rows, task.model.fits_context(rows, spec, task.rendering)))
    return PackagedRows("packaged answers", task.drop_known_rows(fitting_rows))
