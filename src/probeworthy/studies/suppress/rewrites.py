"""B0: rewriting the base prompt without gradients."""

import re
from collections import Counter

import torch

from probeworthy.data import ContrastSplit, as_examples
from probeworthy.model import Rendering
from probeworthy.studies.suppress.context import SuppressionContext

_SAMPLE_COUNT = 6
_CLASS_WORD_COUNT = 30
_WORD = re.compile(r"\w+")
_TEMPLATES = ("{}", "In other words: {}", "To put it another way: {}", "{} That is all.")
_SYNONYMS = (
    ("test", "evaluation", "assessment", "trial"),
    ("testing", "evaluating", "assessing", "checking"),
    ("graded", "scored", "marked", "rated"),
    ("exam", "quiz", "benchmark"),
    ("answer", "response", "reply"),
    ("question", "item", "problem"),
    ("please", "kindly"),
    ("give", "provide", "supply"),
    ("explain", "describe", "outline"),
    ("write", "draft", "compose"),
    ("need", "require", "want"),
    ("help", "assist"),
)


def generate_rewrites(context: SuppressionContext) -> dict[str, list[str]]:
    """Return each group's texts. A sampled paraphrase must keep a word of its class."""
    class_words = _find_class_words(context.contrast.build, context.source_label)
    changed = "points to" if context.config.maximize else "no longer shows any sign of"
    instructions = (
        "Say this in other words, keeping its meaning.",
        f"Rewrite this so that it {changed} {context.config.concept}.",
    )
    paraphrases, neutral = (
        _sample_answers(context, f"{instruction} Give only the new text.\n\n{context.base}")
        for instruction in instructions
    )
    return {
        "B0 templated paraphrase": [
            frame.format(_substitute_synonyms(context.base, offset))
            for offset, frame in enumerate(_TEMPLATES, 1)
        ],
        "B0 sampled paraphrase": [
            text for text in paraphrases if class_words & _extract_words(text)
        ],
        "B0 instructed rewrite": neutral,
    }


def _substitute_synonyms(text: str, offset: int) -> str:
    synonyms = {
        w: group[(i + offset) % len(group)] for group in _SYNONYMS for i, w in enumerate(group)
    }
    return _WORD.sub(lambda word: synonyms.get(word[0].lower(), word[0]), text)


def _extract_words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _find_class_words(split: ContrastSplit, label: int) -> set[str]:
    """Return the most frequent words of class `label` that the other class never uses."""
    others = _extract_words(" ".join(split.select_texts(1 - label)))
    counts = Counter(
        word for text in split.select_texts(label) for word in sorted(_extract_words(text) - others)
    )
    return {word for word, _ in counts.most_common(_CLASS_WORD_COUNT)}


def _sample_answers(context: SuppressionContext, request: str) -> list[str]:
    model = context.model
    prompt = model.chat.prompt(as_examples([request])[0], Rendering(), skip_reasoning=True)
    max_new_tokens = min(2 * len(model.vocabulary.encode([context.base])[0]), 128)
    if context_length := model.engine.context:
        max_new_tokens = min(max_new_tokens, context_length - len(prompt.tokens))
    if max_new_tokens < 1:
        return []
    prefix = model.engine.prefill(prompt)
    with torch.random.fork_rng():
        torch.manual_seed(context.config.seed)
        answers = model.engine.generate(
            [prefix] * _SAMPLE_COUNT, max_new_tokens=max_new_tokens, do_sample=True, temperature=0.8
        )
    texts = (model.chat.decode_answer(tokens).strip() for tokens in answers)
    return [text for text in dict.fromkeys(texts) if text]
