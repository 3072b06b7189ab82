"""Where a runner installs torchrec-asv from. It is not on PyPI, so never by its name."""

import json
import re
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

from torchrec_asv.core.console import warn
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.programs import ProgramError
from torchrec_asv.sources.git import GitFolder
from torchrec_asv.sources.locate import is_url, without_credentials

_REMEDY = "Pass --install-from with its git URL, as URL@COMMIT, or its folder in this repository."


def install_source(given: str | None, repository: Path) -> str:
    """Returns an argument for `pip install`, run at the root of `repository`."""
    if given is None:
        direct_url = distribution("torchrec-asv").read_text("direct_url.json")
        if found := source_of_installation(direct_url, repository):
            return found
        raise UserError(f"A runner must install torchrec-asv, which is not on PyPI. {_REMEDY}")
    if is_url(given):
        if _public(given) != given:
            raise UserError("--install-from holds a login, which would be committed. Leave it out.")
        return _for_pip(given)
    path = Path(given).expanduser().resolve()
    if not (path / "pyproject.toml").is_file() and not (path.is_file() and _is_archive(given)):
        raise UserError(f"There is no copy of torchrec-asv at {given!r}. {_REMEDY}")
    if path.is_relative_to(repository):
        return f"./{path.relative_to(repository)}"
    warn(f"{path} is outside the repository, so only a runner of your own can install from it.")
    return str(path)


def source_of_installation(direct_url: str | None, repository: Path) -> str | None:
    """Returns the source that pip's direct_url.json names, if a runner can reach it."""
    if not direct_url:
        return None
    record = json.loads(direct_url)
    url, commit = record["url"], record.get("vcs_info", {}).get("commit_id")
    inside = f"#subdirectory={record['subdirectory']}" if "subdirectory" in record else ""
    if url.startswith("file:"):
        path = Path(unquote(urlsplit(url).path))
        if path.is_relative_to(repository) and not commit:
            return f"./{path.relative_to(repository)}"
        url = ""
        if (path / ".git").exists():
            with suppress(ProgramError):
                url = GitFolder(path).text("remote", "get-url", "origin")
                commit = commit or GitFolder(path).find("HEAD")
        if not is_url(url) or url.startswith("file:"):
            return None
    return _for_pip(_public(url)) + (f"@{commit}" if commit else "") + inside


def warn_of_login(source: str) -> None:
    """Warns where a runner may fail to install, since it has neither a key nor a login."""
    if not is_url(source):
        return
    private = (
        "If it is private, commit a wheel of it (`pip wheel --no-deps`), and set INSTALL_FROM in "
        "the workflows to ./PATH of the wheel."
    )
    if re.match(r"(git\+)?https?://", source):
        warn(f"Runners will install from {source} with no login. {private}")
    else:
        warn(
            f"GitHub's runners have no key for {source}, so only a runner of your own can install "
            f"from it. If it is public, set INSTALL_FROM to its git+https URL. {private}"
        )


def _public(url: str) -> str:
    """Returns the URL without its login. SSH's `git@` is no secret."""
    return without_credentials(url) if re.match(r"(git\+)?https?://", url) else url


def _is_archive(name: str) -> bool:
    return name.partition("#")[0].endswith((".whl", ".tar.gz", ".zip"))


def _for_pip(url: str) -> str:
    if "://" not in url:
        return "git+ssh://" + url.replace(":", "/", 1)
    return url if url.startswith("git+") or _is_archive(url) else f"git+{url}"
