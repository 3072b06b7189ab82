"""Regressions that are intended, as a workspace lists them in accepted.toml."""

import math
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

import msgspec

from torchrec_asv.core.case_names import operation, parameters
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.records import Case, case_name

ACCEPTED_FILE = "accepted.toml"
Text = Annotated[str, msgspec.Meta(pattern=r"\S")]

_RATIO = re.compile(r"(?P<percent>[+-]?\d+\.?\d*) ?%|(?P<factor>\d+\.?\d*) ?x?")
_AMOUNT = re.compile(r"(-?\d+\.?\d*) ?([kMG]?)B?")
_PREFIXES = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9}


@dataclass(frozen=True)
class Regression:
    """What an entry is held against: the case's `ratio`, if it has one, and its new `value`.

    It came with one of the `commits`.
    """

    case: Case
    ratio: Interval | None
    value: float | None = None
    commits: Collection[str] = ()

    @property
    def takes_limit(self) -> bool:
        return not (self.ratio and self.case.decides)


class Accepted(msgspec.Struct, frozen=True, kw_only=True):
    """One entry. In `case`, `*` matches anything. `commit` is the start of an id.

    `limit` is the largest value that passes for a leak, a count, or a change with no ratio.
    """

    case: str
    reason: str
    ratio: float | None = None
    limit: float | None = None
    commit: str = ""

    @property
    def bound(self) -> str:
        bounds = [f"{self.ratio:g}x"] if self.ratio else []
        if self.limit is not None:
            bounds.append(f"{self.limit:,.15g}")
        return " or ".join(bounds)

    def names(self, case: Case) -> bool:
        """Tells whether the entry is about the case. With a limit, a time stands for its counts."""
        stems = [case.benchmark.name, operation(case)]
        if self.limit is not None:
            stems.append(case.benchmark.method)
        named = parameters(case)
        endings = "", case_name("", case.params), f"({named})", named
        pattern = ".*".join(map(re.escape, _plain(self.case).split("*")))
        return any(re.fullmatch(pattern, _plain(stem + end)) for stem in stems for end in endings)

    def concerns(self, regression: Regression) -> bool:
        is_its_commit = any(id_.startswith(self.commit) for id_ in ("", *regression.commits))
        return is_its_commit and self.names(regression.case)

    def allows(self, regression: Regression) -> bool:
        """Tells whether the regression is within the bound, or is displayed as the bound."""
        ratio, value = regression.ratio.value if regression.ratio else None, regression.value
        sign = -1 if regression.case.benchmark.higher_is_better else 1
        if self.limit is not None and value is not None and regression.takes_limit:
            is_in_bytes = regression.case.benchmark.unit == "bytes"
            if sign * value <= sign * self.limit or (is_in_bytes and _short(value) == self.limit):
                return True
        if not (ratio and self.ratio):
            return False
        largest = self.ratio if self.ratio > 1 else self.ratio**sign
        return ratio**sign <= largest or math.isclose(_as_displayed(ratio), self.ratio)


def accepted_for(entries: Sequence[Accepted], regression: Regression) -> Accepted | None:
    """Returns the last entry that covers the regression, since that has the latest reason."""
    covering = (e for e in reversed(entries) if e.concerns(regression) and e.allows(regression))
    return next(covering, None)


def pinned(
    entries: Iterable[Accepted], slowdowns: Sequence[tuple[range, Regression]]
) -> Iterator[Accepted]:
    """Gives an entry with no commit that of the first slowdown of a history that it covers.

    Each slowdown comes with its stretch of the main line. Machines may blame one differently.
    """
    for entry in entries:
        covered = [
            item for item in slowdowns if not entry.commit and accepted_for([entry], item[1])
        ]
        if not covered:
            yield entry
            continue
        end = min(stretch[-1] for stretch, _ in covered)
        first = (id_ for stretch, item in covered if end in stretch for id_ in item.commits if id_)
        yield from (msgspec.structs.replace(entry, commit=id_) for id_ in dict.fromkeys(first))


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    case: Text
    reason: Text
    ratio: float | str | None = None
    limit: float | str | None = None
    commit: str = ""


class _File(msgspec.Struct, forbid_unknown_fields=True):
    accept: list[_Entry] = []


def parse_accepted(content: bytes) -> list[Accepted]:
    """Parses and checks the entries. Each `commit` stays as it is written, which may be a tag."""
    try:
        entries = msgspec.convert(tomllib.loads(content.decode("utf-8-sig")), _File).accept
    except (ValueError, msgspec.ValidationError) as error:
        raise UserError(
            f"{ACCEPTED_FILE}: {error}. It is UTF-8, and each [[accept]] has "
            'case = "...", ratio = 1.2 and reason = "...".'
        ) from None
    return [_checked(entry, number) for number, entry in enumerate(entries, 1)]


def _checked(entry: _Entry, number: int) -> Accepted:
    try:
        if entry.ratio is None and entry.limit is None:
            raise ValueError("it needs a ratio, such as 1.2, or for a leak or a count a limit")
        return Accepted(
            case=entry.case.strip(),
            reason=entry.reason,
            ratio=None if entry.ratio is None else _read_ratio(entry.ratio),
            limit=None if entry.limit is None else _read_limit(entry.limit),
            commit=entry.commit.strip(),
        )
    except ValueError as error:
        raise UserError(f"{ACCEPTED_FILE}, entry {number}: {error}.") from None


def _read_ratio(written: float | str) -> float:
    """Reads a ratio. Only text can be a fall, since 0.2 is more often meant as 20% more."""
    if not isinstance(written, str):
        if written > 1:
            return written
    elif found := _RATIO.fullmatch(written.strip()):
        ratio = Decimal(found["factor"]) if found["factor"] else 1 + Decimal(found["percent"]) / 100
        if ratio > 0 and ratio != 1:
            return float(ratio)
    raise ValueError(
        f"the ratio is {written!r}. Write a number above 1, or the text that is displayed, "
        'such as "+16%", "2.5x" or "-20%"'
    )


def _read_limit(written: float | str) -> float:
    if not isinstance(written, str):
        if not math.isnan(written):
            return written
    elif found := _AMOUNT.fullmatch(re.sub(r",(?=\d{3}\b)", "", written.strip())):
        return float(Decimal(found[1]) * _PREFIXES[found[2]])
    raise ValueError(f'the limit is {written!r}. Write a number, or bytes as in "4.1 kB"')


def _as_displayed(ratio: float) -> float:
    """Rounds a ratio to the digits that reports give it."""
    if 0.5 < ratio < 2:
        return round(ratio, 3 if abs(ratio - 1) < 0.0995 else 2)
    return round(ratio) if ratio >= 999 else _short(ratio, 3 if ratio > 1 else 2)


def _short(value: float, digits: int = 3) -> float:
    return float(f"{value:.{digits}g}")


def _plain(name: str) -> str:
    """Drops the spaces and quotes that people leave out when they type parameters."""
    return re.sub(r"[\s'\"]", "", name)
