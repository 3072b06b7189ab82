"""The GitHub Actions workflows of a workspace."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from torchrec_asv.core.errors import UserError
from torchrec_asv.history.builtin import BUILT_IN
from torchrec_asv.history.locate import is_url
from torchrec_asv.hosting.branch import repository_around
from torchrec_asv.hosting.install_source import install_source
from torchrec_asv.stacks.table import PYTHON_VERSION
from torchrec_asv.workspace.scaffold import create_files, require_unused, workspace_files
from torchrec_asv.workspace.workspace import CONFIG_FILE, read_config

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
    """Makes the workspace too, unless it exists. Returns the workflows."""
    path = folder / CONFIG_FILE
    if not path.exists():
        require_unused(folder)
        files = workspace_files(folder, source or "releases")
        config = json.loads(files[path])
    else:
        files, config = {}, read_config(path)
        if source and json.loads(workspace_files(folder, source)[path])["repo"] != config.get(
            "repo"
        ):
            raise UserError(f"{path} names another source. Leave out --source, or edit its repo.")
    workflows = workflow_files(folder, config, install_from, pages)
    create_files(files | workflows)
    return list(workflows)


def workflow_files(
    folder: Path, config: Mapping[str, Any], install_from: str | None, pages: bool
) -> dict[Path, str]:
    """A workspace that is in no repository yet is taken to become its own."""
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

    def place(path: str) -> str:
        return _in_repository(folder / path, repository)

    values = {
        "install_from": json.dumps(source, ensure_ascii=False),
        "python": PYTHON_VERSION,
        "workspace": place("."),
        "config": place(CONFIG_FILE),
        "results": place(config.get("results_dir") or "results"),
        "html": place(config.get("html_dir") or "html"),
        "pages": pages,
    }
    # Only a pull request to TorchRec itself has two versions of it to compare.
    names = ["nightly.yml", "pull-request.yml"] if is_fork else ["nightly.yml"]
    target = repository / ".github" / "workflows"
    return {
        target / f"torchrec-asv-{name}": _TEMPLATES.get_template(f"{name}.jinja").render(values)
        for name in names
    }


def _in_repository(path: Path, repository: Path) -> str:
    """Actions read paths as patterns and expressions, so only plain ones are let through."""
    if not path.resolve().is_relative_to(repository):
        raise UserError(f"A runner cannot reach {path}. Move it into {repository}.")
    relative = str(path.resolve().relative_to(repository))
    if not re.fullmatch(r"[\w.][\w ./+-]*", relative):
        raise UserError(
            f"The path {relative!r} cannot stand in a workflow. "
            "Keep to letters, digits, spaces and ._+-"
        )
    return relative
