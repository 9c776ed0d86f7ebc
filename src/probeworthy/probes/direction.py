"""A linear probe's weights as a direction in the model's own units."""

import torch

from probeworthy.model import ActivationSpec
from probeworthy.probes.classifier import Detector
from probeworthy.probes.heads import Linear
from probeworthy.probes.heads.ensemble import list_weighted_heads
from probeworthy.probes.heads.streaming import StreamingLinear
from probeworthy.readouts import Direction
from probeworthy.utils.errors import InputError


def compute_direction(detector: Detector) -> Direction:
    """Return the gradient of the logit with respect to a vector that is added to every token.

    A head standardises its input, so that is its weight divided by its scale.
    """
    vectors = [
        weight * head.readout.weight[0] / head.scale
        for head, weight in list_weighted_heads(detector.head)
        if isinstance(head, Linear | StreamingLinear)
    ]
    spec, sites = detector.specs[0], {spec.engine_site for spec in detector.specs}
    if len(vectors) < len(detector.specs) or len(sites) > 1:
        raise InputError(
            f"{detector.label} is not linear in the states of one layer, so it has no direction. "
            "Train one with head='linear', or use pw.Direction.fit."
        )
    if spec.segmentation.scope == "response":  # a direction reads a prompt's last position
        spec = ActivationSpec(spec.layer, spec.site)
    rendering = detector.rendering if spec.chat_template else None
    return Direction(torch.stack(vectors).sum(0), spec, rendering=rendering)
