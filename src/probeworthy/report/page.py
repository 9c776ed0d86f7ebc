"""Self-contained HTML pages, in which every value is escaped."""

import base64
import html
import io
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure

from probeworthy.utils.frames import NO_MATH_CLASSES
from probeworthy.utils.text import sanitize_lines, sanitize_text


def render_page(package: str, template: str, **values: Any) -> str:
    """Render `template`, from the `templates/` directory of `package` or from the shared one."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("probeworthy.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "image": _encode_data_url,
        "plain": sanitize_text,
        "visible": sanitize_lines,
    }
    environment.globals["NO_MATH_CLASSES"] = NO_MATH_CLASSES
    return environment.get_template(template).render(**values)


def embed_page(page: str) -> str:
    """Return `page` as a frame for a notebook, so that neither can restyle or script the other."""
    style = "width:100%;height:48em;border:0"
    return f'<iframe title="Report" sandbox srcdoc="{html.escape(page)}" style="{style}"></iframe>'


def _encode_data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    with rc_context({"svg.hashsalt": "probeworthy"}):  # the same results give the same page
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
