"""A probe's logit as a readout."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

from torch import Tensor

from probeworthy.data import Prompt, as_examples
from probeworthy.data.segments import list_segments
from probeworthy.model import Model, Request, render_segments
from probeworthy.probes import Detector, Probe
from probeworthy.readouts import Readout
from probeworthy.readouts.inputs import wrap_text
from probeworthy.utils.errors import InputError


class DetectorLogit(Readout):
    """A detector's logit for the prompt that `build_prompt` makes of a text.

    As in scoring, it is the maximum over the prompt's segments. Each spec of each is one input.
    """

    def __init__(self, detector: Detector, build_prompt: Callable[[str], Prompt] = str) -> None:
        self.probe, self._build_prompt = detector, build_prompt
        self.site = max(detector.specs, key=lambda spec: spec.layer).engine_site
        layers = " and ".join(dict.fromkeys(str(spec.layer) for spec in detector.specs))
        self.description = f"the logit of a saved {detector.name} probe at layer {layers}"

    def build_inputs(self, model: Model, texts: Sequence[str]) -> list[list[Request]]:
        specs, rendering = self.probe.specs, self.probe.rendering
        examples = as_examples(map(self._build_prompt, texts))
        rows = [list_segments(row, specs[0].segmentation, rendering.system) for row in examples]
        if not all(rows):
            raise InputError("This probe trusts the user role, so it does not score a prompt.")
        segments = [segment for row in rows for segment in row]
        by_spec = (render_segments(model.chat, segments, spec, rendering) for spec in specs)
        by_segment = zip(*by_spec, strict=True)
        return [[r for requests in islice(by_segment, len(row)) for r in requests] for row in rows]

    def __call__(self, *states: Tensor) -> Tensor:
        spec_count = len(self.probe.specs)
        logits: Tensor = self.probe.head(*(states[i::spec_count] for i in range(spec_count)))
        return logits.max().to(states[0])


class ProbeLogit(DetectorLogit):
    """A saved probe's logit for a text that is sent as one user turn, or as one answer."""

    def __init__(self, probe: Probe, model: Model) -> None:
        model.verify_identity(probe.model, probe.rendering)
        super().__init__(probe, partial(wrap_text, probe.specs[0]))
