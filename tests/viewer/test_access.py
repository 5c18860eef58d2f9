"""Who the viewer answers. Every connection goes to the viewer under test: other hosts are only names in headers."""

import http.client
import socket
import threading
from unittest import mock
from urllib.parse import urlsplit

import msgspec
import pytest
import viser
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from jaxgs.viewer import Viewer
from jaxgs.viewer.access import GuardedServer
from tests.viewer.test_viewer import three_balls


@pytest.fixture(scope="module")
def viewer():
    with Viewer(three_balls(), port=0) as viewer:
        yield viewer


def websocket(url, host, origin, path):
    link = socket.create_connection(("127.0.0.1", urlsplit(url).port))
    return connect(f"ws://{host}{path}", sock=link, origin=origin, subprotocols=[f"viser-v{viser.__version__}"])


def answers(url, *, host=None, origin=None, path=None):
    """Whether the page is served and the websocket opens, which must agree. By default it asks as the page does."""
    address = urlsplit(url)
    host, path = host or address.netloc, path or address.path
    origin = origin or f"http://{host}"
    page = http.client.HTTPConnection("127.0.0.1", address.port)
    page.request("GET", path, headers={"Host": host, "Origin": origin, "Accept-Encoding": "gzip"})
    response = page.getresponse()
    body = response.read()
    try:
        with websocket(url, host, origin, path) as link:
            assert link.recv() and response.status == 200 and b"<html" in body
            return True
    except InvalidStatus as refusal:
        assert response.status == refusal.response.status_code == 403
        assert address.path[1:].encode() not in body
        return False


def test_the_secret_is_needed_and_refusals_are_quiet(viewer, caplog):
    secret = urlsplit(viewer.url).path
    assert answers(viewer.url) and answers(viewer.url, path=f"{secret}/?darkMode")
    for path in ("/", "/index.html", secret[:-1], secret + "0", f"/?{secret}", "/%C3%A9"):
        assert not answers(viewer.url, path=path)
    assert not caplog.records


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://127.0.0.1:1", "http://{}.other.example"])
def test_another_page_is_refused_even_with_the_secret(viewer, origin):
    assert not answers(viewer.url, origin=origin.format(urlsplit(viewer.url).netloc))


@pytest.mark.parametrize("host", ["other.example:8080", "localhost.other.example", "127.0.0.1.other.example"])
def test_a_name_that_was_pointed_at_this_machine_is_refused(viewer, host):
    assert not answers(viewer.url, host=host)


@pytest.mark.parametrize("host", ["localhost:9999", "127.0.0.1:9999", "[::1]:9999", "localhost"])
def test_a_port_that_is_forwarded_to_another_one_works(viewer, host):
    assert answers(viewer.url, host=host)


def test_a_second_viewer_on_all_interfaces_takes_any_name_but_only_its_own_secret(viewer):
    with Viewer(three_balls(), host="0.0.0.0", port=0) as second:
        assert second.url.startswith("http://127.0.0.1:")
        assert answers(second.url) and answers(second.url, host="workstation.example:8080")
        assert not answers(second.url, host="other.example:8080", path="/")
        assert not answers(second.url, origin="https://other.example")
        assert not answers(second.url, path=urlsplit(viewer.url).path)
        assert not answers(viewer.url, path=urlsplit(second.url).path)
        assert answers(viewer.url)


def test_a_request_to_share_opens_no_tunnel(monkeypatch):
    def tunnels_after_a_request(server, url):
        tunnel = mock.Mock(**{"return_value.get_status.return_value": "failed"})
        monkeypatch.setattr("viser._viser.ViserTunnel", tunnel)
        handled, answer = threading.Event(), server.request_share_url
        monkeypatch.setattr(server, "request_share_url", lambda: (answer(), handled.set()))
        address = urlsplit(url)
        with websocket(url, address.netloc, None, address.path) as link:
            link.send(msgspec.msgpack.encode({"type": "ShareUrlRequest"}))
            assert handled.wait(120)
        server.stop()
        return tunnel.call_count

    plain = viser.ViserServer("127.0.0.1", 0, verbose=False)  # shows that the mock stands where the tunnel would
    assert tunnels_after_a_request(plain, f"http://127.0.0.1:{plain.get_port()}/") == 1
    guarded = GuardedServer("127.0.0.1", 0)
    assert tunnels_after_a_request(guarded.viser, guarded.url) == 0


def test_a_viser_that_goes_round_the_guard_is_stopped(monkeypatch):
    class OtherServer:
        stop = mock.Mock()

        def __init__(self, *address, **options):
            pass

    monkeypatch.setattr(viser, "ViserServer", OtherServer)
    with pytest.raises(ImportError, match="cannot keep other sites out"):
        Viewer(three_balls(), port=0)
    OtherServer.stop.assert_called_once()
