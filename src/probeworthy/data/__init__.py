"""Files in, Examples out, and splits of them that do not leak."""

from probeworthy.data.concepts import load_concepts
from probeworthy.data.contrast import (
    Contrast,
    ContrastSplit,
    load_contrast,
    load_corpus,
    load_register_texts,
)
from probeworthy.data.conversations import as_messages
from probeworthy.data.distractors import load_distractors
from probeworthy.data.duplicates import clusters, find_first_duplicates
from probeworthy.data.example import UNTRUSTED_ROLES, Example, Message
from probeworthy.data.inputs import LONG_PROMPTS, Data
from probeworthy.data.load import Dataset, load_data, read_dataset
from probeworthy.data.prompts import Prompt, as_examples
from probeworthy.data.records import to_record
from probeworthy.data.sources import SOURCES, Source, load_sources
from probeworthy.data.splits import (
    Split,
    cross_validation,
    split_by_source,
    split_for_calibration,
)

__all__ = [
    "LONG_PROMPTS",
    "SOURCES",
    "UNTRUSTED_ROLES",
    "Contrast",
    "ContrastSplit",
    "Data",
    "Dataset",
    "Example",
    "Message",
    "Prompt",
    "Source",
    "Split",
    "as_examples",
    "as_messages",
    "clusters",
    "cross_validation",
    "find_first_duplicates",
    "load_concepts",
    "load_contrast",
    "load_corpus",
    "load_data",
    "load_distractors",
    "load_register_texts",
    "load_sources",
    "read_dataset",
    "split_by_source",
    "split_for_calibration",
    "to_record",
]
