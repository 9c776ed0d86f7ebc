"""The versions that a study's results depend on."""

from importlib.metadata import version

_PACKAGES = ("probeworthy", "torch", "transformers", "tokenizers", "scikit-learn", "numpy")


def get_versions() -> dict[str, str]:
    return {name: version(name) for name in _PACKAGES}
