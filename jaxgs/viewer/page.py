"""What jaxgs adds to viser's page. The style relies on viser's markup, so the browser tests check each rule."""

from jaxgs.viewer import texts

_LIVE = """
<style>
/* viser's settings hold a second reset button, which knows nothing of a tab's up direction. */
button:has(.tabler-icon-adjustments) { display: none !important; }

/* A server that is killed cannot say so itself. viser shows the cloud while it is connected. */
body:has(.jaxgs-text):not(:has(.tabler-icon-cloud-check))::after {
  content: "Not connected. This picture is no longer updated.";
  position: fixed; left: 0; right: 0; top: 0; z-index: 5; padding: 0.2em;
  text-align: center; font-size: 0.85em; color: white; background: #8a3b00; pointer-events: none;
}

/* On a phone the panel is a sheet at the bottom. While it is open, the picture moves out from under it. */
@media (max-width: 36em) {
  [style*="max-height: 60%"] { width: 100% !important; max-height: 40% !important; }
  [style*="max-height: 60%"] [style*="width: 20em"] { width: 100vw !important; }
  #root:has([aria-hidden="false"] .jaxgs-text) { height: 60%; }
}
</style>
<script>
// viser lets the server store values only in localStorage, which all tabs share. Each tab needs its own.
try { Object.defineProperty(window, "localStorage", { value: sessionStorage }); } catch {}
// viser would repeat the address, with its port and its secret, in a query of the address.
history.replaceState = () => {};
</script>
"""


def live(page: str, name: str) -> str:
    """The page of a running viewer."""
    return extended(page, name, _LIVE)


def extended(page: str, name: str, head: str, body: str = "") -> str:
    """The page with `name` as its title, and more HTML at the ends of its head and of its body."""
    page = _inserted(page, "</body>", body)
    page = _inserted(page, "</head>", head)
    return page.replace("<title>Viser</title>", f"<title>{texts.escaped(name)}</title>", 1)


def _inserted(page: str, closing_tag: str, html: str) -> str:
    position = page.rindex(closing_tag)
    return page[:position] + html + page[position:]
