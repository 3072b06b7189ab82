"""`asv gh-pages` removes only what it published, and `serve` shows only the site."""

import subprocess
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from helpers import BIN, Clone, asv, make_workspace
from site_fixtures import BUILD, Project

from torchrec_asv.core.errors import UserError
from torchrec_asv.plugin.pages_branch import PagesBranch

DOCS = {"CNAME": "example.invalid", "docs/index.html": "Our manual"}


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """Its remote's gh-pages holds someone's docs."""
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.setenv(f"GIT_{name}", "test")
    clone = Clone(tmp_path / "own", branch="gh-pages", files=DOCS)
    clone.remote = tmp_path / "remote.git"
    clone.git("init", "-q", "--bare", clone.remote)
    clone.git("remote", "add", "origin", clone.remote)
    clone.git("push", "-q", "origin", "gh-pages")
    clone.git("switch", "-q", "--orphan", "main")
    clone.commit("Start")
    return clone


def pushed(clone):
    return set(clone.git("-C", clone.remote, "ls-tree", "-r", "--name-only", "gh-pages").split())


def publish(clone, *names, rewrite=False):
    html = clone.path.parent / "-".join(names).replace("/", "_")
    for name in names:
        (html / name).parent.mkdir(parents=True, exist_ok=True)
        (html / name).write_text("Ours")
    PagesBranch(clone.path, with_remote=True).update(html, rewrite)
    return pushed(clone) - {".nojekyll", ".published"}


def push_by_hand(clone, files):
    clone.git("switch", "-q", "--detach", "origin/gh-pages")
    for name, text in files.items():
        clone.write(name, text)
    clone.commit("Edit the branch")
    clone.git("push", "-q", "origin", "HEAD:gh-pages")


@pytest.mark.parametrize("folder", [".", "perf"])
def test_gh_pages_keeps_the_docs_and_runs_twice(clone, tmp_path, folder):
    project = Project(tmp_path, 2)
    project.line().record(BUILD, [1, 1])
    results = {"results_dir": str(project.root / "results")}
    root = make_workspace(clone.path / folder, project.clone, config=results)
    for _ in range(2):
        asv("gh-pages", cwd=root)
        assert pushed(clone) > {*DOCS, "index.html", ".nojekyll"}


@pytest.mark.parametrize("rewrite", [False, True])
def test_only_a_page_that_was_published_is_removed(clone, rewrite):
    assert publish(clone, "a.html", "old/b.html") == {*DOCS, "a.html", "old/b.html"}
    push_by_hand(clone, {"old/mine.txt": "Added on the remote"})
    assert publish(clone, "a.html", rewrite=rewrite) == {*DOCS, "a.html", "old/mine.txt"}
    assert clone.git("rev-list", "--count", "gh-pages") == ("1" if rewrite else "4")


@pytest.mark.parametrize("name", ["docs/index.html", "docs", "CNAME/a.html"])
def test_a_page_never_takes_the_place_of_another_s_file(clone, name):
    with pytest.raises(UserError, match="which no publish wrote"):
        publish(clone, name)
    assert pushed(clone) == {*DOCS}


def test_a_site_with_no_list_is_taken_over_and_its_neighbours_stay(clone):
    push_by_hand(clone, {"info.json": '{"asv-version": "0.6.6"}', "index.html": "Earlier"})
    assert publish(clone, "index.html", "info.json") == {*DOCS, "index.html", "info.json"}
    assert clone.git("show", "gh-pages:index.html") == "Ours"


def test_serve_lists_no_folder_and_shows_no_hidden_file(tmp_path):
    project = Project(tmp_path, 1)
    for name in ("index.html", "cases/a.html", ".publish/files.txt"):
        (project.html / name).parent.mkdir(parents=True, exist_ok=True)
        (project.html / name).touch()
    found = dict.fromkeys(["/", "/cases/a.html"], 200)
    hidden = "/cases/", "/.publish/", "/.publish/files.txt", "/cases/../%2Epublish/files.txt"
    command = [BIN / "torchrec-asv", "serve"]
    with subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = urlsplit(server.stdout.readline().split()[2]).netloc
            answers = {path: status_of(address, path) for path in [*found, *hidden]}
        finally:
            server.terminate()
    assert answers == found | dict.fromkeys(hidden, 404)


def status_of(address, path):
    connection = HTTPConnection(address)
    connection.request("GET", path)
    with connection.getresponse() as response:
        return response.status
