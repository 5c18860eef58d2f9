"""The pieces of HTML in the panel. Whatever comes from a caller or a data set is escaped."""

import html

from jaxgs.io import pictures

HINT = "Drag to orbit. Scroll or pinch to move in. Drag with the right button or two fingers to pan."
GUESSED_UP = "Which way is up is a guess. If the scene lies on its side, choose another Up."


def escaped(text: str) -> str:
    """Text for a page. A file's name can hold bytes that are not UTF-8, and those become question marks."""
    return html.escape(text.encode(errors="replace").decode())


def paragraph(text: str, *, bold: bool = False) -> str:
    style = f"padding: 0.1em 0.75em 0.4em; font-size: 0.85em; overflow-wrap: anywhere; font-weight: {400 + 300 * bold}"
    return f'<div class="jaxgs-text" style="{style}">{escaped(text)}</div>'


def legend(near: float, far: float) -> str:
    colors = ", ".join(f"rgb({red}, {green}, {blue})" for red, green, blue in pictures.to_uint8(pictures.DEPTH_COLORS))
    ramp = f'<div style="height: 0.8em; background: linear-gradient(to right, {colors})"></div>'
    ends = f"<span>near {near:.3g}</span><span>far {far:.3g}</span>"
    ends = f'<div style="display: flex; justify-content: space-between">{ends}</div>'
    return f'<div style="padding: 0 0.75em 0.4em; font-size: 0.85em">{ramp}{ends}</div>'
