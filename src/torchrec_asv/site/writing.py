"""Writing our pages, with their data, styles and scripts."""

import time
from collections.abc import Collection, Iterator
from functools import cache, partial
from importlib.metadata import distribution
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from torchrec_asv.accept.toml_file import time_of_reason
from torchrec_asv.core.interval import Interval
from torchrec_asv.findings.culprits import STATES, Culprit
from torchrec_asv.findings.review import reviewed_culprits
from torchrec_asv.results.series import History, Series
from torchrec_asv.site.coverage_page import coverage_context, describe_recent
from torchrec_asv.site.data import breaks, data_files, spark
from torchrec_asv.site.feed import atom_feed
from torchrec_asv.site.model import Site
from torchrec_asv.site.overview import columns_of, rows_of
from torchrec_asv.site.public_text import web_url
from torchrec_asv.site.templating import STATIC, render
from torchrec_asv.site.trends import trend_data, trends_csv, trends_of
from torchrec_asv.workspace.scaffold import github_page
from torchrec_asv.workspace.workspace import Workspace

# These keep the front page small, however long the history. changes.html lists every entry.
FRONT_PAGE_ENTRIES = {"open": 30, "accepted": 10, "fixed": 10, "improvement": 10}
CHART_LIBRARY = ("uplot.iife.min.js", "uplot.min.css")
# With a commit's id after it, this leads to that commit's entry.
ENTRY_ADDRESS = "changes.html#entry="

File = tuple[str, bytes]


def write_pages(
    workspace: Workspace, history: History, folder: Path, forwarding: Collection[Path] = ()
) -> None:
    """Writes our part of the site into the folder.

    Each path in `forwarding` that gets no other page gets one that leads on to its entry.
    """
    page = github_page(str(workspace.config.get("project_url")))
    has_releases = page and workspace.is_built_in and not workspace.tracks_stacks
    site = Site(
        project=workspace.name,
        commit_url=web_url(workspace.config.get("show_commit_url")),
        threshold=workspace.threshold,
        tracks_stacks=workspace.tracks_stacks,
        history=history,
        culprits=reviewed_culprits(workspace, history),
        published_at=time.time(),
        # Not every release has a tag of its own there.
        release_url=f"{page}/releases?q=" if has_releases else "",
        accepted_at=cache(partial(time_of_reason, workspace.root)),
    )
    moved = ((str(path), render("moved.html").encode()) for path in forwarding)
    pages = _front_page(site), _lists(site), _entries(site), _case_pages(site)
    for name, content in chain(moved, _assets(), data_files(site), *pages):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _assets() -> Iterator[File]:
    for file in STATIC.iterdir():
        yield f"assets/{file.name}", file.read_bytes()
    library = Path(str(distribution("youplot").locate_file("youplot/vendor")))
    for name in CHART_LIBRARY:
        yield f"assets/{name}", (library / name).read_bytes()


def _page(site: Site, path: str, template: str = "", **context: Any) -> File:
    root = "../" * path.count("/")
    html = render(template or path, site=site, root=root, here=path, spark=spark, **context)
    return path, html.encode(errors="replace")


def _sheet(path: str, text: str) -> File:
    """Encodes a CSV file, with the mark by which Excel knows UTF-8."""
    return path, text.encode("utf-8-sig", errors="replace")


def _front_page(site: Site) -> Iterator[File]:
    history, trends = site.history, trends_of(site)
    groups = {state: [c for c in site.culprits if _is_listed(c, state)] for state in STATES}
    yield _page(
        site,
        "index.html",
        groups=groups,
        limits=FRONT_PAGE_ENTRIES,
        leaders={state: _leaders(site, groups[state], state) for state in STATES},
        trends=trends,
        trend_data=trend_data(site, trends),
        failing=[series for series in history.series if _is_failing(history, series)],
        judged=describe_recent(site),
        drifted=sorted(_drifted(site), key=lambda drift: -drift[1].value),
        swept_at=max((span.threshold for s in history.series for span in s.spans), default=0),
    )
    yield _sheet("subsystems.csv", trends_csv(site, trends))
    shown = (c for state in STATES for c in groups[state][: FRONT_PAGE_ENTRIES[state]])
    yield "regressions.xml", atom_feed(site, dict.fromkeys(shown))


def _lists(site: Site) -> Iterator[File]:
    yield _page(site, "changes.html")
    yield _page(site, "compare.html")
    groups = rows_of(site)
    rows = [row for group in groups.values() for row in group]
    yield _page(site, "cases.html", columns=columns_of(site), groups=groups, rows=rows)
    yield _page(site, "coverage.html", **coverage_context(site))


def _entries(site: Site) -> Iterator[File]:
    for culprit in site.culprits:
        yield _page(site, f"changes/{culprit.id}.html", "change.html", culprit=culprit)


def _case_pages(site: Site) -> Iterator[File]:
    for shown in site.case_pages:
        every = [series for case in shown.cases for series in site.history.by_case[case.name]]
        effects = [effect for series in every for effect in site.effects[series]]
        yield _page(
            site,
            shown.path,
            "case.html",
            page=shown,
            every=every,
            lines={(s.line.machine.name, s.line.epoch.name): s.line for s in every}.values(),
            effects=sorted(effects, key=lambda effect: -effect.stretch[-1]),
            gaps=_gaps(every),
            breaks=breaks(site.tracks[shown.cases[0].name]),
        )


def _leaders(site: Site, culprits: list[Culprit], state: str) -> list[Culprit]:
    """Lists the entries that the front page shows in any of its orders, the largest first."""
    by_share = sorted(culprits, key=lambda culprit: -site.step_cost(culprit))
    newest = sorted(culprits, key=lambda culprit: -culprit.effects[0].stretch[-1])
    limit = FRONT_PAGE_ENTRIES[state]
    leading = {*culprits[:limit], *by_share[:limit], *newest[:limit]}
    return [culprit for culprit in culprits if culprit in leading]


def _is_listed(culprit: Culprit, state: str) -> bool:
    """Tells whether an entry is listed under a state. A partly accepted one is under two."""
    return culprit.state == state or (state == "accepted" and bool(culprit.accepted))


def _is_failing(history: History, series: Series) -> bool:
    """Tells whether a case was last tried on this series, and failed there."""
    if not series.case.decides or not series.points or series.line.age:
        return False
    latest = max(next(reversed(other.points), -1) for other in history.current(series.case.name))
    return latest in series.points and series.points[latest].status == "failed"


def _drifted(site: Site) -> Iterator[tuple[Series, Interval]]:
    """Yields the cases that end clearly worse than they began, though no step accounts for it."""
    for name, lines in site.history.by_case.items():
        effects = [effect for series in lines for effect in site.effects[series]]
        if not lines[0].case.decides or any(e.state in ("open", "accepted") for e in effects):
            continue
        for series in (track.series for track in site.tracks[name] if track.series.valued):
            # From the start of a pairing that found the case unchanged, readings have no say.
            last = site.history.commits[series.valued[-1]]
            paired = (e.remainder for e in effects if e.remainder and not e.remainder.is_estimate)
            starts = (site.history.position[o.since.id] for o in paired if o.at == last)
            ends = [series.valued[-1], *(start for start in starts if start in series.valued)]
            if all(ratios := [_worsening(site, series, end) for end in ends]) and ratios[0]:
                yield series, ratios[0]


def _worsening(site: Site, series: Series, position: int) -> Interval | None:
    """Returns a value's ratio to the first value, if it is clearly worse."""
    first, last = series.points[series.valued[0]], series.points[position]
    rule = site.rule.for_case(series.case)
    ratio = rule.between(first, last, series.case.metric)
    is_worse = ratio and (ratio.value > 1) != series.case.benchmark.higher_is_better
    return ratio if is_worse and rule.is_step(first, last, series.case.metric) else None


def _gaps(every: list[Series]) -> list[tuple[list[Series], str, str, tuple[int, ...]]]:
    """Lists each run of readings with no value or an unpaired one, and the series that share it."""
    sharing: dict[tuple[Any, ...], list[Series]] = {}
    for series in every:
        for (status, reason), run in groupby(series.points, partial(_trouble, series)):
            if status != "ok":
                sharing.setdefault((series.line, status, reason, tuple(run)), []).append(series)
    gaps = [(shared, status, why, run) for (_, status, why, run), shared in sharing.items()]
    return sorted(gaps, key=lambda gap: gap[3][-1])


def _trouble(series: Series, position: int) -> tuple[str, str]:
    point = series.points[position]
    is_unpaired = point.status == "ok" and series.case.metric == "time" and not point.paired
    return "unpaired" if is_unpaired else point.status, point.reason
