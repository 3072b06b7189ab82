"""asv's own pages, which the site keeps as its explorer."""

import hashlib
import re
import shutil
import subprocess
import threading
from base64 import b64encode
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from browsers import browser, only_in_chromium
from playwright.sync_api import expect
from published_site import followed
from site_fixtures import TO_DICT

__all__ = ["browser", "followed"]  # Fixtures.
pytestmark = pytest.mark.browser


ELSEWHERE = re.compile(r"^(?!http://127\.0\.0\.1:)")
EXPLORER_LIBRARIES = {
    "jquery@3.3.1": {"jquery-3.3.1.min.js": "dist/jquery.js"},
    "flot@0.8.3": {
        f"jquery.flot{part}.min.js": f"jquery.flot{part}.js"
        for part in ("", ".time", ".selection", ".categories")
    },
    "flot-orderbars@1.0.0": {"jquery.flot.orderBars.js": "js/jquery.flot.orderBars.js"},
    "stupid-table-plugin@1.1.3": {"stupidtable.min.js": "stupidtable.js"},
    "blueimp-md5@2.19.0": {"md5.min.js": "js/md5.js"},
    "bootstrap@3.1.1": {f"bootstrap.min.{k}": f"dist/{k}/bootstrap.min.{k}" for k in ("js", "css")},
}

MINIFIED_BY_THE_CDN = "flot", "stupid-table-plugin"
# npm does not have these.
OTHER_VERSIONS = {"stupid-table-plugin": "1.0.1"}


@only_in_chromium
def test_the_explorer_goes_back_links_to_entries_and_gives_way_offline(browser, followed, tmp_path):
    """npm's copies of its libraries stand in for the CDNs, whose files are minified otherwise."""
    install = ["npm", "install", "--ignore-scripts", "--no-audit", "--prefix", tmp_path]
    subprocess.run([*install, *EXPLORER_LIBRARIES], check=True, capture_output=True)
    files = {
        name: tmp_path / "node_modules" / package.partition("@")[0] / path
        for package, paths in EXPLORER_LIBRARIES.items()
        for name, path in paths.items()
    }
    html = shutil.copytree(followed.html, tmp_path / "html")
    explorer = html / "explorer.html"
    check_addresses(explorer.read_text(), tmp_path / "node_modules")
    explorer.write_text(re.sub(r' (integrity|crossorigin)="[^"]*"', "", explorer.read_text()))
    handler = partial(SimpleHTTPRequestHandler, directory=html)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, browser.new_page() as page:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/explorer.html"
        page.route(ELSEWHERE, lambda r: r.fulfill(path=files[r.request.url.split("/")[-1]]))
        page.goto(address)
        for step in ("back", "onward"):
            # asv's page acts on a link only once it has loaded its index, and drawn the grid.
            expect(page.locator("#summarygrid-display .benchmark-container").first).to_be_visible()
            page.get_by_role("link", name="Regressions").click()
            expect(page).to_have_url(re.compile("sort="))
            expect(page.locator("#regressions-display th.desc").first).to_be_visible()
            if step == "back":
                page.go_back()
                expect(page.locator("#nav li.active")).to_have_text("Benchmark grid")
        page.get_by_role("link", name=followed.commits[1].id[:8]).first.click()
        expect(page.locator("h1")).to_have_text("Tidy the sharding plan (#101)")
        page.route(ELSEWHERE, lambda route: route.abort())
        page.goto(f"{address}#{TO_DICT.benchmark.name}?p-keys=500", wait_until="commit")
        expect(page.locator("#offline")).to_be_visible()
        expect(page.locator("[data-search]:visible")).to_contain_text(["kjt.ToDict.to_dict"])
        expect(page.locator("[data-search]:visible")).to_have_count(1)
        page.goto(f"{address}#/regressions", wait_until="commit")
        expect(page.locator("#offline")).to_be_visible()
        expect(page.locator("[data-entry]:visible")).to_have_count(2)
        server.shutdown()


def check_addresses(page, packages):
    """Holds each address to its stand-in's version, and each hash to npm's file if it has that."""
    linked = re.findall(
        r'(?:src|href)="(https:[^"]+\.(?:js|css))"(?: integrity="(\w+)-(.+?)")?', page
    )
    hashes = {url.rpartition("/")[2]: (url, kind, hashed) for url, kind, hashed in linked}
    assert hashes.keys() == {name for files in EXPLORER_LIBRARIES.values() for name in files}
    for package, files in EXPLORER_LIBRARIES.items():
        name, version = package.split("@")
        for file in files:
            url, kind, hashed = hashes[file]
            assert hashed and OTHER_VERSIONS.get(name, version) in url
            if name not in MINIFIED_BY_THE_CDN:
                path = (packages / name / files[file]).with_name(file.replace(f"-{version}", ""))
                assert b64encode(hashlib.new(kind, path.read_bytes()).digest()).decode() == hashed
