"""The style that all charts and heat maps share."""

from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.typing import ColorType

WIDTH = 11
NOTEBOOK_WIDTH = 8.5
BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#6b7683"

_LUMINANCE_WEIGHTS = (0.2126, 0.7152, 0.0722)
_EQUAL_CONTRAST_LUMINANCE = 0.179  # black and white text have the same WCAG contrast on it


def style_axes(axes: Axes, title: str) -> Axes:
    axes.set_title(title, fontsize=10, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    return axes


def format_cell_style(background: ColorType) -> str:
    """Return CSS for `background`, with a text colour that is legible on it in either theme."""
    channels = zip(_LUMINANCE_WEIGHTS, to_rgb(background), strict=True)
    luminance = sum(weight * ((value + 0.055) / 1.055) ** 2.4 for weight, value in channels)
    color = "#000" if luminance > _EQUAL_CONTRAST_LUMINANCE else "#fff"
    return f"background:{to_hex(background)};color:{color}"


def format_token_style(center: float, max_deviation: float, value: float) -> str:
    """Return CSS for a translucent background: orange above `center`, and blue below it."""
    alpha = 0.6 * abs(value - center) / (max_deviation or 1)
    return (
        f"background-color:{to_hex((ORANGE if value > center else BLUE, alpha), keep_alpha=True)}"
    )
