"""A culprit as an issue. All that others wrote stands in code spans, where GitHub links nothing."""

import re
from collections.abc import Sequence

from torchrec_asv.core.console import plural, printable
from torchrec_asv.core.debug_command import debug_command
from torchrec_asv.core.numbers import format_certainty, format_size
from torchrec_asv.core.plain_text import code_span, markdown_table
from torchrec_asv.core.records import Commit
from torchrec_asv.diff.report import named_case
from torchrec_asv.explain.explanation_text import why_changed
from torchrec_asv.findings.culprits import Culprit, Effect
from torchrec_asv.hosting.journal import Reported
from torchrec_asv.hosting.regressions import open_effects
from torchrec_asv.site.public_text import without_paths

# These keep a body well under GitHub's limit of 65,536 characters.
MOST_ROWS = 25
LONGEST_TEXT = 300

CLOSING_MARKER = "<!-- torchrec-asv closes this -->"
_MARKER = re.compile(r"<!-- torchrec-asv (\w+) (\w+) (\w+) (\w+) ([\w,]+)( failure)? -->")


def read_marker(body: str, issue: int) -> Reported | None:
    """Finds an issue's record. It must start a line, where no commit's subject can stand."""
    for found in filter(None, map(_MARKER.match, body.splitlines())):
        kind, since, commit, fingerprint, cases, failure = found.groups()
        digests = tuple(cases.split(","))
        return Reported(kind, since, commit, fingerprint, digests, issue, is_failure=bool(failure))
    return None


def _marker(record: Reported) -> str:
    words = [record.kind, record.since, record.commit, record.fingerprint, ",".join(record.cases)]
    if record.is_failure:
        words.append("failure")
    return f"<!-- torchrec-asv {' '.join(words)} -->"


def issue_title(culprit: Culprit) -> str:
    effects = open_effects(culprit)
    worst = effects[0].change
    benchmark = re.sub(r"[^\w.]", "", worst.name.partition("(")[0])[:100]
    others = len({effect.change.name for effect in effects}) - 1
    more = f" and {plural(others, 'more case')}" if others else ""
    if worst.is_failure:
        return f"Regression at {culprit.commit.id[:8]}: it breaks {benchmark}{more}"
    where = "at" if culprit.kind == "commit" else "up to"
    size = format_size(worst)
    return f"Performance regression {where} {culprit.commit.id[:8]}: {size} in {benchmark}{more}"


def issue_body(culprit: Culprit, record: Reported, commit_url: str) -> str:
    effects = open_effects(culprit)
    ends = [culprit.commit] if culprit.kind == "commit" else [culprit.since, culprit.commit]
    blocks = [
        _marker(record),
        _lead(culprit, commit_url),
        markdown_table(
            ["Commit", "Subject", "Author"],
            ([_link(end, commit_url), _text(end.subject), _text(end.author)] for end in ends),
        ),
        *_table(["Case", "Change", "Interval", "Machine"], list(map(_effect_row, effects))),
    ]
    if causes := why_changed(effects[0].change):
        rows = ([_text(without_paths(cause))] for cause in causes)
        blocks.append(markdown_table(["What differs in the first case"], rows))
    if record.is_failure:
        reasons = dict.fromkeys(_text(without_paths(e.change.reason)) for e in effects)
        blocks += _table(["Why it no longer runs"], [[reason] for reason in reasons])
    blocks += [
        "To measure it again, in the workspace's folder:",
        f"    {printable(culprit.command)}",
    ]
    if record.is_failure:
        debug = debug_command(effects[0].series.case, culprit.commit.id[:12])
        blocks += ["To see the failure in full:", f"    {printable(without_paths(debug))}"]
    else:
        blocks += [
            "If the cost is intended, run this there and commit `accepted.toml`:",
            f"    {printable(culprit.accept_command)}",
        ]
    until = "each case runs again" if record.is_failure else "the regression is fixed or accepted"
    blocks.append(
        f"The nightly job closes this issue once {until}. No other is opened for this change."
    )
    return "\n\n".join(blocks)


def closing_comment(effects: Sequence[Effect], commit_url: str) -> str:
    states: list[str] = sorted({effect.state for effect in effects})
    if len(states) > 1:
        states = [f"partly {state}" for state in states]
    lead = f"This regression is {' and '.join(states)}."
    rows = [[_case(e), format_size(e.change), _ending(e, commit_url)] for e in effects]
    farewell = "If you reopen this issue, it stays open."
    return "\n\n".join([CLOSING_MARKER, lead, *_table(["Case", "Change", "Now"], rows), farewell])


def _ending(effect: Effect, commit_url: str) -> str:
    if effect.accepted:
        return f"Accepted: {_text(effect.accepted.reason)}"
    if effect.change.is_failure and effect.recovered_at:
        return f"Runs again at {_link(effect.recovered_at, commit_url)}"
    remainder = effect.remainder
    assert remainder
    fix = f" by {effect.fixed_by.change.commit}" if effect.fixed_by else ""
    ends = f"{_link(remainder.at, commit_url)} against {_link(remainder.since, commit_url)}"
    return f"Fixed{fix}. Pairing {ends} gives {remainder.figures(effect.change.unit)}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    blocks = [markdown_table(header, rows[:MOST_ROWS])]
    if len(rows) > MOST_ROWS:
        blocks.append(f"The site lists {len(rows) - MOST_ROWS} more.")
    return blocks


def _case(effect: Effect) -> str:
    return _text(named_case(effect.series.case))


def _lead(culprit: Culprit, commit_url: str) -> str:
    if culprit.effects[0].change.is_failure:
        lead = "This commit breaks what its parent runs, confirmed by pairing the two directly."
    elif culprit.kind == "commit":
        lead = "This commit costs more than its parent, confirmed by pairing the two directly."
    elif culprit.kind == "creep":
        lead = "The cost crept up between these two commits, with no single one to blame."
    else:
        reason = _text(without_paths(culprit.effects[0].change.reason))
        lead = f"The cost rose between these two commits. It could not be narrowed: {reason}."
    return f"{lead} Merged by {_link(culprit.merge, commit_url)}." if culprit.merge else lead


def _effect_row(effect: Effect) -> list[str]:
    change = effect.change
    size = format_size(change), format_certainty(change)
    return [_case(effect), *size, _text(effect.series.line.machine.name)]


def _link(commit: Commit, commit_url: str) -> str:
    return f"[{commit.id[:8]}](<{commit_url}{commit.id}>)" if commit_url else commit.id


def _text(text: str) -> str:
    return code_span(text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…")
