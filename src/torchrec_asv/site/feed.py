"""regressions.xml: the front page's entries, as an Atom feed."""

import io
from collections.abc import Iterable
from datetime import UTC, datetime

from asv.feed import FeedEntry, write_atom

from torchrec_asv.core.case_names import operation
from torchrec_asv.core.console import printable
from torchrec_asv.core.numbers import format_ratio
from torchrec_asv.findings.culprits import Culprit
from torchrec_asv.site.model import Site, title_of
from torchrec_asv.site.public_text import format_change
from torchrec_asv.site.templating import render


def atom_feed(site: Site, culprits: Iterable[Culprit]) -> bytes:
    """Writes the feed. An entry keeps its id in every state, so a reader updates it in place."""
    entries = [_entry(site, culprit) for culprit in culprits]
    entries.sort(key=lambda entry: entry.updated, reverse=True)
    written, project = io.BytesIO(), printable(site.project)
    title = f"{project} performance regressions"
    write_atom(written, entries, "torchrec-asv", title, f"{project}.asv", link="index.html")
    return written.getvalue()


def _entry(site: Site, culprit: Culprit) -> FeedEntry:
    worst = culprit.effects[0]
    state = culprit.state.capitalize()
    if culprit.state == "fixed" and culprit.is_estimate:
        state += " (estimate)"
    left = f"{format_ratio(worst.remaining)} left of " if worst.remaining else ""
    size = f"{left}{format_change(worst.change)} in {operation(worst.series.case)}"
    # XML has no way to hold a control character.
    return FeedEntry(
        title=printable(f"{state}: {size}. {title_of(culprit)}"),
        updated=datetime.fromtimestamp(_last_news(site, culprit), UTC),
        link=f"changes/{culprit.id}.html",
        content=printable(render("feed_entry.html", site=site, root="", culprit=culprit)),
        id_context=[culprit.id],
        id_date=datetime.fromtimestamp(culprit.commit.date, UTC),
    )


def _last_news(site: Site, culprit: Culprit) -> float:
    """Returns when a culprit was last measured, fixed or accepted. A new tip alone is no news."""
    moments: list[float] = [culprit.commit.date]
    for effect in culprit.effects:
        for step in filter(None, (effect, effect.fixed_by)):
            point = step.series.points.get(step.stretch[-1])
            moments += [
                site.history.commits[step.stretch[-1]].date,
                point.measured_at if point else 0,
            ]
        if effect.recovered_at:
            moments.append(effect.recovered_at.date)
        if effect.accepted:
            moments.append(site.accepted_at(effect.accepted))
    return max(moments)
