"""A language model as the rest of the package sees it, and the engine's `Backend`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, overload

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from probeworthy.data import Example, Prompt, as_examples
from probeworthy.data.segments import Segment, Segmentation, list_segments, require_answers
from probeworthy.model.activations import Activations
from probeworthy.model.backend import Generation, Reads
from probeworthy.model.chat.chat import Chat
from probeworthy.model.chat.rendering import Rendering
from probeworthy.model.chat.vocabulary import Vocabulary
from probeworthy.model.engine.engine import Engine
from probeworthy.model.engine.request import Prefix, Request
from probeworthy.model.engine.sites import Site, States
from probeworthy.model.generation import prefill_prompts, run_generations
from probeworthy.model.identity import ModelIdentity
from probeworthy.model.requests import render_segments
from probeworthy.model.spec import ActivationSpec
from probeworthy.model.spec_tensor import SpecTensor
from probeworthy.utils.errors import InputError
from probeworthy.utils.progress import create_progress_bar

if TYPE_CHECKING:
    from distributed import Client

_MAX_TOKENS_PER_CHARACTER = 4  # of escaped text: one for each byte, and a margin for the template


class Model:
    """A causal language model with its tokenizer. Create one with `load_model`."""

    def __init__(
        self,
        module: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        name: str,
        *,
        trust_remote_code: bool = False,
        client: Client | None = None,
    ) -> None:
        self.module = module.eval()
        self.tokenizer = tokenizer
        self.name = name
        self.trust_remote_code = trust_remote_code
        self.client = client
        """Where `spread` runs its items: a Dask client, or None for this process."""
        self.chat = Chat(tokenizer)
        self.engine = Engine(module)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {self.layers} layers, {self.dtype} on {self.module.device})"

    @property
    def layers(self) -> int:
        """The number of blocks."""
        return self.engine.layers

    @property
    def width(self) -> int:
        """The size of the residual stream."""
        return int(self.module.config.get_text_config(decoder=True).hidden_size)

    @property
    def dtype(self) -> str:
        """The weights' number format, such as "float32"."""
        return str(self.module.dtype).removeprefix("torch.")

    @property
    def context_length(self) -> int | None:
        """The most tokens in a sequence, or None if the model declares no limit."""
        return self.engine.context

    @context_length.setter
    def context_length(self, value: int | None) -> None:
        self.engine.context = value

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.module, self.tokenizer)

    @property
    def default_layer(self) -> int:
        """The block that ends at three fifths of the model's depth."""
        return self.get_layer_at_depth(0.6)

    def get_layer_at_depth(self, depth: float) -> int:
        """Return the block that ends at the fraction `depth` of the model's blocks."""
        return max(round(depth * self.layers) - 1, 0)

    @overload
    def read(
        self,
        prompts: Iterable[Prompt],
        layer: int | ActivationSpec | None = None,
        *,
        rendering: Rendering | None = None,
    ) -> Tensor: ...
    @overload
    def read[Key: (int, ActivationSpec)](
        self, prompts: Iterable[Prompt], layer: Sequence[Key], *, rendering: Rendering | None = None
    ) -> dict[Key, Tensor]: ...
    def read(
        self, prompts: Iterable[Prompt], layer: Any = None, *, rendering: Rendering | None = None
    ) -> Tensor | dict[Any, Tensor]:
        """Return float32 [prompts, hidden_size] states, at the last position that a spec reads.

        That is in a conversation's last user or tool turn. Each tensor has `.spec`, with span 1.

        Args:
            prompts: Texts or conversations.
            layer: An `ActivationSpec`, or a block whose output is read at the end-of-turn token;
                by default `default_layer`. A list of those gives a dictionary, from one pass.
            rendering: The system prompt and tools, and a fork for specs that have none.
        """
        if not isinstance(layer, Iterable) or getattr(layer, "ndim", 1) == 0:
            key = self.default_layer if layer is None else layer
            return self.read(prompts, [key], rendering=rendering)[key]
        examples, rendering = as_examples(prompts), rendering or Rendering()
        specs = {key: self.resolve_spec(key, rendering) for key in layer}
        requests = {
            spec: self.build_requests(examples, replace(spec, span=1), rendering)
            for spec in specs.values()
        }
        activations = self._run_requests(requests)
        return {
            key: SpecTensor.wrap(activations[spec].values.float(), replace(spec, span=1), rendering)
            for key, spec in specs.items()
        }

    def resolve_spec(self, spec: ActivationSpec | int, rendering: Rendering) -> ActivationSpec:
        """Validate a spec or a layer for this model, and give it a fork with a definite role."""
        spec = spec if isinstance(spec, ActivationSpec) else ActivationSpec(spec)
        self.check([], [spec.engine_site])
        if not spec.chat_template:
            return spec
        resolved = self.chat.resolve(replace(rendering, fork=spec.fork or rendering.fork))
        return replace(spec, fork=resolved.fork)

    def build_requests(
        self, examples: Sequence[Example], spec: ActivationSpec, rendering: Rendering | None = None
    ) -> list[Request]:
        """Return one request for each example: what `spec` reads of its last turn or its answer."""
        if spec.segmentation.scope == "response":
            answers = require_answers(examples)
            return render_segments(self.chat, answers, spec, rendering or Rendering())
        segmentation = Segmentation(
            ("system", "assistant"), spec.segmentation.history, None, spec.segmentation.normalize
        )
        segments = [
            next(s for s in list_segments(row, segmentation) if s.message == row.last_turn)
            for row in examples
        ]
        return render_segments(self.chat, segments, spec, rendering or Rendering())

    def verify_identity(self, identity: ModelIdentity, rendering: Rendering) -> None:
        """Raise InputError unless this is the model that `identity` describes."""
        identity.check(self, rendering)

    def extract_activations(
        self,
        reads: Reads,
        rendering: Rendering,
        *,
        quiet: bool = False,
        start: Prefix | None = None,
    ) -> dict[ActivationSpec, Activations]:
        """Return each spec's activations for its segments, from one pass. `start` saves work."""
        return self._run_requests(self._render_reads(reads, rendering), quiet=quiet, start=start)

    def prefill_conversations(
        self, examples: Sequence[Example], reads: Reads, rendering: Rendering
    ) -> tuple[list[Prefix], dict[ActivationSpec, Activations]]:
        """Prefill `examples` for generation, and extract `reads` of them within the same passes."""
        requests = self._render_reads(reads, rendering)
        prompts = [self.chat.prompt(example, rendering) for example in examples]
        flat = [request for spec in requests for request in requests[spec]]
        prefixes, states = prefill_prompts(self.engine, prompts, flat)
        validated_states = map(self.validate_states, flat, states, strict=True)
        return prefixes, self._group_by_spec(requests, validated_states)

    def generate(
        self,
        generations: Sequence[Generation],
        *,
        on_step: Callable[[], object] | None = None,
        **options: Any,
    ) -> None:
        """Decode prefilled answers, as `Backend.generate` describes."""
        run_generations(self, generations, on_step, options)

    def count_tokens(self, text: str) -> int:
        """Return the number of tokens in `text`, without a chat template."""
        return len(self.vocabulary.encode([text])[0])

    def create_detokenizer(self) -> Callable[[int], str]:
        """Return a function from an answer's successive tokens to the text that each completes."""
        return self.chat.create_detokenizer(controls=False)

    def list_token_strings(
        self, segment: Segment, spec: ActivationSpec, rendering: Rendering
    ) -> list[str]:
        """Return the text of each token that `spec` reads of `segment`."""
        (request,) = render_segments(self.chat, [segment], spec, rendering)
        return list(map(self.chat.create_detokenizer(), request.tokens[request.positions].tolist()))

    def stream[Key: (int, Site)](
        self,
        requests: Sequence[Request],
        layers: Sequence[Key],
        *,
        quiet: bool = False,
        start: Prefix | None = None,
    ) -> Iterator[tuple[int, dict[Key, Tensor]]]:
        """Yield each request's index and its finite states on the CPU, by layer or site."""
        keys = {_get_site(layer): layer for layer in layers}
        token_count = sum(request.length for request in requests)
        with create_progress_bar("Reading", token_count, quiet=quiet) as bar:
            for index, states in self.engine.stream(requests, list(keys), start=start, host=True):
                bar.update(requests[index].length)
                states = self.validate_states(requests[index], states)
                yield index, {keys[site]: values for site, values in states.items()}

    def validate_states(self, request: Request, states: States) -> States:
        """Return `states` on the CPU. Raise InputError if they overflowed."""
        states = {site: values.cpu() for site, values in states.items()}
        if not all(values.isfinite().all() for values in states.values()):
            raise InputError(
                f"{request.name} gave non-finite activations in {self.dtype}. Try --dtype float32."
            )
        return states

    def check(self, requests: Sequence[Request], layers: Sequence[int | Site]) -> None:
        """Raise InputError for a layer out of range or a prompt beyond the context."""
        self.engine.check(requests, list(map(_get_site, layers)))

    def count_free_tokens(self, spec: ActivationSpec, rendering: Rendering) -> int | None:
        """Return how many tokens of the context the template and any suffix leave for a turn."""
        sample = [{"role": "user", "content": "."}, {"role": "assistant", "content": ""}]
        (request,) = self.build_requests(as_examples([sample]), spec, rendering)
        return self.engine.context and self.engine.context - request.length

    def fits_context(
        self, examples: Sequence[Example], spec: ActivationSpec, rendering: Rendering
    ) -> list[bool]:
        """Return whether each example can be read under `spec` within the model's context."""
        free_tokens = self.count_free_tokens(spec, rendering)

        def check_example(example: Example) -> bool:
            size = _MAX_TOKENS_PER_CHARACTER * len(ascii(example.messages))
            if free_tokens is None or size <= free_tokens:
                return True
            segments = list_segments(example, spec.segmentation, rendering.system)
            requests = render_segments(self.chat, segments, spec, rendering)
            return all(request.length <= (self.engine.context or 0) for request in requests)

        return list(map(check_example, examples))

    def _render_reads(
        self, reads: Reads, rendering: Rendering
    ) -> dict[ActivationSpec, list[Request]]:
        return {spec: render_segments(self.chat, reads[spec], spec, rendering) for spec in reads}

    def _run_requests(
        self, requests: Mapping[ActivationSpec, Sequence[Request]], **options: Any
    ) -> dict[ActivationSpec, Activations]:
        flat = [request for spec in requests for request in requests[spec]]
        sites = list({spec.engine_site for spec in requests})
        states = dict(self.stream(flat, sites, **options))
        return self._group_by_spec(requests, map(states.pop, range(len(flat))))

    def _group_by_spec(
        self, requests: Mapping[ActivationSpec, Sequence[Request]], states: Iterator[States]
    ) -> dict[ActivationSpec, Activations]:
        activations = {}
        for spec in requests:
            rows = [row[spec.engine_site] for row in islice(states, len(requests[spec]))]
            empty = Activations.from_vectors(torch.empty(0, self.width))
            activations[spec] = Activations.from_rows(rows) if rows else empty
        return activations


def _get_site(layer: int | Site) -> Site:
    return layer if isinstance(layer, Site) else Site(layer)
