"""Making a workspace. Nothing that exists is overwritten."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import json5

from torchrec_asv.core.atomic_files import describe_os_error
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.project import TORCHREC, Project
from torchrec_asv.sources.builtin import BUILT_IN
from torchrec_asv.sources.checkout import checkout_around
from torchrec_asv.sources.layout import Layout, WhichPackage
from torchrec_asv.sources.locate import is_url, open_history, without_credentials
from torchrec_asv.sources.repository import Repository
from torchrec_asv.workspace.config import CONFIG_FILE, PLUGIN, SECTION, config_in
from torchrec_asv.workspace.settings import read_settings

UPSTREAM = "https://github.com/meta-pytorch/torchrec"


def workspace_files(folder: Path, source: str) -> dict[Path, str]:
    if source.startswith("http") and source != without_credentials(source):
        raise UserError(
            f"The URL would be written to {CONFIG_FILE} with its credentials. "
            "Leave them out, and let a git credential helper supply them."
        )
    repo, remote, name = source, source, TORCHREC.package
    settings: dict[str, object] = {"tier": "full"} if source == "stacks" else {}
    if source not in BUILT_IN:
        top, package = _top_and_package(source, TORCHREC)
        history = open_history(top, Path.cwd(), Layout(TORCHREC, tuple(package)))
        if not history.package_at("HEAD"):
            name = (source if is_url(source) else history.name).rstrip("/").rpartition("/")[2]
        if package:
            settings["package"] = package
        if not is_url(source):
            # A workspace inside a fork moves with it, also to a CI runner.
            is_inside = folder.is_relative_to(history.path)
            repo = os.path.relpath(history.path, folder) if is_inside else str(history.path)
            with suppress(ProgramError):
                remote = history.text("remote", "get-url", "origin")
    page = github_page(remote)
    config = {
        "version": 1,
        "project": name.removesuffix(".git"),
        "project_url": page or (UPSTREAM if name == TORCHREC.package else "#"),
        "repo": repo,
        "branches": ["HEAD"],
        **({"show_commit_url": f"{page}/commit/"} if page else {}),
        "environment_type": "virtualenv",
        "plugins": [PLUGIN],
        SECTION: settings,
    }
    return {
        folder / CONFIG_FILE: json.dumps(config, indent=2, ensure_ascii=False) + "\n",
        folder / "benchmarks/__init__.py": '"""Benchmarks that add to the installed suite."""\n',
        folder / "html" / "README.md": "`asv publish` writes the site here. Open index.html.\n",
        folder / "html" / ".gitignore": "*\n!README.md\n!.gitignore\n!CNAME\n",
    }


def _top_and_package(source: str, project: Project) -> tuple[str, list[str]]:
    """Splits a path into a clone's top and the setting `package`, if that is needed."""
    package = read_settings({}, {}).package
    path = Path(source).expanduser().resolve()
    checkout = None if is_url(source) else checkout_around(path, Layout(project))
    if not (checkout and checkout.clone and (around := checkout.around)):
        return source, package
    if path not in (around, around / project.package):
        return source, package
    own = str((around / project.package).relative_to(checkout.top))
    with suppress(WhichPackage):
        if Repository(checkout.top, Layout(project)).package_at("HEAD") == own:
            return str(checkout.top), package
    return str(checkout.top), package or [own]


def github_page(remote: str) -> str:
    found = re.search(r"github\.com[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", without_credentials(remote))
    return f"https://github.com/{found[1]}" if found else ""


def create_files(files: Mapping[Path, str]) -> None:
    """Writes all of the files or none."""
    if taken := [path for path in files if os.path.lexists(path)]:
        raise UserError(
            f"Nothing was written, because {taken[0]} exists. Move it, or choose another folder."
        )
    with ExitStack() as undo:
        for path, text in files.items():
            try:
                for folder in reversed(path.parents):
                    if not folder.is_dir():
                        folder.mkdir()
                        undo.callback(folder.rmdir)
                with path.open("x", encoding="utf-8") as file:
                    undo.callback(path.unlink)
                    file.write(text)
            except OSError as error:
                raise UserError(f"Nothing was written. {describe_os_error(error, path)}") from None
        undo.pop_all()


def create_workspace(folder: Path, source: str) -> None:
    require_unused(folder)
    create_files(workspace_files(folder, source))


def require_unused(folder: Path) -> None:
    if (config := config_in(folder)).exists():
        raise UserError(f"Nothing was written, because {config} exists. Choose another folder.")
    # Results are stored in the one, and the site replaces the pages in the other.
    for name in ("benchmarks", "html", "results"):
        if any((folder / name).glob("*")):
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
