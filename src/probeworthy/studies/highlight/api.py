"""`pw.highlight_tokens`, and its result."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probeworthy.latents import LogitGap, ProbeLogit, Readout
from probeworthy.model import ModelLike, load_model
from probeworthy.probes import Probe
from probeworthy.report.charts import format_token_style
from probeworthy.report.page import render_page
from probeworthy.utils.errors import InputError

_MAX_DISPLAYED_TEXTS = 50


@dataclass(frozen=True, repr=False)
class TokenValues:
    """Each text's tokens, each with a readout's value for the text up to that token."""

    texts: list[list[tuple[str, float]]]
    center: float
    """The value that has no colour."""
    description: str

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each token."""
        rows = [(i, j, *token) for i, text in enumerate(self.texts) for j, token in enumerate(text)]
        return pd.DataFrame(rows, columns=["text_index", "token_index", "token", "value"])

    def __repr__(self) -> str:
        return f"TokenValues({len(self.texts):,} text(s), by {self.description})"

    def _repr_html_(self) -> str:
        values = [value for text in self.texts for _, value in text]
        low, high = min(*values, self.center), max(*values, self.center)

        def format_style(value: float) -> str:
            """Each side has its own scale, so that an outlier on one does not blank the other."""
            limit = high if value > self.center else low
            return format_token_style(self.center, abs(limit - self.center), value)

        return render_page(
            __package__,
            "tokens.html",
            result=self,
            texts=self.texts[:_MAX_DISPLAYED_TEXTS],
            legend=sorted({low, self.center, high}),
            format_style=format_style,
        )


def highlight_tokens(
    model: ModelLike,
    texts: str | Iterable[str],
    readout: Readout | Probe,
    *,
    center: float | None = None,
) -> TokenValues:
    """Colour each token by the value of `readout` for the text up to that token.

    Args:
        model: A model, or its name.
        texts: One text, or several, which share a colour scale.
        readout: Any readout, or a probe whose logit is shown.
        center: The value that has no colour. By default it is a probe's threshold, 0 for a logit
            gap, a readout's lower bound if it has one, and otherwise the median of all values.
    """
    texts, model = [texts] if isinstance(texts, str) else list(texts), load_model(model)
    if not texts or not all(isinstance(text, str) and text for text in texts):
        raise InputError("texts must be one or more strings that are not empty.")
    if isinstance(readout, Probe):
        center = readout.threshold.logit if center is None else center
        readout = ProbeLogit(readout, model)
    if not isinstance(readout, Readout):
        raise InputError("readout must be a probe or a readout, such as Direction(vector, layer).")
    tokens = [readout.measure_tokens(model, text) for text in texts]
    if center is None:
        center = 0 if isinstance(readout, LogitGap) else readout.floor
    if center is None:
        center = float(np.median([value for text in tokens for _, value in text]))
    return TokenValues(tokens, center, readout.description)
