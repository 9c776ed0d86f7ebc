"""Harmless passages to surround a prompt with."""

import json
from pathlib import Path
from typing import Literal

__all__ = ["load_distractors"]


def load_distractors(use: Literal["training", "testing"]) -> list[str]:
    """The two sets share no passage."""
    lines = Path(__file__).with_name(f"{use}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line)["text"] for line in lines]
