"""Making a workspace. Nothing that exists is overwritten."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import json5

from torchrec_asv.core.errors import UserError
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.history.builtin import BUILT_IN
from torchrec_asv.history.locate import is_url, open_history, without_credentials
from torchrec_asv.workspace.workspace import CONFIG_FILE, SECTION

UPSTREAM = "https://github.com/meta-pytorch/torchrec"


def workspace_files(folder: Path, source: str) -> dict[Path, str]:
    if source.startswith("http") and source != without_credentials(source):
        raise UserError(
            f"The URL would be written to {CONFIG_FILE} with its credentials. "
            "Leave them out, and let a git credential helper supply them."
        )
    repo, remote = source, source
    if source not in BUILT_IN:
        history = open_history(source, Path.cwd())
        if not is_url(source):
            # A workspace inside a fork moves with it, also to a CI runner.
            is_inside = folder.is_relative_to(history.path)
            repo = os.path.relpath(history.path, folder) if is_inside else str(history.path)
            with suppress(ProgramError):
                remote = history.text("remote", "get-url", "origin")
    page = github_page(remote)
    config = {
        "version": 1,
        "project": "torchrec",
        "project_url": page or UPSTREAM,
        "repo": repo,
        "branches": ["HEAD"],
        **({"show_commit_url": f"{page}/commit/"} if page else {}),
        "environment_type": "virtualenv",
        "plugins": [".torchrec_asv.plugin"],
        SECTION: {"tier": "full"} if source == "stacks" else {},
    }
    return {
        folder / CONFIG_FILE: json.dumps(config, indent=2, ensure_ascii=False) + "\n",
        folder / "benchmarks/__init__.py": '"""Benchmarks that add to the installed suite."""\n',
        folder / "html" / "README.md": "`asv publish` writes the site here. Open index.html.\n",
        folder / "html" / ".gitignore": "*\n!README.md\n!.gitignore\n!CNAME\n",
    }


def github_page(remote: str) -> str:
    found = re.search(r"github\.com[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", without_credentials(remote))
    return f"https://github.com/{found[1]}" if found else ""


def create_files(files: Mapping[Path, str]) -> None:
    if taken := [str(path) for path in files if path.exists()]:
        raise UserError(
            f"Nothing was written, because {taken[0]} exists. Move it, or choose another folder."
        )
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)


def create_workspace(folder: Path, source: str) -> None:
    require_unused(folder)
    create_files(workspace_files(folder, source))


def require_unused(folder: Path) -> None:
    # Results are stored in the one, and the site replaces the pages in the other.
    for name in ("benchmarks", "html", "results"):
        if any((folder / name).glob("*")) and not (folder / CONFIG_FILE).exists():
            raise UserError(
                f"Nothing was written, because {folder / name} is in use. Choose another folder."
            )


def config_with_stack(text: str, name: str) -> str:
    """Edits the text of asv.conf.json in place, so that its comments stay."""
    wanted = json5.loads(text)
    wanted[SECTION] = {**wanted.get(SECTION, {}), "stack": name}
    entry = f'"stack": {json.dumps(name)}'
    edits = (
        (r'"stack"\s*:\s*"[^"]*"', entry),
        (rf'"{SECTION}"\s*:\s*{{\s*(?=}})', f'"{SECTION}": {{{entry}'),
        (rf'"{SECTION}"\s*:\s*{{', f'"{SECTION}": {{{entry}, '),
        (r"{", f'{{\n  "{SECTION}": {{{entry}}},'),
    )
    for pattern, replacement in edits:
        for found in re.finditer(pattern, text):
            edited = text[: found.start()] + replacement + text[found.end() :]
            with suppress(ValueError):
                if json5.loads(edited, allow_duplicate_keys=False) == wanted:
                    return edited
    raise UserError(f"Could not edit {CONFIG_FILE}. Set {entry} under {SECTION!r} by hand.")
