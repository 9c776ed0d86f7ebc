"""Hashed counts of character n-grams, spooled to disk: they take 20 bytes for each character."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import HashingVectorizer

from probeworthy.data import Example
from probeworthy.stats import Integers
from probeworthy.utils.cache import get_store_root, make_private_directory
from probeworthy.utils.chunking import split_by_budget
from probeworthy.utils.spool import Spool

FEATURE_COUNT = 2**20

_BYTES_PER_CHARACTER = 20
_CHUNK_CHARACTERS = 2**19
_BLOCK_ENTRIES = 2**21
_VECTORIZER = HashingVectorizer(
    analyzer="char", ngram_range=(1, 4), n_features=FEATURE_COUNT, alternate_sign=False, norm=None
)


class NgramCounts:
    """Each text's counts. Hashing learns nothing from any text, so all folds share them."""

    def __init__(self, chunks: Iterable[Sequence[str]]) -> None:
        self._spool, sizes = Spool(make_private_directory(get_store_root())), []
        for texts in chunks:
            for batch in split_by_budget(map(len, texts), _CHUNK_CHARACTERS):
                counts = _VECTORIZER.transform(texts[batch])
                pairs = np.column_stack([counts.indices, counts.data]).astype(np.int32)
                self._spool.extend(row.tobytes() for row in np.split(pairs, counts.indptr[1:-1]))
                sizes.append(np.diff(counts.indptr))
        self.sizes: Integers = np.concatenate(sizes, dtype=np.int64)
        """The number of distinct n-grams in each row."""

    def load_matrix(self, rows: Integers) -> csr_matrix:
        records = b"".join(map(self._spool.__getitem__, rows.tolist()))
        columns, counts = np.frombuffer(records, np.int32).reshape(-1, 2).T
        offsets, shape = np.append(0, self.sizes[rows].cumsum()), (len(rows), FEATURE_COUNT)
        return csr_matrix((counts.astype(float), columns.copy(), offsets), shape)

    def iterate_blocks(self, rows: Integers) -> Iterator[tuple[slice, csr_matrix]]:
        """Yield slices of `rows` with their matrices, each of bounded size."""
        for block in split_by_budget(self.sizes[rows].tolist(), _BLOCK_ENTRIES):
            yield block, self.load_matrix(rows[block])


def estimate_scratch_bytes(examples: Sequence[Example]) -> int:
    """Return about how much disk space the counts of `examples` take."""
    return _BYTES_PER_CHARACTER * sum(len(example.all_text) for example in examples)
