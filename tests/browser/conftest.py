"""Serves the example on loopback, and works it as a user does."""

import functools
import http.server
import os
import shutil
import threading
from pathlib import Path
from typing import ClassVar

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

SITE = Path(__file__).resolve().parents[2] / "build/browser/site"


class Server(http.server.SimpleHTTPRequestHandler):
    replaced: ClassVar[dict[str, str]] = {}

    def translate_path(self, path):
        return super().translate_path(self.replaced.get(path, path))

    def end_headers(self):
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, *_):
        pass


class Page:
    def __init__(self, browser, address):
        self.browser, self.address = browser, address

    def open(self, replaced=None):
        """`replaced` has the server answer for some paths with other files."""
        Server.replaced = replaced or {}
        self.browser.get(self.address)
        self.wait_for("#isa:not(:empty), #problem:not(:empty)")

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return self.all(selector)[0].text

    def wait_for(self, selector):
        WebDriverWait(self.browser, 120, poll_frequency=0.05).until(lambda _: self.all(selector))

    def toggle(self, *schemes):
        for label in self.all("tbody label"):
            if label.text in schemes:
                label.click()

    def schemes(self):
        return [label.text for label in self.all("tbody label")]

    def pick_only(self, *schemes):
        self.toggle(*set(self.schemes()) - set(schemes))

    def drop(self, *paths):
        """Through the browser's own input, as from a file manager."""
        data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
        for step in "dragEnter", "dragOver", "drop":
            event = {"type": step, "x": 500, "y": 200, "data": data}
            self.browser.execute_cdp_cmd("Input.dispatchDragEvent", event)

    def problem(self):
        self.wait_for("#problem:not(:empty)")
        assert not self.all("tr.measured, tr.waiting")
        return self.text("#problem")

    def results(self):
        """For each picked scheme: why it failed, or its bytes, errors and rates."""
        self.wait_for("tbody:has(.measured, .refused):not(:has(.waiting)), #problem:not(:empty)")
        assert self.text("#problem") == ""
        rows = self.all("tr.measured, tr.refused")
        return {row.find_element(By.TAG_NAME, "code").text: self.figures(row) for row in rows}

    def figures(self, row):
        if note := row.find_element(By.CLASS_NAME, "note").text:
            return note
        cells = row.find_elements(By.CLASS_NAME, "figure")
        values = [float(cell.get_attribute("data-value")) for cell in cells]
        in_a_product = float(cells[1].text.splitlines()[1].split("%")[0]) / 100
        names = ["bytes", "error", "one_token", "many_tokens", "product_error"]
        return dict(zip(names, [*values, in_a_product], strict=True))


@pytest.fixture(scope="session")
def session():
    handler = functools.partial(Server, directory=SITE)
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.add_argument("--headless")
    options.add_argument("--window-size=1100,1150")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.add_argument("--no-proxy-server")
    if os.geteuid() == 0:  # Chromium does not start otherwise
        options.add_argument("--no-sandbox")
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        webdriver.Chrome(options, service) as browser,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Page(browser, f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()


@pytest.fixture
def page(session):
    session.open()
    yield session
    assert [line for line in session.browser.get_log("browser") if "404" not in str(line)] == []
