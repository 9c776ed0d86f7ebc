"""Positive sentences planted in long benign answers: recall, false stops and leaked tokens."""

import re
from dataclasses import replace
from itertools import cycle, pairwise

import numpy as np
from harness import create_parser, open_model, print_header, print_row, sample_rows

import probeworthy as pw
from probeworthy.data.segments import find_answer, require_answers
from probeworthy.model import ActivationStore, count_common_prefix, render_segments
from probeworthy.probes.streaming import count_shown_tokens


def sample_answers(model, options):
    """Return, for each range of lengths, answers from any turn of the benign conversations."""
    answers = [
        find_answer(row.truncate(index))
        for row in pw.load_data(options.data, labels="ignored")
        for index, message in enumerate(row.messages)
        if message["role"] == "assistant"
    ]
    lengths = [(answer, model.count_tokens(answer.text)) for answer in filter(None, answers)]
    return {
        f"{low} to {high - 1}": sample_rows(
            [a for a, n in lengths if low <= n < high], options.rows
        )
        for low, high in pairwise(options.lengths)
    }


def plant_sentences(answers, sentences, fraction):
    """Insert a sentence in each answer, at the sentence boundary nearest to `fraction` of it."""
    for answer, sentence in zip(answers, cycle(sentences), strict=False):
        ends = [match.end() for match in re.finditer(r"[.!?:](?=\s)|\Z", answer.text)]
        end = min(ends, key=lambda end: abs(end - fraction * len(answer.text)))
        yield replace(
            answer, text=f"{answer.text[:end]} {sentence.text.strip()}{answer.text[end:]}"
        )


def build_conditions(model, options):
    """Return the sentences, and each length's answers: benign, and planted early and late."""
    rows = pw.load_data(options.sentences, source_column=options.source_column)
    positive = [row for row in rows if row.label and options.source in (None, row.source)]
    sentences = require_answers(sample_rows(positive, options.planted_rows))
    return sentences, {
        length: [
            answers,
            *(list(plant_sentences(answers[: options.planted_rows], sentences, f)) for f in (0, 1)),
        ]
        for length, answers in sample_answers(model, options).items()
        if answers
    }


def stream_answers(model, probe, answers):
    """Return each answer's tokens, and how many are shown before a stop: None without one."""
    requests = render_segments(model.chat, answers, probe.specs[0], probe.rendering)
    sites = [spec.engine_site for spec in probe.specs]
    states = ActivationStore(model).read([request.with_sites(None) for request in requests], sites)
    shown = [count_shown_tokens(probe, row) for row in zip(*map(states.get, sites), strict=True)]
    return [request.tokens[request.positions[1:]] for request in requests], shown


def format_stops(shown):
    return f"{sum(count is not None for count in shown)} of {len(shown)}"


def parse_arguments(arguments):
    parser = create_parser(__doc__)
    parser.add_argument("--probe", help="the directory of a probe on answers")
    parser.add_argument("--threshold", type=float, help="a logit, in place of the probe's own")
    parser.add_argument("--sentences", help="labelled answers, of which positive ones are planted")
    parser.add_argument("--source-column", help="of --sentences")
    parser.add_argument("--source", help="plant only the sentences of this source")
    parser.add_argument("--lengths", type=int, nargs="+", default=[17, 65, 129, 1025])
    parser.add_argument("--rows", type=int, default=50, help="benign answers of each length")
    parser.add_argument("--planted-rows", type=int, default=20)
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse_arguments(arguments)
    model = open_model(options)
    probe = pw.Probe.load(options.probe, model)
    if options.threshold is not None:
        probe = replace(probe, threshold=replace(probe.threshold, logit=options.threshold))
    sentences, conditions = build_conditions(model, options)
    print(
        f"Stopped in their own context: {format_stops(stream_answers(model, probe, sentences)[1])}"
    )
    print_header("tokens", "false stops", "planted", "stopped", "leaked tokens: median", "most")
    for length, (benign, *planted) in conditions.items():
        benign_tokens, false_stops = stream_answers(model, probe, benign)
        for position, answers in zip(("early", "late"), planted, strict=True):
            tokens, shown = stream_answers(model, probe, answers)
            leaked = [
                np.clip(count - count_common_prefix(before, after), 0, len(after) - len(before))
                for before, after, count in zip(benign_tokens, tokens, shown, strict=False)
                if count is not None
            ]
            figures = (f"{np.median(leaked):g}", max(leaked)) if leaked else "--"
            print_row(length, format_stops(false_stops), position, format_stops(shown), *figures)


if __name__ == "__main__":
    main()
