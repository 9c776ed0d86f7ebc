import pytest


@pytest.fixture(autouse=True)
def isolate_store(tmp_path, monkeypatch):
    """Each test gets an empty activation store, while downloaded models stay where they are."""
    from huggingface_hub.constants import HF_HOME

    monkeypatch.setenv("HF_HOME", HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def smol():
    from tiny import SMOL

    from probeworthy.model import load_model

    return load_model(SMOL, device="cpu")


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    from tiny import create_tiny_module, create_tiny_tokenizer

    from probeworthy.data.packaged import load_packaged_rows

    def load_sample(kind):
        """One pair in thirty, since the tiny tokenizer has a token for each byte."""
        return [row for index, row in enumerate(load_packaged_rows(kind)) if index % 60 < 2]

    directory = tmp_path_factory.mktemp("tiny-llama")
    create_tiny_module().save_pretrained(directory)
    create_tiny_tokenizer().save_pretrained(directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("probeworthy.training.methods.packaged.load_packaged_rows", load_sample)
        yield directory


@pytest.fixture
def model(model_directory):
    from probeworthy.model import load_model

    return load_model(model_directory, device="cpu")


@pytest.fixture
def pass_token_counts(model):
    """The number of tokens in each pass that the tiny model makes from now on."""
    counts = []
    model.module.get_input_embeddings().register_forward_hook(
        lambda _, args, out: counts.append(args[0].numel())
    )
    return counts
