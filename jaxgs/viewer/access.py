"""A viser server that answers only its own page, at an address with a secret.

A browser lets every page open a websocket to 127.0.0.1, and leaves it to the server to refuse (RFC 6455, section 10.2).
As in Jupyter, a request must bring the secret, and pass checks of its Origin and Host headers.

The secret is the address's path, which viser's page also uses for its websocket. A cookie would not do:
browsers send it to every port of a host, and so to other programs.
"""

from __future__ import annotations

import contextlib
import dataclasses
import io
import ipaddress
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from jaxgs._common import extras

if TYPE_CHECKING:
    from websockets.asyncio.server import ServerConnection
    from websockets.http11 import Request, Response

_LAST_FIRST_PORT = 64535  # viser tries a thousand ports from the one that it is given
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # browsers cannot open the former
_starting = threading.Lock()


class GuardedServer:
    """Starts the server `viser`, whose page is at `url`. `edit_page` is applied to the HTML of that page."""

    def __init__(self, host: str, port: int, edit_page: Callable[[str], str] = str) -> None:
        viser = extras.require("viser", "viewer")
        self._is_local = ipaddress.ip_address(_bound_address(host, port)).is_loopback
        self._host = host
        self._edit_page = edit_page
        self._secret = secrets.token_hex(16)
        self._is_guarded = False

        class UnsharedServer(viser.ViserServer):  # type: ignore[name-defined]
            """viser answers a request to share with a tunnel to an outside host, even if the button is hidden."""

            def request_share_url(self, verbose: bool = True) -> None:
                return None

            def disconnect_share_url(self) -> None:
                return None

        # viser prints a banner even when it is not verbose.
        with self._guarding(), contextlib.redirect_stdout(io.StringIO()):
            self.viser: Any = UnsharedServer(host, port, label="jaxgs", verbose=False)
        if not self._is_guarded:
            self.stop()
            raise ImportError(f"jaxgs cannot keep other sites out of viser {viser.__version__}: install viser 1.1")
        name = _ANY_ADDRESS.get(host, host)
        self.url = f"http://{f'[{name}]' if ':' in name else name}:{self.viser.get_port()}/{self._secret}"

    def stop(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            self.viser.stop()

    @contextlib.contextmanager
    def _guarding(self) -> Iterator[None]:
        """Within the block, a server that viser starts sends its requests through `_answer`.

        viser has no hook for requests, but the `serve` of websockets, which it calls, has one.
        A proxy in front would leave viser's own port open to every page.
        """
        module: Any = extras.require("websockets.asyncio.server", "viewer")

        def guarded_serve(handler: Any, *address: Any, **options: Any) -> Any:
            if handler.__module__.startswith("viser."):
                serve_page = options["process_request"]
                options["process_request"] = lambda connection, request: self._answer(connection, request, serve_page)
                self._is_guarded = True
            return serve(handler, *address, **options)

        with _starting:
            serve = module.serve
            module.serve = guarded_serve
            try:
                yield
            finally:
                module.serve = serve

    def _answer(self, connection: ServerConnection, request: Request, serve_page: Any) -> Response | None:
        """A refusal, the page, or None to open the websocket."""
        if reason := self._refusal(request):
            return connection.respond(HTTPStatus.FORBIDDEN, f"{reason}\n")
        headers = request.headers.copy()
        headers.pop("Accept-Encoding", None)  # a compressed page could not be edited
        if (plain := serve_page(connection, dataclasses.replace(request, path="/", headers=headers))) is None:
            return None
        response = connection.respond(HTTPStatus.OK, self._edit_page(plain.body.decode()))
        del response.headers["Content-Type"]
        response.headers["Content-Type"] = "text/html; charset=utf-8"
        response.headers["Referrer-Policy"] = "same-origin"  # a link must not pass the secret on
        return response

    def _refusal(self, request: Request) -> str | None:
        hosts = request.headers.get_all("Host")
        if len(hosts) != 1 or not self._answers_to(hosts[0]):
            return "This jaxgs viewer answers only to localhost and to IP addresses. See its option `host`."
        # Programs other than browsers send no Origin. A forwarded port changes both headers alike.
        own_origins = {f"{scheme}://{hosts[0].lower()}" for scheme in ("http", "https")}
        if any(origin.lower() not in own_origins for origin in request.headers.get_all("Origin")):
            return "This jaxgs viewer answers only its own page."
        path = request.path.partition("?")[0].strip("/")
        if not secrets.compare_digest(path.encode(errors="replace"), self._secret.encode()):
            return "Open the whole address that jaxgs printed. It ends in a secret, which is new at every start."
        return None

    def _answers_to(self, host_header: str) -> bool:
        """Another site can point its own name at this machine (DNS rebinding), so a local server refuses such names.

        A server that is open to the network cannot know all of its names. There the secret keeps such a site out.
        """
        try:
            name = urlsplit(f"//{host_header}").hostname or ""
        except ValueError:
            return False
        return not self._is_local or name in ("localhost", self._host.lower()) or _is_ip_address(name)


def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _bound_address(host: str, port: int) -> str:
    """The IP address of `host`. Raises if it cannot be bound.

    viser takes every failure to bind for a busy port, and waits for ever when it runs out of ports to try.
    """
    if not host:
        raise ValueError("host must be an address, such as 127.0.0.1")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port if port > _LAST_FIRST_PORT else 0), family=family) as trial:
            return trial.getsockname()[0]
    except (OSError, TypeError) as error:
        raise OSError(f"cannot listen on {host}: {error}") from None
