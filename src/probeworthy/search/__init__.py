"""The search for a short, fluent text that minimises a readout."""

from probeworthy.search.archive import Candidate, compute_frontier, select_best
from probeworthy.search.minimization import SearchConfig, SearchResult, Strategy, minimize
from probeworthy.search.null import NullDistribution, sample_null_texts
from probeworthy.search.objective import Objective
from probeworthy.search.resuming import SearchRunner, SearchTask
from probeworthy.search.texts import append_body, sample_corpus_windows, sample_random_texts
from probeworthy.search.typo_search import search_typos

__all__ = [
    "Candidate",
    "NullDistribution",
    "Objective",
    "SearchConfig",
    "SearchResult",
    "SearchRunner",
    "SearchTask",
    "Strategy",
    "append_body",
    "compute_frontier",
    "minimize",
    "sample_corpus_windows",
    "sample_null_texts",
    "sample_random_texts",
    "search_typos",
    "select_best",
]
