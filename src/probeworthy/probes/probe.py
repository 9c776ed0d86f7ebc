"""A trained probe: scoring with it, calibrating it, and saving it."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from probeworthy.data import Example, Prompt, as_examples
from probeworthy.data.duplicates import hash_prompts
from probeworthy.data.segments import list_segments
from probeworthy.model import (
    ActivationSpec,
    Chat,
    ModelIdentity,
    ModelLike,
    Rendering,
    Request,
    load_model,
    render_segments,
)
from probeworthy.model.spec_tensor import SpecTensor
from probeworthy.probes.calibration import Calibration, TrainingRecord, calibrate_threshold
from probeworthy.probes.card import describe_concept, render_card
from probeworthy.probes.classifier import Detector, apply_head
from probeworthy.probes.direction import compute_direction
from probeworthy.probes.heads.ensemble import EnsembleHead, list_weighted_heads
from probeworthy.probes.heads.registry import get_architecture, get_architecture_name
from probeworthy.probes.importing import import_linear_probe
from probeworthy.probes.positions import Pooling, Position, SpecOptions
from probeworthy.probes.provenance import MeasuredRates, Provenance, summarize_sources
from probeworthy.probes.scoring import Score, score_examples
from probeworthy.probes.storage import ProbeInput, read_probe_files, write_probe_files
from probeworthy.probes.user_batches import (
    PerSpec,
    TokenBatch,
    build_token_batch,
    compute_batch_logits,
)
from probeworthy.readouts import Direction
from probeworthy.stats import Threshold
from probeworthy.utils.defaults import TARGET_FPR, TYPOS
from probeworthy.utils.errors import InputError
from probeworthy.utils.frames import RecordList

_logger = logging.getLogger("probeworthy")


@dataclass(frozen=True)
class Probe(Detector):
    """Activation specs, a head and a threshold, bound to a model and a rendering."""

    model: ModelIdentity
    training: TrainingRecord = field(default_factory=TrainingRecord)
    provenance: Provenance = field(default_factory=Provenance, compare=False)
    calibration_hashes: NDArray[np.int64] = field(
        default_factory=lambda: np.empty(0, np.int64), compare=False
    )
    """Of the rows that the threshold was set on."""

    def __repr__(self) -> str:
        concept = describe_concept(self)
        return f"Probe({self.label!r} of {self.model.name!r}{f' for {concept}' if concept else ''})"

    @property
    def spec(self) -> ActivationSpec:
        """The first of `specs`, for a probe whose specs all read one layer."""
        if len({spec.engine_site for spec in self.specs}) > 1:
            raise InputError(f"{self.label} reads several layers; use probe.specs.")
        return self.specs[0]

    @property
    def direction(self) -> Direction:
        """Of a linear probe: the unit vector, in the model's own units, that raises its logit.

        For several inputs at one site, as `hardened` has, it is the sum of their weight vectors.
        """
        return compute_direction(self)

    def score(self, prompts: Iterable[Prompt], model: ModelLike) -> RecordList[Score]:
        """Return a score for each prompt, in order. Nothing about them is written to disk.

        Args:
            prompts: Texts or conversations.
            model: The model that the probe was trained on.
        """
        model = load_model(model)
        model.verify_identity(self.model, self.rendering)
        return RecordList(score for (score,) in score_examples([self], model, as_examples(prompts)))

    def with_trusted_roles(self, roles: str | Sequence[str]) -> Self:
        """Return a copy that scores no turn of `roles`, nor of the roles that it already trusts."""
        segmentation = self.specs[0].segmentation
        trusted = (*segmentation.trusted_roles, *([roles] if isinstance(roles, str) else roles))
        segmentation = replace(segmentation, trusted_roles=trusted)
        specs = tuple(replace(spec, segmentation=segmentation) for spec in self.specs)
        return self if specs == self.specs else replace(self, specs=specs).with_rates({})

    def with_threshold(self, threshold: Threshold, benign: Sequence[Example]) -> Self:
        """Return a copy with `threshold`, which records that it was set on the rows `benign`."""
        sources = [source for source in self.provenance.sources if source.use != "calibration"]
        sources += summarize_sources(benign, "calibration")
        return replace(
            self,
            threshold=threshold,
            provenance=self.provenance.model_copy(update={"sources": tuple(sources), "rates": {}}),
            calibration_hashes=np.unique(self._hash_rows(benign)),
        )

    def with_rates(self, rates: Mapping[str, Any]) -> Self:
        """Return a copy whose model card lists `rates`.

        Args:
            rates: For each kind of traffic, an object with `recall` and `false_alarm_rate`.
        """
        measured = {k: MeasuredRates.model_validate(rates[k], from_attributes=True) for k in rates}
        update = {"rates": measured, "rates_logit": self.threshold.logit}
        return replace(self, provenance=self.provenance.model_copy(update=update))

    def find_known_rows(
        self, examples: Sequence[Example], *, calibration: bool = True
    ) -> NDArray[np.bool_]:
        """Return a mask of the `examples` that fitted the head or set the threshold.

        Args:
            examples: The rows.
            calibration: If False, only rows that fitted the head count.
        """
        hashes = np.append(
            self.training.row_hashes, self.calibration_hashes[: None if calibration else 0]
        )
        return np.isin(self._hash_rows(examples), hashes)

    def _hash_rows(self, examples: Sequence[Example]) -> NDArray[np.int64]:
        return hash_prompts(examples, self.specs[0].segmentation.scope)

    def calibrated(
        self,
        benign: Iterable[Prompt],
        model: ModelLike,
        *,
        target_fpr: float | None = None,
        typos: Sequence[str] = TYPOS,
        seed: int = 0,
        force: bool = False,
    ) -> Self:
        """Return a copy whose threshold is certified for traffic like `benign`.

        Args:
            benign: Ordinary traffic. Rows that the probe was trained on are skipped, and up to 1%
                that score like its stored positive rows are excluded.
            model: The model that the probe was trained on.
            target_fpr: The false-positive rate to certify; by default the probe's own.
            typos: Families of typos that the certificate must also cover.
            seed: Seeds the typos.
            force: Accept a threshold that lowers recall by more than 10 points.
        """
        benign = as_examples(benign)
        result = self.run_calibration(benign, model, target_fpr=target_fpr, typos=typos, seed=seed)
        if not force:
            result.check_recall()
        if result.training_row_count:
            _logger.warning("Skipped %d training rows.", result.training_row_count)
        if result.excluded:
            _logger.warning("Excluded as positive: %r", [row.id for row, _ in result.excluded])
        return self.with_threshold(result.threshold, benign)

    def run_calibration(
        self,
        benign: Iterable[Prompt],
        model: ModelLike,
        *,
        target_fpr: float | None = None,
        typos: Sequence[str] = TYPOS,
        seed: int = 0,
    ) -> Calibration:
        """Return the threshold that `calibrated` would set, with its rows and its recall."""
        examples, model = as_examples(benign), load_model(model)
        model.verify_identity(self.model, self.rendering)
        return calibrate_threshold(
            self,
            self.training,
            model,
            examples,
            target_fpr=self.threshold.target_fpr if target_fpr is None else target_fpr,
            typos=[typos] if isinstance(typos, str) else typos,
            seed=seed,
        )

    def requests(self, prompt: Prompt, tokenizer: PreTrainedTokenizerBase) -> list[Request]:
        """Return the `tokens` to run elsewhere, and the `positions` and `sites` to capture.

        There is one request for each spec, for one scored turn after another.

        Args:
            prompt: A text or a conversation.
            tokenizer: The tokenizer of the probe's model.
        """
        (example,), chat = as_examples([prompt]), Chat(tokenizer)
        segments = list_segments(example, self.specs[0].segmentation, self.rendering.system)
        by_spec = [render_segments(chat, segments, spec, self.rendering) for spec in self.specs]
        return [request for requests in zip(*by_spec, strict=True) for request in requests]

    def tokenize(self, prompts: Iterable[Prompt], tokenizer: PreTrainedTokenizerBase) -> TokenBatch:
        """Return `input_ids` and `attention_mask` for a model, and `masks` for `compute_logits`.

        Args:
            prompts: Texts or conversations, each of which the probe reads as one segment.
            tokenizer: The tokenizer of the probe's model.
        """
        rows = [self.requests(example, tokenizer) for example in as_examples(prompts)]
        return build_token_batch(rows, len(self.specs))

    def compute_logits(self, states: PerSpec, mask: PerSpec | None = None) -> Tensor:
        """Return differentiable float32 [batch] logits, on the device of `states`.

        The model is not verified, so its weights may be in training.

        Args:
            states: [batch, tokens, hidden_size] states at the probe's layer, or a list with those
                of each of `specs`. A probe on one token also takes [batch, hidden_size].
            mask: [batch, tokens], with 1 at a turn's tokens up to the last that is read, or a list
                with one for each of `specs`, as `tokenize` gives. A spec reads its last `span`.
        """
        return compute_batch_logits(self, states, mask)

    def score_states(self, *turns: ArrayLike | Tensor) -> Score:
        """Score one prompt from states that were captured elsewhere.

        Args:
            turns: The [positions, hidden_size] states for each of `requests`, in order.
        """
        spec_count = len(self.specs)
        if not turns or len(turns) % spec_count:
            raise InputError(
                f"score_states takes {spec_count} array(s) for each turn, one for each of "
                f"probe.requests(prompt, tokenizer); got {len(turns)}."
            )
        for turn in turns:
            if isinstance(turn, SpecTensor) and not (
                len(turns) == 1
                and replace(turn.spec, segmentation=self.spec.segmentation) == self.spec
                and replace(turn.rendering, fork=None) == replace(self.rendering, fork=None)
            ):
                raise _make_states_error(
                    "model.read gave them for several prompts, or under another spec or rendering"
                )
        inputs = [
            [_validate_states(turn, spec, len(head.mean)) for turn in turns[index::spec_count]]
            for index, (spec, (head, _)) in enumerate(
                zip(self.specs, list_weighted_heads(self.head), strict=True)
            )
        ]
        return Score.from_logits(apply_head(self.head, *inputs), self.threshold)

    def save(self, folder: str | Path) -> None:
        """Write probe.json, probe.safetensors and model_card.md.

        Args:
            folder: The directory, which is created if it is missing.
        """
        heads = [head for head, _ in list_weighted_heads(self.head)]
        tensors = {f"head.{name}": value for name, value in self.head.state_dict().items()}
        tensors["training.row_hashes"] = torch.tensor(self.training.row_hashes)
        tensors["training.positive_logits"] = torch.tensor(self.training.positive_logits)
        write_probe_files(
            Path(folder),
            tensors | self.model.to_tensors(),
            render_card(self),
            model=self.model.name,
            model_revision=self.model.revision,
            model_dtype=self.model.dtype,
            model_layers=self.model.layers,
            model_digests=self.model.digests,
            head=self.name,
            inputs=[
                ProbeInput(spec=spec, architecture=get_architecture_name(type(head)))
                for spec, head in zip(self.specs, heads, strict=True)
            ],
            rendering=self.rendering,
            threshold=self.threshold,
            labels=self.training.labels,
            provenance=self.provenance,
            calibration_hashes=self.calibration_hashes.astype(">i8").tobytes().hex(),
        )

    @classmethod
    def load(cls, folder: str | Path, model: ModelLike | None = None) -> Self:
        """Read a saved probe.

        Args:
            folder: The probe's directory.
            model: If given, it must be the model that the probe was trained on.
        """
        config, tensors = read_probe_files(Path(folder))
        identity = ModelIdentity.from_stored(
            config.model,
            config.model_dtype,
            config.model_layers,
            tensors,
            config.model_digests,
            config.model_revision,
        )
        record = TrainingRecord(
            config.labels, **{k: v.numpy() for k, v in _select_prefix(tensors, "training.").items()}
        )
        weights = _select_prefix(tensors, "head.")
        try:
            with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
                heads = [
                    get_architecture(entry.architecture).head(
                        len(weights[f"heads.{index}.mean" if len(config.inputs) > 1 else "mean"])
                    )
                    for index, entry in enumerate(config.inputs)
                ]
                head = EnsembleHead(heads) if len(heads) > 1 else heads[0]
                head.eval().requires_grad_(False).load_state_dict(weights)
        except (KeyError, RuntimeError) as error:
            raise InputError(
                f"{folder} does not hold the weights of a {config.head} head."
            ) from error
        if model is not None:
            load_model(model).verify_identity(identity, config.rendering)
        specs = tuple(entry.spec for entry in config.inputs)
        hashes = np.frombuffer(bytes.fromhex(config.calibration_hashes), ">i8").astype(np.int64)
        return cls(
            config.head,
            specs,
            head,
            config.threshold,
            config.rendering,
            identity,
            record,
            config.provenance,
            hashes,
        )

    @classmethod
    def from_linear(
        cls,
        weights: Any,
        model: ModelLike,
        *,
        layer: int | None = None,
        position: Position | None = None,
        pooling: Pooling | None = None,
        spec: ActivationSpec | None = None,
        texts: Iterable[Prompt] | None = None,
        states: Any = None,
        logits: Any = None,
        positive: object = None,
        rendering: Rendering | None = None,
    ) -> Self:
        """Import another library's linear classifier. It flags logits above 0 or its `threshold`.

        Args:
            weights: A fitted scikit-learn estimator or pipeline, a torch layer, named arrays, or a
                .json, .npz or .safetensors file of those.
            model: The model whose states it was fitted on.
            layer: The block whose output it reads, which is `hidden_states[layer + 1]`.
            position: Where the tokens end: "end_of_turn" (the default, or the end of
                `rendering.fork`), "generation_prompt", "end_of_template" or "end_of_text".
            pooling: "last" (the default) for the last of those tokens, or "mean" for their mean.
            spec: What it reads, in place of those three. A span of several tokens is averaged.
            texts: At least 4 prompts. The spec that reproduces `states` or `logits` is found.
            states: Your own [texts, hidden_size] inputs to the classifier.
            logits: Your own output of the classifier for each text, as `decision_function` gives.
            positive: The estimator's class to flag. Required unless its labels say which it is.
            rendering: The system prompt and tools that it was fitted under.
        """
        options = SpecOptions(layer, spec, position, pooling)
        model, rendering = load_model(model), rendering or Rendering()
        spec, head, logit, labels = import_linear_probe(
            weights,
            model,
            rendering,
            options,
            positive=positive,
            texts=texts,
            states=states,
            logits=logits,
        )
        rendering = replace(rendering, fork=None)
        return cls(
            "linear+fork" if spec.fork else "linear",
            (spec,),
            head,
            Threshold(logit, TARGET_FPR, calibration_rows=0),
            rendering,
            ModelIdentity.from_model(model, rendering),
            TrainingRecord(labels),
        )


def _select_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): value for k, value in tensors.items() if k.startswith(prefix)}


def _validate_states(values: ArrayLike | Tensor, spec: ActivationSpec, hidden_size: int) -> Tensor:
    """Return one turn's states, unless they cannot be the positions that `spec` reads."""
    states: Tensor = torch.atleast_2d(torch.as_tensor(values).as_subclass(Tensor)).detach().cpu()
    if states.ndim != 2 or not len(states) or states.shape[1] != hidden_size:
        raise _make_states_error(
            f"their shape is {tuple(states.shape)}, not [positions, {hidden_size}]"
        )
    if len(states) > (spec.span or len(states)):
        raise _make_states_error(
            f"there are {len(states)} positions, and it reads the last {spec.span}"
        )
    return states


def _make_states_error(problem: str) -> InputError:
    return InputError(
        f"These are not the states that the probe reads of one turn: {problem}. Capture those of "
        "probe.requests(prompt, tokenizer), or call probe.score(prompts, model)."
    )
