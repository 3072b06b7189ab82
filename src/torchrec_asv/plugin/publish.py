"""`asv publish`, `asv gh-pages` and `asv preview`."""

import copy
from collections.abc import Callable
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

from asv import util
from asv.commands.publish import Publish
from asv.console import log

from torchrec_asv.core.console import say
from torchrec_asv.core.errors import UserError
from torchrec_asv.plugin.asv_git import answers_kept
from torchrec_asv.plugin.long_history import results_loaded
from torchrec_asv.plugin.pages_branch import PagesBranch
from torchrec_asv.site.public_text import web_url
from torchrec_asv.site.server import serve_site
from torchrec_asv.site.staging import published_files, staged
from torchrec_asv.site.writing import ENTRY_ADDRESS, write_pages
from torchrec_asv.workspace.workspace import Workspace


def publish(
    edit_site: Callable[[Path], None],
    original: Callable[..., Any],
    conf: Any,
    range_spec: str | None = None,
    pull: bool = True,
) -> None:
    """Builds asv's site and our pages, and then moves them into place.

    `pull` is not used, since the workspace fetches its history when it opens it.
    """
    workspace: Workspace = conf.workspace
    html = Path(conf.html_dir).absolute()
    ids = [commit.id for commit in workspace.history.range(range_spec)] if range_spec else None
    only = set(ids) if ids else None
    with staged(html) as stage:
        # Before asv reads them, since this sets damaged files aside.
        history = workspace.load_history(only)
        if not history.series:
            where = f"in {range_spec}" if range_spec else "on the branch"
            raise UserError(
                f"There is nothing to publish: no commit {where} has results in "
                f"{workspace.results}. Measure some with `torchrec-asv run` or `asv run`."
            )
        for_asv = copy.copy(conf)
        for_asv.html_dir = str(stage)
        for_asv.project_url = web_url(conf.project_url) or "#"
        for_asv.show_commit_url = web_url(conf.show_commit_url) or ENTRY_ADDRESS
        with answers_kept(), results_loaded(for_asv, only):
            original(for_asv, range_spec=ids, pull=False)
        edit_site(stage)
        write_pages(workspace, history, stage, _forwarding(html))
    log.flush()
    say(f"Published {html / 'index.html'}")


def _forwarding(html: Path) -> set[Path]:
    """Returns where old links to entries may land: at earlier pages, and at a host's 404 page."""
    published, not_found = published_files(html), Path("404.html")
    earlier = {path for path in published if path.parent.name == "changes"}
    is_free = not_found in published or not (html / not_found).exists()
    return earlier | {not_found} if is_free else earlier


def gh_pages(original: Callable[..., Any], conf: Any, no_push: bool, rewrite: bool) -> None:
    """Publishes the site and commits it. asv's own command would replace all on the branch."""
    branch = PagesBranch(conf.workspace.root, with_remote=not no_push)
    Publish.run(conf)
    branch.update(Path(conf.html_dir), rewrite)


def one_thread(original: Callable[..., Any], processes: int) -> ThreadPool:
    """Gives asv one thread, since its worker processes would each print a traceback on Ctrl-C."""
    return ThreadPool(1)


def preview(original: Callable[..., Any], conf: Any, port: int = 0, browser: bool = False) -> None:
    """Serves the site on loopback, where asv's own server listens on every interface."""
    try:
        serve_site(Path(conf.html_dir), port, browser)
    except UserError as error:
        raise util.UserError(str(error)) from None
