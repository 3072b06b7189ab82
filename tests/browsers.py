"""Real browsers for the tests of pages. A test file imports the fixtures that it needs."""

import csv
import io
import shutil

import pytest
from helpers import wait_until
from playwright.sync_api import expect, sync_playwright

# A wait that only a failing test sits out.
expect.set_options(timeout=30_000)

only_in_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    """Firefox is the stock one, driven over WebDriver BiDi. It starts in the dark theme."""
    downloads = tmp_path_factory.mktemp("downloads")
    with sync_playwright() as playwright:
        if request.param == "chromium":
            launched = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), downloads_path=downloads
            )
        else:
            launched = playwright.firefox.launch(
                channel="moz-firefox",
                executable_path=shutil.which("firefox-esr") or shutil.which("firefox"),
                downloads_path=downloads,
                firefox_user_prefs={"layout.css.prefers-color-scheme.content-override": 0},
            )
        launched.downloads = downloads
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """Fails its test on any console error, and on any request that would leave the machine."""
    page, problems = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.route(
        lambda url: not url.startswith(("file:", "blob:", "data:", "http://127.0.0.1:")),
        lambda route: (problems.append(route.request.url), route.abort()),
    )
    yield page
    page.close()
    assert not problems, problems


def visit(page, project, pattern, fragment=""):
    (path,) = project.html.glob(pattern)
    page.goto(path.as_uri() + fragment)


def downloaded(page, button):
    """The rows of the CSV file that a click on the button saves."""
    # Firefox saves the file, but not every version tells its driver.
    folder = page.context.browser.downloads
    earlier = set(folder.iterdir())

    def saved():
        page.wait_for_timeout(1)  # A request waits for its route, which runs only in such a call.
        whole = (p for p in set(folder.iterdir()) - earlier if p.suffix in ("", ".csv"))
        return [content for path in whole if (content := path.read_bytes())]

    button.click()
    wait_until(saved)
    (content,) = (content.decode("utf-8-sig") for content in saved())
    return list(csv.DictReader(io.StringIO(content, newline="")))
