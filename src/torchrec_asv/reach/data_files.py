"""The data files that a script reads, as a part of its series' version."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from torchrec_asv.core.atomic_files import write_atomically
from torchrec_asv.core.cache_folder import cache_dir, digest
from torchrec_asv.core.progress import progress
from torchrec_asv.core.records import Benchmark, Case
from torchrec_asv.pool.targets import Target
from torchrec_asv.reach.surroundings import stamp_of, with_values
from torchrec_asv.reach.traces import traces_on
from torchrec_asv.workspace.bench import Bench

# Between the version of a script's code and that of its data.
_JOINT = "+"


def with_data_in_version(bench: Bench, script: Benchmark, targets: Sequence[Target]) -> Benchmark:
    """Adds a digest of a script's data to its version, from the first target that runs it."""
    plain = replace(script, version=script.version.partition(_JOINT)[0])
    # A count is taken of the calls that are timed.
    case, paths = Case(replace(plain, name=plain.method), ()), set[Path]()
    for target in targets:
        trace = traces_on(bench, target).of([case])[case.name]
        for path in map(with_values, trace.data):
            paths.update(_with_its_shards(Path(path)))
        if trace.status == "ok":
            break
    if not paths:
        return plain
    return replace(plain, version=f"{plain.version}{_JOINT}{_contents(sorted(paths))}")


def _with_its_shards(path: Path) -> list[Path]:
    """Finds `part-1.csv` and the rest beside `part-0.csv`, since a few calls read only one."""
    alike = re.compile(re.sub(r"\d+", r"\\d+", re.escape(path.name)))
    names = filter(alike.fullmatch, os.listdir(path.parent))
    return [shard for name in names if (shard := path.parent / name).is_file()]


def _contents(paths: Sequence[Path]) -> str:
    """Hashes the files, alike in every checkout. They are read again only once touched."""
    known = cache_dir("traces") / digest([(str(path), stamp_of(str(path))) for path in paths])
    if not known.exists():
        with progress("Reading the script's data"):
            write_atomically(known, digest(list(map(_hash_of, paths))).encode())
    return known.read_text()


def _hash_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
