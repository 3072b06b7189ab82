"""TorchRec's releases on PyPI, each checked against the hash in releases.csv."""

import csv
import hashlib
import shutil
import sys
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files

from torchrec_asv.core.cache_folder import cache_dir, exclusive, scratch_dir
from torchrec_asv.core.errors import UserError, unknown_name
from torchrec_asv.core.programs import run_program
from torchrec_asv.project import TORCHREC
from torchrec_asv.sources.source import Source


@dataclass(frozen=True)
class Release:
    version: str
    python: str
    uploaded: str
    sha256: str

    @cached_property
    def source(self) -> Source:
        return Source(self.sha256[:16], f"pypi:{self.version}", self.wheel, "The release on PyPI")

    def files(self) -> dict[str, bytes]:
        with self.source.open() as wheel:
            names = (name for name in wheel.namelist() if TORCHREC.has_file(name))
            return {name: wheel.read(name) for name in sorted(names) if not name.endswith("/")}

    def wheel(self) -> bytes:
        path = cache_dir("wheels") / f"{TORCHREC.package}-{self.version}.whl"
        with exclusive(path):
            if not path.exists():
                with scratch_dir() as folder:
                    self._download(str(folder))
                    shutil.move(next(folder.glob("*.whl")), path)
            content = path.read_bytes()
            if (found := hashlib.sha256(content).hexdigest()) != self.sha256:
                path.unlink()
                raise UserError(
                    f"Refused the wheel of TorchRec {self.version}: its SHA-256 is {found}, not "
                    f"{self.sha256}. It was discarded. Check pip's index settings and try again."
                )
        return content

    def _download(self, folder: str) -> None:
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
        options = ["--retries=1", "--python-version", self.python, "--dest", folder]
        # `==` would also match, and prefer, the `+cpu` build on PyTorch's index.
        run_program(
            [*pip, *options, f"{TORCHREC.package}==={self.version}"],
            f"download TorchRec {self.version} (it needs the network once)",
        )


_MANIFEST = files(__package__).joinpath("releases.csv").read_text(encoding="utf-8")
RELEASES = {row["version"]: Release(**row) for row in csv.DictReader(_MANIFEST.splitlines())}


def find_release(version: str) -> Release:
    if version not in RELEASES:
        raise unknown_name("TorchRec release", version, RELEASES)
    return RELEASES[version]
