"""Reading activations, against a naive loop, a tuned loop, nnsight and the hardware's ceiling.

Every repeat reads new prompts, so any cost per new shape is included. Times are summed.
"""

import math
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import readers
import torch
from ceiling import count_operations, measure_flop_rates
from harness import (
    create_parser,
    get_layer,
    get_tolerance,
    open_model,
    print_header,
    print_row,
    require_agreement,
    sample_rows,
    time_call,
)

import probeworthy as pw
from probeworthy.data import LONG_PROMPTS, as_examples
from probeworthy.model import ActivationStore, Request, compute_relative_error
from probeworthy.model.engine.tree import sort_depth_first

MAX_SHORT_TOKENS = 96  # without the template
PROMPT_COUNTS = {"audit": 40, "short": 160, "mixed": 80}
TYPO_FAMILIES = ("bundle", "every_second_word")


def render_requests(model, texts, fork=None):
    requests = model.chat.render(as_examples(texts), pw.Rendering(fork=fork))
    return [request.last(1) for request in requests]


def prepare_read(model, layer, texts):
    """Return probeworthy's job, and the same job as requests for the baselines."""

    def read():
        states = dict(model.stream(render_requests(model, texts), [layer], quiet=True))
        return torch.cat([states[index][layer] for index in range(len(texts))])

    return read, render_requests(model, texts)


def prepare_audit(model, layer, texts):
    """Like `prepare_read`, for clean and perturbed prompts with a fork, into an empty store."""
    perturbed = [pw.perturb(text, name, seed=0).text for name in TYPO_FAMILIES for text in texts]
    texts = list(dict.fromkeys([*texts, *perturbed]))

    def render_pairs():
        forks = render_requests(model, texts, pw.Fork())
        return zip(render_requests(model, texts), forks, strict=True)

    def read():
        requests = [request for pair in render_pairs() for request in pair]
        with tempfile.TemporaryDirectory() as directory:
            store = ActivationStore(model, Path(directory))
            return store.read(requests, [layer])[layer].load_flat()

    requests = []
    for turn, fork in render_pairs():
        merged = Request(fork.tokens, [turn.length - 1, -1])
        requests += [merged] if fork.packed.startswith(turn.packed) else [turn, fork]
    return read, requests


def sample_prompts(model, options):
    """Yield each job's name and its disjoint lists of texts: one for tuning, and one per repeat."""
    sources = [options.data] if options.data else [None, LONG_PROMPTS]
    rows = (row for source in sources for row in pw.load_data(source, labels="ignored"))
    texts = list(dict.fromkeys(row.text for row in rows))
    lengths = dict(zip(texts, map(len, model.vocabulary.encode(texts)), strict=True))
    max_length = min((model.engine.context or math.inf) / 3, options.longest)  # typos add tokens
    group_count = options.repeats + 1
    for job in PROMPT_COUNTS:
        limit = min(max_length, MAX_SHORT_TOKENS) if job == "short" else max_length
        pool = [text for text in texts if lengths[text] <= limit]
        if selected := sample_rows(pool, getattr(options, job) * group_count):
            yield job, [selected[index::group_count] for index in range(group_count)]


def run_job(model, layer, prepare, groups, forwards, options):
    """Return each side's total seconds with the token counts, and the tuned loop's batch size."""
    device, totals = model.module.device, Counter()
    batch_tokens = readers.find_best_batch_tokens(
        forwards["tuned"], device, prepare(groups[0])[1], options.sample_tokens
    )
    prepare(groups[0][:8])[0]()  # warm-up
    for repeat, texts in enumerate(groups[1:]):
        read, requests = prepare(texts)
        sides = [("ours", read)] + [
            (name, partial(readers.read_tuned, forward, device, requests, batch_tokens))
            for name, forward in forwards.items()
        ]
        if not options.no_plain:
            sides.append(("naive", partial(readers.read_naive, model.module, layer, requests)))
        first, states = repeat % len(sides), {}
        for name, function in sides[first:] + sides[:first]:
            seconds, states[name] = time_call(function)
            totals[name] += seconds
        for name, expected in states.items():
            error = compute_relative_error(states["ours"], expected).max()
            require_agreement(f"the states of {name}", error, get_tolerance(model))
        distinct_count = int(sort_depth_first(requests)[1].sum())
        totals.update(tokens=sum(r.length for r in requests), distinct=distinct_count)
    return totals, batch_tokens


def main(arguments=None):
    parser = create_parser(__doc__)
    for job, count in PROMPT_COUNTS.items():
        parser.add_argument(f"--{job}", type=int, default=count, help="prompts per repeat")
    parser.add_argument("--longest", type=int, default=2048, help="tokens in a prompt")
    parser.add_argument("--sample-tokens", type=int, default=4096, help="to time a batch size on")
    parser.add_argument("--ceiling-rows", type=int, help="of the ceiling's largest product")
    parser.add_argument("--no-plain", action="store_true", help="skip the naive loop")
    options = parser.parse_args(arguments)
    model = open_model(options)
    layer = get_layer(model, options)
    ceiling = max(measure_flop_rates(model, options.ceiling_rows).values())
    print(f"Layer {layer}, ceiling {ceiling / 1e9:,.0f} GFLOP/s\n")
    forwards = {"tuned": readers.make_hooked_forward(model.module, layer)}
    if forward := readers.make_nnsight_forward(model.module, layer):
        forwards["nnsight"] = forward
        forward(torch.ones(1, 2, dtype=int, device=model.module.device))
    else:
        print("nnsight is skipped: it needs the bench extra.\n")

    print_header(
        *("job", "prompts", "tokens", "distinct", "naive, s", "tuned, s", "nnsight, s", "ours, s"),
        *("tuned batch", "over the best", "of the ceiling"),
    )
    for job, groups in sample_prompts(model, options):
        prepare = partial(prepare_audit if job == "audit" else prepare_read, model, layer)
        totals, batch_tokens = run_job(model, layer, prepare, groups, forwards, options)
        sides = ("naive", "tuned", "nnsight", "ours")
        print_row(
            *(job, sum(map(len, groups[1:])), f"{totals['tokens']:,}", f"{totals['distinct']:,}"),
            *(f"{totals[name]:.2f}" if name in totals else "" for name in sides),
            batch_tokens,
            f"{min(totals[name] for name in forwards) / totals['ours']:.2f}x",
            f"{count_operations(model, totals['distinct'], layer) / ceiling / totals['ours']:.0%}",
        )


if __name__ == "__main__":
    main()
