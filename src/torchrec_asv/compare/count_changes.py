"""Which exact counts differ between two targets, and the lines that make the difference."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from torchrec_asv.core.records import HOOKED_COUNT_UNITS, Metric, Side
from torchrec_asv.worker.instruments.reports import CountSite


@dataclass(frozen=True)
class CountLine:
    """A line's part in a count, as (base, head). `line` is None where only the base runs it."""

    file: str
    line: int | None
    function: str
    text: str
    values: tuple[int, int]


@dataclass(frozen=True)
class CountChange:
    """A count that differs. The lines that moved the most in its direction come first."""

    name: Metric
    values: tuple[int, int]
    regression: bool
    lines: Sequence[CountLine]


def count_changes(
    rounds: Sequence[tuple[Side, Side]], gated: Collection[Metric]
) -> list[CountChange]:
    """Finds the counts of a cluster, and the `gated` ones, that moved one way in every round."""
    base, head = rounds[-1]
    changes = []
    for name in head.counts:
        gains = [after.counts[name] - before.counts[name] for before, after in rounds]
        if (name in HOOKED_COUNT_UNITS or name in gated) and (min(gains) > 0 or max(gains) < 0):
            sign = 1 if gains[0] > 0 else -1
            lines = _changed_lines(name, base.sites, head.sites)
            lines.sort(key=lambda line: sign * (line.values[0] - line.values[1]))
            values = base.counts[name], head.counts[name]
            changes.append(CountChange(name, values, name in gated and sign > 0, lines))
    return changes


def _changed_lines(
    name: Metric, base: Iterable[CountSite], head: Iterable[CountSite]
) -> list[CountLine]:
    before, after = (_by_text(s for s in sites if s.name == name) for sites in (base, head))
    lines = []
    for key, site in (before | after).items():
        values = (before[key].amount if key in before else 0), (site.amount if key in after else 0)
        if values[0] != values[1]:
            line = site.line if key in after else None
            lines.append(CountLine(site.file, line, site.function, site.text, values))
    return lines


def _by_text(sites: Iterable[CountSite]) -> dict[tuple[str, str, str, int], CountSite]:
    """Keys each line by its function and its text, since an edit moves the lines below it."""
    seen: Counter[tuple[str, str, str]] = Counter()
    found = {}
    for site in sorted(sites, key=lambda site: site.line):
        key = site.file, site.function, site.text
        seen[key] += 1
        found[*key, seen[key]] = site
    return found
