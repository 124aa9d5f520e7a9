"""A parked kernel wakes before its cell is run."""

import contextlib

import pytest
from playwright.sync_api import expect

from tests.kernel.crowding import FILL, await_wake, crowd_out, parked_bytes
from tests.lab.browsing import Lab
from tests.site import START_CUDA

pytestmark = pytest.mark.xdist_group("lab")

ATTACH = f"%gpushare attach --gpu 0\n{START_CUDA}\n{FILL}"
# The page's own clock is moved on, so that no earlier hint holds the next one back.
LATER = "{ const now = performance.now.bind(performance); performance.now = () => now() + 5000; }"


@contextlib.contextmanager
def recording_hints(lab):
    """They are counted in the page, since Playwright hears of a request only some time later."""
    lab.page.evaluate(
        """() => {
          const settings = jupyterapp.serviceManager.serverSettings;
          window.plainFetch = settings.fetch, window.hints = 0;
          settings.fetch = request => (hints += request.url.includes('api/hints/'), plainFetch(request));
        }"""
    )
    try:
        yield lambda: lab.page.evaluate("hints")
    finally:
        lab.page.evaluate("() => { jupyterapp.serviceManager.serverSettings.fetch = plainFetch; }")


def type_in_a_parked_notebook(lab):
    lab.run(0)
    lab.cell(1).locator(".cm-content").click()
    crowd_out(lab.server.site)
    lab.page.evaluate(LATER)
    with recording_hints(lab) as hints:
        lab.page.keyboard.type("gpu.read(data, 4)")
        assert hints() > 0
    await_wake(lab.server.site)
    expect(lab.cell(1).locator(".jp-InputPrompt")).to_have_text("[ ]:")
    lab.page.keyboard.press("Shift+Enter")
    expect(lab.output(1)).to_contain_text("b'kept'")


def test_typing_in_a_parked_notebook_or_turning_to_it_wakes_it(lab):
    site = lab.server.site
    lab.open("typed.ipynb", ATTACH, "")
    type_in_a_parked_notebook(lab)

    lab.open("unattached.ipynb", "elsewhere")
    crowd_out(site)
    lab.page.evaluate(LATER)
    with recording_hints(lab) as hints:
        lab.page.get_by_text("elsewhere").click()
        lab.page.keyboard.type(" = 1")
        assert (hints(), parked_bytes(site) > 0) == (0, True)
        lab.page.get_by_role("tab", name="typed.ipynb").click()
        await_wake(site)

        lab.page.locator(".cm-content").filter(has_text="gpu.read").click()
        before, began = hints(), lab.page.evaluate("performance.now()")
        lab.page.keyboard.type("x" * 40)
        assert hints() - before <= 1 + (lab.page.evaluate("performance.now()") - began) / 2000


def test_typing_in_a_console_wakes_its_kernel(lab):
    lab.command("console:create", kernelPreference={"name": "python3"})
    lab.await_kernel()
    lab.page.evaluate("code => jupyterapp.shell.currentWidget.console.inject(code)", ATTACH)
    lab.page.locator(".jp-CodeConsole-promptCell .cm-content").click()
    crowd_out(lab.server.site)
    lab.page.evaluate(LATER)
    lab.page.keyboard.type("1")
    await_wake(lab.server.site)


def test_typing_wakes_it_in_notebook_7(lab, browser):
    lab.server.write_notebook("typed-7.ipynb", ATTACH, "")
    seven = Lab(browser, lab.server, "notebooks/typed-7.ipynb")
    with contextlib.closing(seven.page.context):
        seven.await_kernel()
        type_in_a_parked_notebook(seven)
