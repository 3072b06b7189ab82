"""Our versioned JSON Lines files, and setting aside a file that is damaged."""

import time
from collections.abc import Iterable
from pathlib import Path
from types import UnionType
from typing import TypeVar

import msgspec

from torchrec_asv.core.atomic_files import write_atomically
from torchrec_asv.core.console import warn
from torchrec_asv.core.errors import UserError

T = TypeVar("T")

FORMAT_VERSION = 3


class _Header(msgspec.Struct):
    format: str
    version: int


def set_aside(path: Path, why: object) -> None:
    kept = path.with_name(f"{path.name}.damaged-{time.time_ns() // 10**6}")
    path.replace(kept)
    warn(f"{path} is damaged ({why}). It is now {kept.name}; a run will measure it again.")


def write_records(path: Path, kind: str, records: Iterable[object]) -> None:
    header = _Header(f"torchrec-asv/{kind}", FORMAT_VERSION)
    write_atomically(path, msgspec.json.Encoder().encode_lines([header, *records]))


def read_records(path: Path, record: type[T] | UnionType) -> list[T]:
    """Reads a file's records. A missing or damaged file has none."""
    try:
        first, _, rest = path.read_bytes().partition(b"\n")
        if (version := msgspec.json.decode(first, type=_Header).version) > FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade torchrec-asv."
            )
        return msgspec.json.Decoder(record).decode_lines(rest)
    except FileNotFoundError:
        return []
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        set_aside(path, error)
        return []
