"""Train a small TopK sparse autoencoder on one layer of a model, with sae-lens.

    python examples/train_sae.py my-sae corpus.txt
    probeworthy suppress --sae my-sae

Without text files, it trains on the packaged prose and example prompts, which are too few for
more than a trial.
"""

import argparse
from collections.abc import Iterator

import torch
from sae_lens import TopKTrainingSAE, TopKTrainingSAEConfig
from sae_lens.config import SAETrainerConfig
from sae_lens.saes.sae import SAEMetadata
from sae_lens.training.sae_trainer import SAETrainer

import probeworthy as pw
from probeworthy.data import load_corpus
from probeworthy.latents import read_plain
from probeworthy.model import Site

BATCH = 512
WORDS = 48


def read_states(model: pw.Model, texts: list[str], layer: int, tokens: int) -> torch.Tensor:
    """[tokens, d] states of the beginnings of randomly chosen texts."""
    selected, remaining_tokens = [], tokens
    for row in torch.randperm(len(texts)).tolist():
        selected.append(" ".join(texts[row].split()[:WORDS]))
        remaining_tokens -= len(model.vocabulary.encode(selected[-1:])[0])
        if remaining_tokens <= 0:
            break
    return torch.cat([states for _, states in read_plain(model, selected, Site(layer), last=None)])


def sample_batches(states: torch.Tensor) -> Iterator[torch.Tensor]:
    while True:
        yield states[torch.randint(len(states), (BATCH,))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", help="the folder to write")
    parser.add_argument(
        "texts", nargs="*", help="files of text, in any format that probeworthy reads"
    )
    parser.add_argument("--model")
    parser.add_argument("--layer", type=int, default=15)
    parser.add_argument("--tokens", type=int, default=100_000)
    parser.add_argument("--features", type=int, default=2048)
    parser.add_argument("--active", type=int, default=24)
    parser.add_argument("--steps", type=int, default=1000)
    args = parser.parse_args()

    torch.manual_seed(0)
    model = pw.load_model(args.model)
    texts = load_corpus(args.texts or None) + [row.text for row in pw.load_data()]
    states = read_states(model, texts, args.layer, args.tokens)
    held_out, train = states.tensor_split([len(states) // 20])

    config = TopKTrainingSAEConfig(
        d_in=model.width,
        d_sae=args.features,
        k=args.active,
        normalize_activations="expected_average_only_in",
        metadata=SAEMetadata(
            model_name=model.name, hook_name=f"blocks.{args.layer}.hook_resid_post"
        ),
    )
    schedule = SAETrainerConfig(
        total_training_samples=args.steps * BATCH,
        train_batch_size_samples=BATCH,
        lr=2e-3,
        lr_end=2e-4,
        lr_decay_steps=args.steps // 5,
        dead_feature_window=100,
        n_batches_for_norm_estimate=20,
    )
    sae = SAETrainer(schedule, TopKTrainingSAE(config), sample_batches(train)).fit()
    sae.save_inference_model(args.out)

    with torch.no_grad():
        explained = 1 - (sae(held_out) - held_out).square().mean(0).sum() / held_out.var(0).sum()
    print(f"Trained on {len(train):,} tokens; {explained:.0%} of held-out variance is explained.")


if __name__ == "__main__":
    main()
