"""The model's own answer to a yes-or-no question about a text."""

from collections.abc import Sequence

from torch import Tensor

from probeworthy.data import as_examples
from probeworthy.model import LOGITS, Model, Rendering, Request
from probeworthy.readouts import Readout
from probeworthy.utils.defaults import CONCEPT, QUESTION
from probeworthy.utils.errors import InputError


def build_question(concept: str, yes: str = "Yes", no: str = "No") -> str:
    """Return a question that asks whether a text shows `concept`."""
    if concept == CONCEPT:
        return QUESTION
    return f"Does the text above show {concept}? Answer {yes} or {no}."


class LogitGap(Readout):
    """The logit of the first token of `yes` minus that of `no`, after the text and `question`.

    It is asked through the chat template. Without one, " Answer:" follows the question.

    Args:
        model: The model whose tokenizer encodes the answers.
        question: Follows each text, after a blank line.
        yes: The answer for the positive class.
        no: The answer for the negative class.
    """

    site = LOGITS
    description = "the yes/no logit gap"

    def __init__(
        self, model: Model, question: str = QUESTION, yes: str = "Yes", no: str = "No"
    ) -> None:
        self.question, self._answers = question, (yes, no)
        has_template = bool(model.tokenizer.chat_template)
        self._ending = f"\n\n{question}" + ("" if has_template else " Answer:")
        # Some tokenizers add a space before a first word, which it would not have after a newline.
        ((request,),) = self.build_inputs(model, ["?"])
        (prompt_end,) = model.vocabulary.decode([request.tokens[-4:].tolist()])
        context, space = (
            ("\n" * prompt_end.endswith("\n"), "") if has_template else ("Answer:", " ")
        )
        context_tokens, *words = model.vocabulary.encode(
            [context, context + space + yes, context + space + no]
        )
        first_tokens = [word[len(context_tokens) :][:1] for word in words]
        if (
            not (yes.strip() and no.strip() and all(first_tokens))
            or first_tokens[0] == first_tokens[1]
        ):
            raise InputError(f"The answers {yes!r} and {no!r} must begin with different tokens.")
        (self._yes,), (self._no,) = first_tokens

    def copy_for_model(self, model: Model) -> Readout:
        """Return the same question and answers for another model's tokenizer."""
        return LogitGap(model, self.question, *self._answers)

    def build_inputs(self, model: Model, texts: Sequence[str]) -> list[list[Request]]:
        examples = as_examples([text + self._ending for text in texts])
        prompts = (model.chat.prompt(row, Rendering(), skip_reasoning=True) for row in examples)
        return [[prompt.with_sites((LOGITS,))] for prompt in prompts]

    def __call__(self, *states: Tensor) -> Tensor:
        (logits,) = states
        return logits[-1, self._yes] - logits[-1, self._no]
