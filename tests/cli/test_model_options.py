import pytest

from probeworthy.cli.model_options import RenderingOptions
from probeworthy.utils.errors import InputError


def test_template_option_values_are_json_or_text():
    items = ["enable_thinking=False", "effort=a=b", "budget=5"]
    rendering = RenderingOptions(template_options=items).build_rendering()
    assert rendering.template_options == {"enable_thinking": False, "effort": "a=b", "budget": 5}


@pytest.mark.parametrize("items", [["enable_thinking"], ["=1"], ["budget=1", "budget=2"]])
def test_malformed_template_option_is_rejected(items):
    with pytest.raises(InputError, match="KEY=VALUE"):
        RenderingOptions(template_options=items).build_rendering()
