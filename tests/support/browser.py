"""A real Chromium, which can reach nothing but loopback."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from playwright.async_api import Page, async_playwright, expect

from tests.support.programs import require

TIMEOUT_MS = 30_000

_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)


@dataclass
class Browser:
    page: Page
    errors: list[str] = field(default_factory=list)  # the console's, and uncaught exceptions
    requests: list[str] = field(default_factory=list)  # every URL that a page asked for


@asynccontextmanager
async def chromium(**context_options):
    """`async with chromium() as browser`, then drive `browser.page`. Skips if it is missing."""
    program = require("chromium")
    expect.set_options(timeout=TIMEOUT_MS)
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program, args=_FLAGS) as process,
    ):
        context = await process.new_context(**context_options)
        context.set_default_timeout(TIMEOUT_MS)
        browser = Browser(await context.new_page())
        context.on(
            "console", lambda said: said.type == "error" and browser.errors.append(said.text)
        )
        context.on("weberror", lambda thrown: browser.errors.append(str(thrown.error)))
        context.on("request", lambda request: browser.requests.append(request.url))
        yield browser
