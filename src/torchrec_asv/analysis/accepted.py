"""Slowdowns that are intended, as a workspace lists them in accepted.toml."""

import re
import tomllib
from collections.abc import Iterable
from typing import Annotated

import msgspec

from torchrec_asv.core.errors import UserError

ACCEPTED_FILE = "accepted.toml"
Text = Annotated[str, msgspec.Meta(pattern=r"\S")]


class Accepted(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`case` is a case's name, or a benchmark's; `*` matches anything. `commit` narrows it."""

    case: Text
    ratio: Annotated[float, msgspec.Meta(gt=1)]
    reason: Text
    commit: str = ""

    def covers(self, name: str, ratio: float, commit: str) -> bool:
        pattern = ".*".join(map(re.escape, _plain(self.case).split("*")))
        names = _plain(name), name.partition("(")[0]
        return (
            any(re.fullmatch(pattern, candidate) for candidate in names)
            and ratio <= self.ratio
            and commit.startswith(self.commit.lower())
        )


class _File(msgspec.Struct, forbid_unknown_fields=True):
    accept: list[Accepted] = []


def parse_accepted(content: bytes) -> list[Accepted]:
    try:
        return msgspec.convert(tomllib.loads(content.decode("utf-8-sig")), _File).accept
    except (ValueError, msgspec.ValidationError) as error:
        raise UserError(
            f"{ACCEPTED_FILE}: {error}. It is UTF-8, and each [[accept]] has "
            'case = "...", ratio = 1.2 and reason = "...".'
        ) from None


def find_accepted(
    entries: Iterable[Accepted], name: str, ratio: float, commit: str = ""
) -> Accepted | None:
    return next((entry for entry in entries if entry.covers(name, ratio, commit)), None)


def _plain(name: str) -> str:
    """Without the spaces and quotes that people leave out when they type parameters."""
    return re.sub(r"[\s'\"]", "", name)
