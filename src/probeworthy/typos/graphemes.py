"""Pattern fragments that keep an edit from splitting a grapheme cluster.

A letter, space or punctuation mark of the kinds that typos edit shares a cluster only with a
prefix before it or with marks after it. So one character of context settles a boundary, and no
text has to be segmented from its start.
"""

PREFIX = r"\p{GCB=Prepend}"
MARK = r"[\p{GCB=Extend}\p{GCB=ZWJ}\p{GCB=SpacingMark}]"
STARTS_CLUSTER = rf"(?<!{PREFIX})"


def match_unmarked(pattern: str) -> str:
    """Match a one-character `pattern` only where that character is a whole cluster."""
    return rf"{STARTS_CLUSTER}{pattern}(?!{MARK})"


def match_with_marks(pattern: str) -> str:
    """Match the whole cluster that a one-character `pattern` begins."""
    return rf"{STARTS_CLUSTER}{pattern}{MARK}*+"
