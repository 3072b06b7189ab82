"""The GitHub Actions workflows of a workspace."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from torchrec_asv.accept.entries import ACCEPTED_FILE
from torchrec_asv.core.console import warn
from torchrec_asv.core.errors import UserError
from torchrec_asv.hosting.branch import DEFAULT_BRANCH
from torchrec_asv.hosting.handover import ARTIFACT, REPORT_FILE
from torchrec_asv.hosting.install_source import install_source, warn_of_login
from torchrec_asv.hosting.label import LABEL
from torchrec_asv.hosting.pull_request_text import CHECK
from torchrec_asv.sources.builtin import BUILT_IN
from torchrec_asv.sources.checkout import repository_around
from torchrec_asv.sources.locate import is_url, without_credentials
from torchrec_asv.stacks.table import PYTHON_VERSION
from torchrec_asv.workspace.config import CONFIG_FILE, config_in, read_config
from torchrec_asv.workspace.scaffold import create_files, require_unused, workspace_files

# Jinja's braces would clash with GitHub's.
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    variable_start_string="<<",
    variable_end_string=">>",
    block_start_string="<%",
    block_end_string="%>",
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def create_with_workflows(
    folder: Path, source: str | None, install_from: str | None, pages: bool
) -> list[Path]:
    """Writes the workflows, and the workspace unless it exists. Returns the workflows' files."""
    path = config_in(folder)
    if not path.exists():
        require_unused(folder)
        files = workspace_files(folder, source or "releases")
        config = json.loads(files[path])
    else:
        files, config = {}, read_config(path)
        named = source and json.loads(workspace_files(folder, source)[folder / CONFIG_FILE])["repo"]
        if named and named != config.get("repo"):
            raise UserError(f"{path} names another source. Leave out --source, or edit its repo.")
    workflows = workflow_files(folder, config, install_from, pages)
    create_files(files | workflows)
    return list(workflows)


def workflow_files(
    folder: Path, config: Mapping[str, Any], install_from: str | None, pages: bool
) -> dict[Path, str]:
    """Returns the text of each workflow. A workspace in no repository is taken to become one."""
    repository = repository_around(folder) or folder
    repo = str(config.get("repo", ""))
    is_fork = repo not in BUILT_IN and not is_url(repo)
    if is_fork and (Path(repo).is_absolute() or (folder / repo).resolve() != repository):
        raise UserError(
            f"A runner cannot reach the clone at {repo}. Use its URL as the source, or put the "
            "workspace inside it and name it by a relative path."
        )
    source = install_source(install_from, repository)
    if "${{" in source or not source.isprintable():
        raise UserError(f"{source!r} cannot stand in a workflow. Change --install-from.")
    warn_of_login(source)
    if is_url(repo) and not repo.startswith("http"):
        warn(
            f"GitHub's runners have no key for {without_credentials(repo)}. If it is public, "
            f'set "repo" in {CONFIG_FILE} to its https URL. If not, put the workspace inside it.'
        )

    def place(path: str) -> str:
        return _in_repository(folder / path, repository)

    # The job that writes unpacks an artifact into the one, and the site is made of the other.
    results, html = (place(config.get(f"{name}_dir") or name) for name in ("results", "html"))
    if any(folder.is_relative_to(repository / path) for path in (results, html)):
        raise UserError(f"Give results_dir and html_dir in {CONFIG_FILE} folders of their own.")
    values = {
        "install_from": json.dumps(source, ensure_ascii=False),
        "python": PYTHON_VERSION,
        "workspace": place("."),
        "config": place(config_in(folder).name),
        "accepted": place(ACCEPTED_FILE),
        "results": results,
        "html": html,
        "pages": pages,
        "is_fork": is_fork,
        "label": LABEL,
        "check": CHECK,
        "results_branch": DEFAULT_BRANCH,
        "artifact": ARTIFACT,
        "report_file": REPORT_FILE,
    }
    names = ["requirements.txt", "nightly.yml"]
    # Only a pull request to the history itself has two versions of it to compare.
    if is_fork:
        names += ["pull-request.yml", "label.yml", "comment.yml"]
    target = repository / ".github" / "workflows"
    return {
        target / f"torchrec-asv-{name}": _TEMPLATES.get_template(f"{name}.jinja").render(values)
        for name in names
    }


def _in_repository(path: Path, repository: Path) -> str:
    """Returns a path from the repository's top. It must be plain, as Actions take patterns."""
    if not path.resolve().is_relative_to(repository):
        raise UserError(f"A runner cannot reach {path}. Move it into {repository}.")
    relative = str(path.resolve().relative_to(repository))
    if not re.fullmatch(r"[\w.][\w ./+-]*", relative):
        raise UserError(
            f"The path {relative!r} cannot stand in a workflow. "
            "Keep to letters, digits, spaces and ._+-"
        )
    return relative
