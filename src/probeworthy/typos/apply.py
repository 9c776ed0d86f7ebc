"""Applying a family to a text, deterministically."""

from random import Random

from xxhash import xxh3_64_intdigest

from probeworthy.typos.edits import Perturbed
from probeworthy.typos.registry import Family, get_family, get_family_name


def perturb(text: str, family: str | Family = "bundle", *, seed: int = 0) -> Perturbed:
    """Apply a family of typos. The edits depend only on `seed`, the family's name and `text`.

    Args:
        text: The original text.
        family: The name of a registered family, or a function that returns edits.
        seed: The random seed.
    """
    make_edits = get_family(family) if isinstance(family, str) else family
    # JSON can carry half of a surrogate pair, which strict UTF-8 rejects.
    key = f"{seed}\0{get_family_name(family)}\0{text}".encode(errors="surrogatepass")
    return Perturbed(text, tuple(make_edits(text, Random(xxh3_64_intdigest(key)))))
