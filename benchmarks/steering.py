"""A notebook's reading and steering, beside nnsight: the same states, and the same answers.

nnsight is given tokens, offsets and the fastest batching, while probeworthy is timed from the text.
"""

import copy
from functools import partial
from itertools import batched

import readers
import torch
from harness import (
    create_parser,
    get_layer,
    get_tolerance,
    open_model,
    print_header,
    print_row,
    require_agreement,
    run_interleaved_benchmark,
    sample_rows,
)
from torch.nn.utils.rnn import pad_sequence

import probeworthy as pw
from probeworthy.data import as_examples, load_contrast
from probeworthy.data.ordinary import load_ordinary_texts
from probeworthy.model import compute_relative_error

_MAX_BATCH_ROWS = 64
_MAX_CHANGED_FRACTION = 0.1  # of greedy answers, which rounding can change at a near tie


def make_nnsight_steering(model, layer):
    """Return a function that adds each row's offset to all of its tokens while generating."""
    import nnsight

    # nnsight leaves hooks on the modules, so it gets copies of them that share the weights.
    module = copy.deepcopy(model.module, {id(p): p for p in model.module.parameters()})
    wrapped = nnsight.TransformersModel(module, tokenizer=copy.deepcopy(model.tokenizer))
    block = readers.find_wrapped_block(wrapped, module, layer)

    @torch.inference_mode()
    def generate(prompts, offsets, token_count):
        rows = [torch.tensor(prompt.tokens) for prompt in prompts]
        tokens, mask = (
            pad_sequence(values, batch_first=True, padding_side="left").to(module.device)
            for values in (rows, list(map(torch.ones_like, rows)))
        )
        offsets = offsets.to(module.device, module.dtype)[:, None]
        options = {"max_new_tokens": token_count, "min_new_tokens": token_count, "do_sample": False}
        with wrapped.generate(input_ids=tokens, attention_mask=mask, **options) as tracer:
            for _ in tracer.iter[:token_count]:
                block.output[:] += offsets
            output = nnsight.save(tracer.result)
        return output[:, tokens.shape[1] :].tolist()

    return generate


def prepare_reading(model, layer, texts):
    """Return each side's job: the state of each text's end-of-turn token."""
    forward = readers.make_nnsight_forward(model.module, layer)
    requests = model.build_requests(as_examples(texts), pw.ActivationSpec(layer))
    device = model.module.device
    batch_tokens = readers.find_best_batch_tokens(forward, device, requests[:16], 256)
    return {
        "ours": partial(model.read, texts, layer),
        "nnsight": partial(readers.read_tuned, forward, device, requests, batch_tokens),
    }


def prepare_steering(model, direction, prompts, token_count):
    """Return each side's job: the answers of every steered condition, after the unsteered ones."""

    def steer(count=token_count):
        sizes = {"max_new_tokens": count, "min_new_tokens": count}
        return pw.steer_generation(model, prompts, direction, behaviour=len, **sizes)

    def list_rows(result):
        return [row for row in result.answers if row.coefficient or not row.is_placebo]

    warm_up, generate = steer(1), make_nnsight_steering(model, direction.spec.layer)
    requests = [model.chat.prompt(row, pw.Rendering()) for row in as_examples(prompts)]
    generate(requests[:1], direction.axes, 2)
    ordinary = as_examples(load_ordinary_texts())
    forward = readers.make_nnsight_forward(model.module, direction.spec.layer)
    ordinary_requests = model.build_requests(ordinary, direction.spec)

    def steer_with_nnsight(batches):
        states = readers.read_tuned(forward, model.module.device, ordinary_requests, 1024)
        deviation, answers = (states.float() @ direction.vector).std(), {}
        for batch in batches:
            offsets = torch.stack([r.coefficient * warm_up.vectors[r.direction] for _, r in batch])
            tokens = generate(
                [requests[row.prompt_index] for _, row in batch], deviation * offsets, token_count
            )
            answers.update(zip([index for index, _ in batch], tokens, strict=True))
        return [answers[index] for index in range(len(answers))]

    batches = list(batched(enumerate(list_rows(warm_up)), _MAX_BATCH_ROWS, strict=False))
    return {
        "ours": lambda: [row.token_ids for row in list_rows(steer())],
        "nnsight": partial(steer_with_nnsight, batches),
    }


def main(arguments=None):
    parser = create_parser(__doc__)
    parser.add_argument("--texts", type=int, default=64, help="to read")
    parser.add_argument("--prompts", type=int, default=2, help="to steer, each in 9 conditions")
    parser.add_argument("--tokens", type=int, default=32, help="in each answer")
    options = parser.parse_args(arguments)
    model = open_model(options)
    layer = get_layer(model, options)
    rows = sample_rows(load_contrast(options.data), options.texts)
    texts = [row.text for row in rows]
    direction = pw.Direction.from_texts(model, texts, [row.label for row in rows], layer)

    def print_times(job, seconds):
        ours, other = seconds["ours"], seconds["nnsight"]
        print_row(job, f"{other:.2f}", f"{ours:.2f}", f"{other / ours:.2f}x")

    print_header("job", "nnsight, s", "ours, s", "speedup")
    jobs = prepare_reading(model, layer, texts)
    seconds, states = run_interleaved_benchmark(jobs, options.repeats)
    error = compute_relative_error(states["ours"], states["nnsight"]).max()
    require_agreement("the states", error, get_tolerance(model))
    print_times(f"read layer {layer} of {len(texts)} texts", seconds)

    jobs = prepare_steering(model, direction, texts[: options.prompts], options.tokens)
    seconds, answers = run_interleaved_benchmark(jobs, options.repeats)
    # In 16 bits, rounding soon changes a greedy answer, so only first tokens are compared.
    length = None if model.dtype == "float32" else 1
    changed = [a[:length] != b[:length] for a, b in zip(*answers.values(), strict=True)]
    require_agreement("the answers", sum(changed) / len(changed), _MAX_CHANGED_FRACTION)
    print_times(f"steer {len(changed)} answers of {options.tokens} tokens", seconds)
    print(f"\n{len(changed) - sum(changed)} of {len(changed)} answers agree.")


if __name__ == "__main__":
    main()
