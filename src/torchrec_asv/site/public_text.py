"""Stored text, made fit for a public page."""

import re
from datetime import UTC, datetime

from torchrec_asv.core.finding_records import Change
from torchrec_asv.core.numbers import format_from_to, format_ratio, format_size, format_value
from torchrec_asv.core.records import Metric, Reading
from torchrec_asv.project import TORCHREC
from torchrec_asv.results.series import Series
from torchrec_asv.worker.instruments.count_table import COUNTS

# In front of each ratio that no direct pairing has measured.
ESTIMATE = "≈\N{NO-BREAK SPACE}"
METRIC_NAMES: dict[Metric, str] = {
    "time": "Time",
    "memory": "Peak memory",
    "track": "Tracked value",
    **{name: count.title for name, count in COUNTS.items()},
    "leaked_bytes": "Bytes leaked per call",
}
# A folder's name may hold a space, but it does not end in one as the `a / b` of a message does.
_FOLDERS = re.compile(r"(?<![^\s'\"`(\[{=,:;|])(?:file://|~)?/(?:[^\s/'\"]+(?: [^\s/'\"]+)*/)+")
_PACKAGE = re.compile(rf".*/site-packages/(.*)|.*/((?:{TORCHREC.package}|benchmarks)/.*)")


def without_paths(text: str) -> str:
    """Keeps a file's name and its place in a package, and drops the machine's folders."""

    def shorten(folders: re.Match[str]) -> str:
        inside = _PACKAGE.fullmatch(folders[0])
        return (inside[1] or inside[2] or "") if inside else "…/"

    return _FOLDERS.sub(shorten, text)


def web_url(url: object) -> str:
    """Returns an http(s) address without its login, and an empty text for anything else."""
    found = re.fullmatch(r"(https?://)(?:[^/@]*@)?([^\s\"'<>]+)", str(url), re.IGNORECASE)
    return found[1] + found[2] if found else ""


def note_on(reading: Reading, is_time: bool) -> str:
    """Says in a few words what is amiss with a reading, if anything is."""
    if reading.status != "ok":
        return reading.status.replace("needs_stack", "needs another stack")
    return "unpaired" if is_time and not reading.paired else ""


def format_change(change: Change) -> str:
    return format_size(change) if change.confirmed else ESTIMATE + format_size(change)


def other_ratio(series: Series, base: int, head: int, ratio: float) -> str:
    """Says why the values at two positions do not give the ratio that stands beside them."""
    before, after = (p.value or 0 if (p := series.points.get(at)) else 0 for at in (base, head))
    if min(before, after) <= 0 or format_ratio(after / before) == format_ratio(ratio):
        return ""
    own = ESTIMATE + format_ratio(after / before)
    return f"These separate readings give {own}, which is less exact."


def other_values(series: Series, base: int, head: int, change: Change) -> str:
    """Says why the values at two positions are not those of the change that stands beside them."""
    if change.ratio:
        return other_ratio(series, base, head, change.ratio)
    own = series.points[base].value or 0, series.points[head].value or 0
    if change.is_failure or format_from_to(own, change.unit) == format_size(change):
        return ""
    return "These are separate readings, which are less exact."


def code_blocks(code: str) -> list[str]:
    """Splits code into its top-level definitions, and gives each once."""
    return list(dict.fromkeys(filter(None, re.split(r"\n\n+(?=\S)", code.strip()))))


def format_day(timestamp: float) -> str:
    day = datetime.fromtimestamp(timestamp, UTC)
    return f"{day.day} {day:%b %Y}"


def format_amount(value: float, unit: str) -> str:
    return re.sub(r" us$", " µs", format_value(value, unit)) if value else "0"


def format_difference(pair: tuple[float, float], unit: str) -> str:
    difference = pair[1] - pair[0]
    if not difference:
        return "0"
    return ("+" if difference > 0 else "-") + format_amount(abs(difference), unit)
