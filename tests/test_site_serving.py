"""Serving the site, and what it must not give away."""

import shutil
import subprocess
from urllib.error import HTTPError
from urllib.request import urlopen

import psutil
import pytest
from browsers import browser, only_in_chromium, page
from helpers import BIN, cli
from playwright.sync_api import expect
from published_site import project
from site_fixtures import (
    Project,
)

from torchrec_asv.site.public_text import web_url, without_paths

__all__ = ["browser", "page", "project"]  # Fixtures.
pytestmark = pytest.mark.browser


@only_in_chromium
@pytest.mark.parametrize("command", [("torchrec-asv", "serve"), ("asv", "preview", "-o", "outer")])
def test_a_preview_serves_on_loopback_also_from_a_sub_path(page, project, command):
    below = "deep/" if "outer" in command else ""
    if below:
        shutil.copytree(project.html, project.root / "outer" / below)
        (project.root / "outer" / "index.html").touch()
        shutil.copy(project.html / "404.html", project.root / "outer")
    arguments = [BIN / command[0], *command[1:]]
    with subprocess.Popen(arguments, cwd=project.root, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[2]
            listening = {c.laddr.ip for c in psutil.Process(server.pid).net_connections()}
            assert listening == {"127.0.0.1"}
            page.goto(address + below)
            page.get_by_role("link", name="kjt.Build.build").first.click()
            expect(page.locator(".chart canvas")).to_have_count(3)
            with pytest.raises(HTTPError) as gone:
                urlopen(f"{address}{below}changes/gone.html")
            assert gone.value.code == 404 and b"An entry moves" in gone.value.read()
        finally:
            page.close()  # Or a request that is under way would fail.
            server.terminate()


def test_serving_before_publishing_names_the_remedy(tmp_path):
    assert "asv publish" in cli("serve", cwd=Project(tmp_path, 1).root, status=2).stderr


def test_no_file_holds_a_path_of_the_machine(project):
    for path in filter(lambda path: path.is_file(), project.html.rglob("*")):
        content = path.read_bytes()
        assert bytes(project.root.parent) not in content, path
        assert b"some one" not in content, path


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("from 'torchrec' (/a/b c/torchrec/__init__.py)", "from 'torchrec' (torchrec/__init__.py)"),
        ("/v/lib/site-packages/torch/_ops.py:12", "torch/_ops.py:12"),
        ("cannot load /opt/me/ops.so: 1 / 2 or a/b", "cannot load …/ops.so: 1 / 2 or a/b"),
        ("see https://example.invalid/a/b", "see https://example.invalid/a/b"),
    ],
)
def test_folders_are_dropped_from_text(text, public):
    assert without_paths(text) == public


def test_a_link_loses_its_password():
    assert web_url("https://me:secret@example.invalid/c/") == "https://example.invalid/c/"
