"""Which release of TorchRec a repository asks for."""

import posixpath
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from torchrec_asv.core.console import warn_once
from torchrec_asv.project import TORCHREC
from torchrec_asv.sources.releases import RELEASES
from torchrec_asv.stacks.extras import entries_in

_NAME = TORCHREC.package
_LISTS = "requirements.txt", "constraints.txt", "requirements/base.txt", "requirements/main.txt"
_OTHERS = "setup.py", "setup.cfg", "environment.yml", "environment.yaml"
_LOCKS = "uv.lock", "poetry.lock"
_CLAUSE = r"(?:===?|[<>]=?|[!~]?=)[ \t]*\d[\w.*+]*"
_MENTION = re.compile(
    rf"^[^#\n]*?(?<![\w.-]){_NAME}(?:\[[^]\n]*\])? *({_CLAUSE}(?: *, *{_CLAUSE})*)",
    re.IGNORECASE | re.MULTILINE,
)
_LOCKED = re.compile(rf'^name = "{_NAME}"\s+version = "(.+?)"', re.MULTILINE)
# A build such as 1.2.0+cpu has the Python of its release.
_BUILD = re.compile(r"\+[\w.]+")

_Read = Callable[[str], str]


def demands_in(names: Collection[str], read: Callable[[str], bytes]) -> tuple[str, ...]:
    """Lists what the files at a repository's top ask of TorchRec's version, as in `==1.2.0`."""

    def text(name: str) -> str:
        # Without its zeros, what PowerShell saved as UTF-16 reads like any other file.
        content = read(name) if name in names else b""
        return content.replace(b"\0", b"").decode("ascii", errors="ignore")

    found = [
        *_in_requirements(line for name in _LISTS for line in _lines(name, text, ())),
        *_in_project(text("pyproject.toml")),
        *(re.sub(r"^=(?=\d)", "==", d) for name in _OTHERS for d in _MENTION.findall(text(name))),
        *(f"=={version}" for name in _LOCKS for version in _LOCKED.findall(text(name))),
    ]
    return tuple(dict.fromkeys(_BUILD.sub("", demand) for demand in found if demand))


def _lines(name: str, text: _Read, above: tuple[str, ...]) -> Iterator[str]:
    """Yields the requirements of one of pip's files, and of those that it names."""
    for line in entries_in(text(name)) if name not in above else ():
        if other := re.fullmatch(r"(?:-[rc]|--requirement|--constraint)[ =]*(.+)", line):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(name), other[1]))
            yield from _lines(path, text, (*above, name))
        else:
            yield line


def _in_requirements(lines: Iterable[str]) -> Iterator[str]:
    for line in (line for line in lines if _NAME in line.lower()):
        with suppress(InvalidRequirement):
            wanted = Requirement(line)
            if wanted.name.lower() != _NAME or (wanted.marker and not wanted.marker.evaluate()):
                continue
            tag = re.search(r"(?:@v?|/torchrec-)(\d+\.\d+\.\d+)", wanted.url or "")
            # The address is not repeated, since it may hold a login.
            yield f"=={tag[1]}" if tag else " from a URL" if wanted.url else str(wanted.specifier)


def _in_project(text: str) -> list[str]:
    """Reads pyproject.toml. Its extras count only where its own dependencies lack TorchRec."""
    with suppress(tomllib.TOMLDecodeError, AttributeError, TypeError):
        content = tomllib.loads(text)
        poetry = content.get("tool", {}).get("poetry", {}).get("dependencies", {}).get(_NAME)
        if version := poetry.get("version") if isinstance(poetry, dict) else poetry:
            return [re.sub(r"^(?=\d)", "==", re.sub(r"^[\^~](?=\d)", ">=", version)).strip("*")]
        project = content.get("project", {})
        extras = (
            line for lines in project.get("optional-dependencies", {}).values() for line in lines
        )
        return list(_in_requirements(project.get("dependencies", []))) or [
            *_in_requirements(extras)
        ]
    if _NAME in text:
        warn_once("A pyproject.toml is not valid, so a pin of TorchRec in it is not seen.")
    return []


def release_for(demands: Collection[str], usual: str) -> str | None:
    """Gives the `usual` release if the demands allow it, and else the newest that they do.

    Where they contradict each other, the earlier ones win. None: no release fits the first.
    """
    allowed = sorted(RELEASES, key=lambda version: (version == usual, Version(version)))
    for number, demand in enumerate(demands):
        fitting = []
        with suppress(InvalidSpecifier):
            fitting = list(SpecifierSet(demand).filter(allowed))
        if not (fitting or number):
            return None
        allowed = fitting or allowed
    return allowed[-1]
