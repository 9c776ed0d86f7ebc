"""Baseline (d): the suppression paper's search, implemented directly on transformers.

Each candidate takes one pass, for all three terms. None is scored twice, and the four branches'
gradients are one batch. It draws the same random numbers as `gcg`, so both try the same prompts.
"""

import torch
from torch.nn.functional import nll_loss

from probeworthy.model.engine.sites import find_blocks, find_neurons
from probeworthy.search.archive import KL_WEIGHT
from probeworthy.search.texts import filter_admissible

WEIGHTS = (0, 0.5, 1, 2)
TOP_K = 128


class ReferenceSearch:
    """A search from `start`, which is also the base of its KL term. `rows` go through a pass."""

    def __init__(self, model, latent, null, start, *, batch, seed, rows=64):
        if not model.vocabulary.bos:
            raise SystemExit("The plain recipe needs a tokenizer with a BOS token.")
        self.module, self.vocabulary = model.module, model.vocabulary
        self.latent, self.null, self.batch, self.rows = latent, null, batch, rows
        self.generator = torch.Generator().manual_seed(seed)
        torch.randint(2**31, (), generator=self.generator)  # `minimize` draws one for its start
        self.prompts = self.vocabulary.encode([start])
        with torch.no_grad():
            self.base = self._forward(self._embed(self.prompts))[1][0, -1]
        self.terms = self.score(self.prompts)
        """[prompts, 3]: z, XE and KL."""

    def take_step(self):
        """Try a batch of swaps for each weight, and return how many prompts were scored."""
        weights = torch.tensor([(1, weight, KL_WEIGHT) for weight in WEIGHTS])
        parents = [self.prompts[index] for index in (self.terms @ weights.T).argmin(0)]
        length, writable = len(parents[0]), self.vocabulary.writable
        proposals = []
        for parent, changes in zip(
            parents, self._compute_cost_changes(parents, weights), strict=True
        ):
            size = min(TOP_K, int(writable.sum()))
            best = changes.masked_fill(~writable, torch.inf).topk(size, largest=False).indices
            positions = torch.randint(length, (self.batch,), generator=self.generator)
            ranks = torch.randint(size, (self.batch,), generator=self.generator)
            for position, token in zip(
                positions.tolist(), best[positions, ranks].tolist(), strict=True
            ):
                proposals.append((*parent[:position], token, *parent[position + 1 :]))
        seen = set(self.prompts)
        if new := filter_admissible(
            self.vocabulary, (p for p in proposals if p not in seen), length
        ):
            self.prompts += new
            self.terms = torch.cat([self.terms, self.score(new)])
        return len(new)

    def get_best_fluent_z(self, max_xe):
        """The lowest z so far among fluent prompts, or None."""
        z, xe, _ = self.terms.T
        return float(z[xe < max_xe].min()) if (xe < max_xe).any() else None

    @torch.inference_mode()
    def score(self, prompts):
        chunks = [prompts[first : first + self.rows] for first in range(0, len(prompts), self.rows)]
        return torch.cat(
            [self._compute_terms(chunk, self._embed(chunk))[0] for chunk in chunks]
        ).cpu()

    def _compute_cost_changes(self, parents, weights):
        """[parents, length, tokens] gradients at one-hot tokens, as inputs and as XE's targets."""
        embedded = self._embed(parents).detach().requires_grad_()
        terms, log_probs = self._compute_terms(parents, embedded)
        weights = weights.to(terms)
        (gradients,) = torch.autograd.grad((terms * weights).sum(), embedded)
        table = self.vocabulary.embeddings
        target_gradients = weights[:, 1, None, None] * log_probs[:, :-1, : len(table)].detach()
        return ((gradients[:, 1:] @ table.T).float() - target_gradients / len(parents[0])).cpu()

    def _compute_terms(self, prompts, embedded):
        states, log_probs = self._forward(embedded)
        z = (self.latent.activity(states[:, -1].float()) - self.null.mean) / self.null.scale
        targets = torch.tensor([(*prompt, -100) for prompt in prompts], device=log_probs.device)
        nll = nll_loss(log_probs.flatten(0, 1), targets.flatten(), reduction="none")
        xe = nll.view(targets.shape)[:, :-1].mean(1)
        kl = (log_probs[:, -1].exp() * (log_probs[:, -1] - self.base)).sum(1)
        return torch.stack([z.to(xe), xe, kl], dim=1), log_probs

    def _embed(self, prompts):
        tokens = torch.tensor([self.vocabulary.bos + prompt for prompt in prompts])
        return self.module.get_input_embeddings()(tokens.to(self.module.device))

    def _forward(self, embedded):
        site, seen = self.latent.site, []
        block = find_blocks(self.module)[site.layer]
        if site.kind == "neurons":
            hook = find_neurons(block).register_forward_pre_hook(lambda _, args: seen.append(args))
        else:
            hook = block.register_forward_hook(lambda _, args, output: seen.append(output))
        with hook:
            logits = self.module(inputs_embeds=embedded, use_cache=False).logits
        states = seen[0][0] if isinstance(seen[0], tuple) else seen[0]
        return states, logits.float().log_softmax(-1)
