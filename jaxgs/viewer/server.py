"""The viser server, and the thread that draws for its browsers."""

from __future__ import annotations

import atexit
import secrets
import threading
import time
import warnings
from collections.abc import Callable, Sequence

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxgs._common import checks, extras
from jaxgs.io import NamedCamera
from jaxgs.io.cameras import true_up
from jaxgs.scene import Camera, Gaussians, ground, upright
from jaxgs.scene.upright import Up
from jaxgs.viewer import page, standalone, texts
from jaxgs.viewer.access import GuardedServer
from jaxgs.viewer.progress import ProgressBar
from jaxgs.viewer.stage import Content, Stage
from jaxgs.viewer.tabs import MOVING_DIVISOR, Tab

_POLL_SECONDS = 0.01
_LAST_PICTURE_SECONDS = 10  # a view that keeps moving never gets a picture at full size
_SENDING_SECONDS = 0.5


class Viewer:
    """Shows a scene in the browser. It serves from a background thread, until `close` or the end of a `with` block.

    Args:
        gaussians: The scene, which the first view frames.
        active: An `[N]` mask of the Gaussians to draw, as in `render`.
        up: The direction that points up: an axis such as `"z"`, or a vector. By default it comes from how the
            cameras were held, or else is guessed from the scene's shape.
        host: The address to listen on. Whoever reaches it and has `url` sees the scene.
        port: The port to listen on. If it is busy, the next free one is taken. With 0, any free one is.
        size: The width and height of a picture at rest. A moving view has a third of each.
        background: An RGB colour, as in `render`.
        name: What the page calls the scene.
        cameras: The training cameras. They are drawn in the scene, and the first view is the central one.
            Those from `load_cameras` also bring their names and photos.
        to_file: Moves what the crop box exports, such as out of a normalized frame. The cameras move with it.
        origin: What an export's positions are relative to. Unless it is zero, it is sent along in a file.
        up_is_guess: Makes the page say that the `up` that you give is a guess.

    Attributes:
        url: The address to open. It ends in a secret, which is new for every viewer.

    Example:
        >>> from jaxgs.scene import synthetic
        >>> from jaxgs.viewer import Viewer
        >>> with Viewer(synthetic.knot(2000), port=0) as viewer:  # `viewer.wait()` would keep it open
        ...     viewer.url.startswith("http://127.0.0.1:")
        True
    """

    def __init__(
        self,
        gaussians: Gaussians,
        *,
        active: jax.Array | None = None,
        up: Up | None = None,
        host: str = "127.0.0.1",
        port: int = 8080,
        size: tuple[int, int] = (1280, 800),
        background: ArrayLike = (0.0, 0.0, 0.0),
        name: str = "Scene",
        cameras: Sequence[Camera | NamedCamera] = (),
        to_file: Callable[[Gaussians], Gaussians] = lambda gaussians: gaussians,
        origin: ArrayLike = (0.0, 0.0, 0.0),
        up_is_guess: bool = False,
    ) -> None:
        extras.require("viser", "viewer")
        self._size = [checks.static_int("size", side, MOVING_DIVISOR) for side in size]
        for argument, values, length in (("size", size, "2"), ("background", background, "3"), ("origin", origin, "3")):
            checks.Shapes().check(argument, np.asarray(values), length)
        views = [NamedCamera("camera", each) if isinstance(each, Camera) else each for each in cameras]
        content = Content.copied(gaussians, active)
        if up is None:
            up = true_up(views) if views else ground.estimate_up(content.shown())
            up_is_guess = up_is_guess or not views
        self._stage = Stage(
            content,
            name=name,
            up=upright.vector(up),
            up_is_guess=up_is_guess,
            views=views,
            background=background,
            to_file=to_file,
            origin=origin,
        )
        port = checks.static_int("port", port, 0, 65535)
        self._guarded = GuardedServer(host, port, lambda html: page.live(html, name))
        self._server = self._guarded.viser
        self.url = self._guarded.url
        self._stage.set_start(self._server)
        gui = self._server.gui
        gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        gui.add_html(texts.paragraph(name, bold=True))
        self._count = gui.add_html(texts.paragraph(f"{content.count:,} Gaussians"))
        self._progress = ProgressBar(gui)
        self._status = gui.add_html("", visible=False)
        gui.add_html(texts.paragraph(texts.HINT))
        self._is_running = False  # whether a run has shown its progress, and has not finished
        self._tabs: dict[int, Tab] = {}
        self._memory_key = secrets.token_hex(4)  # the next viewer on this port must not get this scene's up direction

        # A tab may close while its picture is being drawn, which is no fault.
        warnings.filterwarnings("ignore", "Queued a .* on a closed connection")
        self._closed = threading.Event()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._serve, name="jaxgs viewer", daemon=True)
        self._thread.start()
        atexit.register(self.close)  # the interpreter must not end in the middle of a picture

    def update(
        self,
        gaussians: Gaussians,
        *,
        active: jax.Array | None = None,
        status: str | None = None,
        progress: tuple[int, int] | None = None,
    ) -> None:
        """Shows another state of the scene. It does not wait for a picture.

        Args:
            gaussians: The scene. Its arrays are copied, so a training step may donate them. A new count recompiles.
            active: An `[N]` mask of the Gaussians to draw.
            status: Plain text for the panel.
            progress: The steps that are done, and their total. The panel shows them with the time that is left.
        """
        self._raise_error()
        self._stage.content = Content.copied(gaussians, active)
        if status is not None:
            self._show_status(status)
        if progress is not None:
            self._progress.show(*progress)
            self._is_running = True

    def finish(self, status: str) -> None:
        """Ends a run, and waits until the open tabs have its last state. The viewer stays open.

        Args:
            status: Plain text for the panel.
        """
        self._say_last(status)
        deadline = time.monotonic() + _LAST_PICTURE_SECONDS
        while time.monotonic() < deadline and not self._closed.wait(_POLL_SECONDS):
            if all(tab.is_hidden or tab.drawn is self._stage.content for tab in self._tabs.values()):
                break
        self._flush()

    def show(self, height: int = 500, *, live: bool = False) -> None:
        """Puts the viewer in the output of a notebook's cell.

        By default the output holds a copy of the latest state, which the browser draws by itself. So it works with
        a remote kernel, and in the saved notebook.

        Args:
            height: The output's height in pixels.
            live: Shows the page at `url` instead, with its controls and its updates. The browser must be able to
                reach that address, and the saved notebook contains its secret.
        """
        from IPython.display import display  # every notebook has it

        checks.static_int("height", height, 1)
        attribute, value = ("src", self.url) if live else ("srcdoc", standalone.as_html(self._stage))
        frame = f'<iframe {attribute}="{texts.escaped(value)}" width="100%" height="{height}" style="border: none">'
        display({"text/html": f"{frame}</iframe>", "text/plain": "A jaxgs viewer, which needs a notebook"}, raw=True)

    def wait(self) -> None:
        """Blocks until the viewer is closed or the user interrupts."""
        while not self._closed.wait(0.2):  # Windows delivers Ctrl+C only between waits
            pass
        self._raise_error()

    def close(self) -> None:
        """Stops the server. If a run's `progress` has not reached its end, the open tabs say that it stopped."""
        if self._server is None:
            return
        atexit.unregister(self.close)
        self._closed.set()
        try:
            self._thread.join()
            if self._is_running:
                self._say_last("The run has stopped." if self._progress.is_full else "The run stopped before its end.")
                self._flush()
        finally:  # even after a second Ctrl+C
            self._guarded.stop()
            self._server = None

    def __enter__(self) -> Viewer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _show_status(self, status: str, *, bold: bool = False) -> None:
        self._status.content = texts.paragraph(status, bold=bold)
        self._status.visible = True

    def _say_last(self, status: str) -> None:
        self._is_running = False
        self._show_status(status, bold=True)
        self._progress.stop()

    def _flush(self) -> None:
        if self._tabs:
            self._server.flush()
            time.sleep(_SENDING_SECONDS)

    def _raise_error(self) -> None:
        if self._error is not None:
            raise self._error

    def _serve(self) -> None:
        counted = self._stage.content
        try:
            while not self._closed.wait(_POLL_SECONDS):
                if counted is not self._stage.content:  # here, so that `update` does not wait for the device
                    counted = self._stage.content
                    self._count.content = texts.paragraph(f"{counted.count:,} Gaussians")
                self._tabs = {
                    key: self._tabs.get(key) or Tab(client, self._stage, self._size, self._memory_key)
                    for key, client in self._server.get_clients().items()
                }
                for tab in self._tabs.values():
                    tab.refresh()
        except Exception as error:  # raised again in the caller's thread
            self._error = error
            self._closed.set()
