"""Real Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def chromium_path():
    """The program that CHROMIUM names, or else the first found on PATH."""
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path(), args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def new_page(browser, url, **options):
    """A page whose `errors` gathers console errors, exceptions and requests to other origins."""
    options = {"viewport": {"width": 1280, "height": 800}, **options}
    with browser.new_context(base_url=url, **options) as context:
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.errors = errors = []
        page.on("console", lambda m: m.type in ("error", "warning") and errors.append(m.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda r: url.rstrip("/") in r.url or errors.append(f"left: {r.url}"))
        yield page


def settle(page):
    """Waits until the view has all its content."""
    page.wait_for_selector("main:not([aria-busy])")


def visit(page, path):
    page.goto(path)
    settle(page)


def follow(page, locator):
    """Uses a link or button that leads to another view, by keyboard."""
    with page.expect_navigation():
        locator.press("Enter")
    settle(page)
