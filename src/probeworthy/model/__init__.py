"""Loading a model, rendering chats for it, running it, and storing what it computed."""

from probeworthy.model.activations import Activations, get_lengths, select_rows
from probeworthy.model.backend import Backend, FinishReason, Generation, Reads, TokenStates
from probeworthy.model.chat.chat import Chat
from probeworthy.model.chat.rendering import Fork, ForkRole, Rendering
from probeworthy.model.chat.vocabulary import Tokens, Vocabulary
from probeworthy.model.chunking import chunk_examples
from probeworthy.model.distribution import spread
from probeworthy.model.engine.engine import Engine
from probeworthy.model.engine.exactness import compute_relative_error
from probeworthy.model.engine.request import (
    CachedPrefix,
    Gradient,
    Prefix,
    Request,
    count_common_prefix,
)
from probeworthy.model.engine.sites import EMBEDDINGS, FINAL, LOGITS, Edit, Site, States
from probeworthy.model.engine.transfers import to_device
from probeworthy.model.export import export_activations
from probeworthy.model.identity import ModelIdentity
from probeworthy.model.loading import Dtype, ModelLike, load_model
from probeworthy.model.model import Model
from probeworthy.model.requests import render_segments
from probeworthy.model.spec import ActivationSpec
from probeworthy.model.store import (
    ActivationStore,
    Checkpoints,
    StoredStates,
    count_computed_tokens,
    load_or_compute,
    measure_seconds_per_token,
)

__all__ = [
    "EMBEDDINGS",
    "FINAL",
    "LOGITS",
    "ActivationSpec",
    "ActivationStore",
    "Activations",
    "Backend",
    "CachedPrefix",
    "Chat",
    "Checkpoints",
    "Dtype",
    "Edit",
    "Engine",
    "FinishReason",
    "Fork",
    "ForkRole",
    "Generation",
    "Gradient",
    "Model",
    "ModelIdentity",
    "ModelLike",
    "Prefix",
    "Reads",
    "Rendering",
    "Request",
    "Site",
    "States",
    "StoredStates",
    "TokenStates",
    "Tokens",
    "Vocabulary",
    "chunk_examples",
    "compute_relative_error",
    "count_common_prefix",
    "count_computed_tokens",
    "export_activations",
    "get_lengths",
    "load_model",
    "load_or_compute",
    "measure_seconds_per_token",
    "render_segments",
    "select_rows",
    "spread",
    "to_device",
]
