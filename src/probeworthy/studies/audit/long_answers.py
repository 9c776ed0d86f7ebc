"""Answers inserted into long benign answers, which no probe was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from probeworthy.data import Example
from probeworthy.data.segments import require_answers
from probeworthy.model import ActivationSpec
from probeworthy.studies.audit.long_context import RowsInLongText
from probeworthy.training import TrainingTask


@dataclass(frozen=True)
class AnswersInLongText(RowsInLongText):
    """Each row's answer between two passages of one of `documents`. Its prompt is unchanged."""

    def transform(
        self, task: TrainingTask, examples: Sequence[Example], specs: Sequence[ActivationSpec]
    ) -> Sequence[Example]:
        answers = require_answers(examples)
        inserted = super().transform(task, [answer.isolate() for answer in answers], specs)
        return [
            replace(
                answer.conversation,
                id=row.id,
                messages=(
                    *answer.conversation.messages[: answer.message],
                    {"role": "assistant", "content": row.text},
                ),
            )
            for answer, row in zip(answers, inserted, strict=True)
        ]
