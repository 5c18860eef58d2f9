"""Looking at a page in Chromium, and using it."""

import io
import time

import numpy as np
import pytest
from PIL import Image

from tests.scene.rigs import is_upright
from tests.viewer.test_viewer import RED

PANEL = 350  # the panel covers that many pixels on the right
NAME = "<img src=x onerror=alert(1)> *a* {1+1}"


def pixels_of(image, color):
    """The x and y of the pixels that have about this colour."""
    return np.argwhere(abs(image - color).max(axis=2) < 0.3)[:, ::-1]


def wait_for(page, condition, margin=PANEL):
    """The first picture of the window that meets `condition`. Its sides are black, so that no panel is in it."""
    for _ in range(100):  # counted, not timed, so that a busy machine does not fail it
        image = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), np.float32) / 255
        image[:, :margin] = image[:, image.shape[1] - margin :] = 0
        if condition(image):
            return image
        time.sleep(0.2)
    pytest.fail("the page never showed the expected picture")


def shows_upright_ball(image):
    return len(pixels_of(image, RED)) > 500 and is_upright(image * (image[..., 1:2] < 0.05))


def choose(page, old, new):
    page.locator(f'input[value="{old}"]:visible').click()
    page.get_by_role("option", name=new, exact=True).click()


def drag(page, across, down, start=(400, 300)):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(start[0] + across, start[1] + down, steps=3)
    page.mouse.up()
