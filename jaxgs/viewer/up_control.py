"""A tab's up direction, and the controls that change it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from jaxgs.scene import upright
from jaxgs.viewer import texts
from jaxgs.viewer.stage import Stage

_OWN = "the scene's own"
_FROM_VIEW = "set from a view"
_AXES = get_args(upright.Axis)


class UpControl:
    """`on_choice` is called when the user picks from the list, and `on_button` when they ask for the view's top."""

    def __init__(self, gui: Any, stage: Stage, on_choice: Callable[[], None], on_button: Callable[[], None]) -> None:
        self._stage = stage
        self._directions = {_OWN: stage.up} | {axis: upright.vector(axis) for axis in _AXES}
        self._choice = gui.add_dropdown("Up", list(self._directions))
        self._choice.on_update(lambda event: on_choice() if event.client else None)  # without one, `turn` has set it
        hint = "Look level at the scene first. The top of the window becomes up."
        gui.add_button("Set up from this view", hint=hint).on_click(lambda _: on_button())
        self._note = gui.add_html("")
        self.vector = stage.up
        self.take_choice()

    def take_choice(self) -> None:
        """Makes `vector` what the list shows."""
        self.vector = self._directions.get(self._choice.value, self.vector)
        if self._choice.value != _OWN:
            self._note.content = texts.paragraph(f"To keep this direction, give {upright.as_text(self.vector)} as up")
        else:
            self._note.content = texts.paragraph(texts.GUESSED_UP) if self._stage.up_is_guess else ""

    def turn(self, up: np.ndarray) -> None:
        """Takes any direction, and shows it in the list."""
        names = [name for name, direction in self._directions.items() if np.allclose(direction, up)]
        if not names:
            self._directions[_FROM_VIEW] = up
            self._choice.options = list(self._directions)
        self._choice.value = names[0] if names else _FROM_VIEW
        self.take_choice()
