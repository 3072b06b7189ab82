"""Which release of TorchRec a repository asks for."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from fnmatch import fnmatch

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from torchrec_asv.project import TORCHREC
from torchrec_asv.sources.releases import RELEASES

# Every demand in these must hold, so a lock narrows what a looser file allows.
PIN_FILES = (
    *("requirements.txt", "constraints.txt", "requirements/base.txt", "requirements/main.txt"),
    *("pyproject.toml", "setup.py", "setup.cfg", "environment.y*ml", "uv.lock", "poetry.lock"),
)
_CLAUSE = r"(?:===?|[<>]=?|[!~]=)[ \t]*\d[\w.*+]*"
_DEMAND = re.compile(
    rf"^[^#\n]*?(?<![\w.-]){TORCHREC.package}(?:\[[^]\n]*\])?[ \t(]*"
    rf"({_CLAUSE}(?:[ \t]*,[ \t]*{_CLAUSE})*)",
    re.IGNORECASE | re.MULTILINE,
)
_LOCKED = re.compile(rf'^name = "{TORCHREC.package}"\s+version = "(.+?)"', re.MULTILINE)
# A build such as 1.2.0+cpu has the Python of its release.
_BUILD = re.compile(r"\+[\w.]+")


def demands_in(names: Collection[str], read: Callable[[str], bytes]) -> tuple[str, ...]:
    """Lists what the files at a repository's top ask of TorchRec's version, as in `==1.2.0`."""
    found: list[str] = []
    for pattern in PIN_FILES:
        for name in sorted(name for name in names if fnmatch(name, pattern)):
            # Without its zeros, what PowerShell saved as UTF-16 reads like any other file.
            text = read(name).replace(b"\0", b"").decode("ascii", errors="ignore")
            found += [*_DEMAND.findall(text), *(f"=={pin}" for pin in _LOCKED.findall(text))]
    return tuple(dict.fromkeys(_BUILD.sub("", demand) for demand in found))


def release_for(demands: Collection[str], usual: str) -> str | None:
    """Gives the `usual` release if the demands allow it, and else the newest that they do.

    Where they contradict each other, the earlier ones win. None: no release fits the first.
    """
    allowed = sorted(RELEASES, key=lambda version: (version == usual, Version(version)))
    for number, demand in enumerate(demands):
        with suppress(InvalidSpecifier):
            fitting = list(SpecifierSet(demand).filter(allowed))
            if not (fitting or number):
                return None
            allowed = fitting or allowed
    return allowed[-1]
