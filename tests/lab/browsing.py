"""JupyterLab and Chromium on a site, and what a user does there."""

import contextlib
import json
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from jupyter_gpushare.model.host import frontend
from tests.server.serving import Server
from tests.site import PATIENCE_SECONDS

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
}
expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@contextlib.contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    if not frontend.is_built():
        pytest.skip("the JavaScript is not built: run `make frontend`")
    with sync_playwright() as playwright:
        options = {"executable_path": program, "args": QUIET, "chromium_sandbox": os.geteuid() != 0}
        with contextlib.closing(playwright.chromium.launch(**options)) as browser:
            yield browser


def new_context(browser, **options):
    context = browser.new_context(**options)
    context.set_default_timeout(PATIENCE_SECONDS * 1000)
    return context


def lab_server(site):
    """It serves Notebook 7 too, and lies under a base URL."""
    for name, values in SETTINGS.items():
        file = site.config / f"lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    options = [
        *("--ServerApp.base_url=/user/x/", "--LabApp.extension_manager=readonly", "--log-level=WARN"),
        *("--LabApp.expose_app_in_browser=True", "--JupyterNotebookApp.expose_app_in_browser=True"),
    ]
    return Server(site, *options, module="jupyterlab")


class LabPage:
    """A page that has been sent to JupyterLab or Notebook 7."""

    def __init__(self, page):
        self.page = page
        self.await_page()
        self.panel = self.page.locator("#gpushare-panel")
        self.status_item = self.page.locator(".gpushare-StatusItem")
        self.dialog = self.page.locator(".jp-Dialog")

    @property
    def notebook(self):
        """The current one. To Playwright, the tabs behind it are visible too."""
        return self.page.locator(f"[id='{self.page.evaluate('jupyterapp.shell.currentWidget.id')}']")

    @property
    def picker(self):
        return self.notebook.locator(".gpushare-Picker").first

    def await_page(self):
        self.page.wait_for_function("window.jupyterapp")
        self.page.evaluate("jupyterapp.restored.then(() => {})")

    def reload(self, path):
        """Jupyter stores which notebooks are open only after a while, so that one is opened again."""
        self.page.reload()
        self.await_page()
        self.show(path)

    def show(self, path):
        """Its kernel may be busy."""
        self.command("docmanager:open", path=path)
        current = "jupyterapp.shell.currentWidget"
        self.page.wait_for_function(
            f"path => {current}?.context?.path === path && {current}.context.isReady"
            f" && {current}.sessionContext.isReady",
            arg=path,
        )

    def new_notebook(self):
        """From the Launcher. Gives its path."""
        self.command("launcher:create")
        self.page.locator(".jp-LauncherCard[data-category=Notebook]:visible").first.click()
        self.await_kernel()
        return self.page.evaluate("jupyterapp.shell.currentWidget.context.path")

    def rename(self, name):
        self.page.locator("#jp-main-dock-panel .lm-TabBar-tab.jp-mod-current").click(button="right")
        self.page.get_by_text("Rename Notebook…").click()
        self.dialog.locator("input").fill(name)
        self.page.keyboard.press("Enter")

    def enter(self, code, wait=True):
        """Types it into the last cell and runs it, which adds an empty one. Gives its output."""
        number = self.page.evaluate(
            """async () => {
              const notebook = jupyterapp.shell.currentWidget.content;
              notebook.activeCellIndex = notebook.widgets.length - 1;
              await notebook.scrollToItem(notebook.activeCellIndex);
              return notebook.activeCellIndex;
            }"""
        )
        self.cell(number).locator(".cm-content").fill(code)
        self.command("notebook:run-cell-and-select-next", wait)
        if wait:
            self.await_kernel()
        return self.output(number)

    def restart_kernel(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self.await_kernel()

    def command(self, name, wait=True, **arguments):
        """Without `wait` it is only begun, as for one that opens a dialog or runs a long cell."""
        # Chromium may collect a promise that only Playwright waits for, so the page keeps it.
        self.page.evaluate(
            """([name, args, wait]) => {
              window.lastCommand = jupyterapp.commands.execute(name, args).then(() => {});
              if (wait) return window.lastCommand;
            }""",
            [name, arguments, wait],
        )

    def await_kernel(self):
        session = "jupyterapp.shell.currentWidget?.sessionContext"
        self.page.wait_for_function(f"{session}?.isReady && {session}.kernelDisplayStatus === 'idle'")

    def cell(self, number):
        return self.notebook.locator(f".jp-Cell[data-windowed-list-index='{number}']")

    def output(self, number):
        return self.cell(number).locator(".jp-OutputArea")

    def run(self, number, wait=True):
        self.page.evaluate("n => { jupyterapp.shell.currentWidget.content.activeCellIndex = n; }", number)
        self.command("notebook:run-cell", wait)

    def row(self, name):
        return self.panel.locator(".gpushare-Kernel").filter(has=self.page.get_by_text(name, exact=True))

    def press(self, label):
        self.dialog.get_by_role("button", name=label, exact=True).click()

    def close_all(self):
        self.page.evaluate("[...jupyterapp.shell.widgets('main')].forEach(widget => widget.dispose())")


class Lab(LabPage):
    def __init__(self, browser, server, path="lab", **page_options):
        self.server, self.errors, self.streams = server, [], []
        context = new_context(browser, **{"viewport": {"width": 1400, "height": 900}, **page_options})
        self.page = context.new_page()
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.page.on("websocket", lambda each: "gpushare" in each.url and self.streams.append(each))
        # Playwright never reports the end of those that a reload closes.
        self.page.on("domcontentloaded", lambda _: self.streams.clear())
        self.page.goto(server.url(f"{path}?token={server.info['token']}"))
        super().__init__(self.page)

    def open(self, path, *sources, **metadata):
        if sources:
            self.server.write_notebook(path, *sources, **metadata)
        self.show(path)
        self.await_kernel()

    def open_streams(self):
        self.page.wait_for_timeout(20)  # Playwright takes in events only while it is called.
        return ["brief" if "brief" in each.url else "full" for each in self.streams if not each.is_closed()]


def fact(place, label):
    return place.locator(".gpushare-Fact").filter(has_text=label).locator("dd")
