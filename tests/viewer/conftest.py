import os

import pytest
from playwright.sync_api import sync_playwright

from tests import programs

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
# Chromium draws in software here, and viser's notice about that would cover the picture.
HIDE_NOTICES = """
const style = new CSSStyleSheet();
style.replaceSync(".mantine-Notifications-root { display: none }");
document.adoptedStyleSheets = [style];
"""


@pytest.fixture(scope="module")
def browser():
    chromium = programs.find("chromium", "chromium-browser", "google-chrome")
    # Chromium has an allocator of its own, so it must not get one that was preloaded for Python.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET, env=environment, timeout=0)


@pytest.fixture
def open_tab(browser):
    """Opens tabs of one browser profile, which takes the first call's options. A tab can load only its own address."""
    profiles = []

    def opened(url, width=1200, height=400, **options):
        if not profiles:
            profiles.append(browser.new_context(**options))
        page = profiles[0].new_page()
        page.set_viewport_size({"width": width, "height": height})
        page.set_default_timeout(120_000)
        page.add_init_script(HIDE_NOTICES)
        page.route(lambda other: other.startswith("http") and not other.startswith(url), lambda route: route.abort())
        page.goto(url)
        return page

    yield opened
    for profile in profiles:
        profile.close()
