"""A workspace's own packages, in a virtualenv that sees the stack's and cannot change them."""

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from torchrec_asv.core.errors import UserError
from torchrec_asv.core.programs import run_program
from torchrec_asv.project import TORCHREC
from torchrec_asv.stacks.table import Stack
from torchrec_asv.stacks.virtualenvs import create_virtualenv, pip_install

_DESCRIBE = """
import json, site
from importlib.metadata import distributions
print(json.dumps([site.getsitepackages(), {d.name: d.version for d in distributions() if d.name}]))
"""
_TOOLS = ("pip", "setuptools", "wheel")


def read_requirements(entries: Iterable[str], root: Path) -> tuple[str, ...]:
    """Reads entries that are each a requirement of pip's, a path, or a .txt file of those."""
    found: list[str] = []
    for entry in map(str.strip, entries):
        path = root / Path(entry.removeprefix("-r").strip()).expanduser()
        if path.suffix.lower() == ".txt" and path.is_file():
            found += read_requirements(_lines_of(path), path.parent)
        elif (
            entry.startswith((".", "/", "~")) or "/" in entry or path.suffix == ".whl"
        ) and path.exists():
            found.append(str(path.resolve()))
        elif path.suffix.lower() == ".txt":
            raise UserError(f"Setting requirements names {path}, which is not a file.")
        else:
            found.append(_requirement(entry))
    # Each side brings its own TorchRec, so that a repository's pin may move.
    is_torchrec = re.compile(rf"{TORCHREC.package}(?![\w.-])", re.IGNORECASE).match
    return tuple(sorted(entry for entry in set(found) if not is_torchrec(entry)))


def _lines_of(path: Path) -> list[str]:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError:
        raise UserError(f"{path} must be saved as UTF-8.") from None
    return entries_in(text)


def entries_in(text: str) -> list[str]:
    """Splits one of pip's files into its entries, without their comments and hashes."""
    joined = text.replace("\\\n", " ")
    lines = (re.sub(r"(^|\s)#.*|--hash[= ]\S+", "", line).strip() for line in joined.splitlines())
    return list(filter(None, lines))


def _requirement(entry: str) -> str:
    try:
        return entry if re.match(r"[\w+]+://", entry) else str(Requirement(entry))
    except InvalidRequirement:
        raise UserError(
            f"Setting requirements has {entry!r}, which is no package, URL or path that exists. "
            "pip's options go in its own variables, such as PIP_EXTRA_INDEX_URL."
        ) from None


def install_extras(stack: Stack, python: Path, folder: Path) -> None:
    """Installs the stack's extras into a new virtualenv, which sees the packages of `python`."""
    doing = (
        f"install the requirements on stack {stack.name}, whose own packages keep their versions"
    )
    create_virtualenv(folder, doing, python)
    site_folders, versions = json.loads(run_program([python, "-I", "-c", _DESCRIBE], doing))
    versions = {name.lower().replace("_", "-"): version for name, version in versions.items()}
    (own,) = folder.glob("lib/*/site-packages")
    lines = (f"import site; site.addsitedir({path!a})\n" for path in site_folders)
    (own / "stack.pth").write_text("".join(lines))
    # A package that asks for one of these would otherwise bring a second fbgemm.
    fbgemm = next((version for name, version in versions.items() if "fbgemm" in name), "0")
    provided = {TORCHREC.package: stack.torchrec, "fbgemm-gpu": fbgemm, "fbgemm-gpu-cpu": fbgemm}
    claims = [_claim(own, name, provided[name]) for name in provided.keys() - versions.keys()]
    pins = (f"{n}=={version}\n" for n, version in (provided | versions).items() if n not in _TOOLS)
    (folder / "constraints.txt").write_text("".join(pins))
    pip_install(folder, ["--constraint", str(folder / "constraints.txt"), *stack.extras], doing)
    for claim in claims:
        shutil.rmtree(claim)


def _claim(site_folder: Path, name: str, version: str) -> Path:
    """Makes pip take a package for installed."""
    folder = site_folder / f"{name.replace('-', '_')}-{version}.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    return folder
