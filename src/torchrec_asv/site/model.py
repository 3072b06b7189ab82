"""What every page knows: the history, its culprits, and where each thing is found."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property

from msgspec.structs import replace

from torchrec_asv.accept.entries import Accepted
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.core.case_names import operation
from torchrec_asv.core.explanation_records import Impact
from torchrec_asv.core.records import Case, Commit
from torchrec_asv.explain.impact import TRAINING_STEP
from torchrec_asv.findings.culprits import Culprit, Effect
from torchrec_asv.findings.steps import open_steps, open_stretches
from torchrec_asv.results.series import History, Line, Series
from torchrec_asv.site.public_text import METRIC_NAMES, without_paths
from torchrec_asv.site.subsystems import Subsystem, rank_of, subsystem_of
from torchrec_asv.site.tracks import Track, tracks_of
from torchrec_asv.worker.instruments.places import Place

STALE_AFTER_DAYS, QUIET_STALE_AFTER_DAYS = 7, 30
_PULL_REQUEST = re.compile(r"\(#(\d+)\)")
_CLASS_NAME = re.compile(r"\b(?:[A-Z]+[a-z0-9]+){2,}[A-Z]*\b")


@dataclass
class CasePage:
    """One operation with one set of parameters: its time, its memory and its counts."""

    title: str
    path: str
    cases: list[Case]


@dataclass(eq=False)
class Site:
    """All that the pages are made from.

    `commit_url` is an http(s) address that lacks only a commit's id, and `release_url` one that
    lacks only a version. Either may be empty. `accepted_at` says when an entry was written.
    """

    project: str
    commit_url: str
    threshold: float
    tracks_stacks: bool
    history: History
    culprits: list[Culprit]
    published_at: float
    release_url: str
    accepted_at: Callable[[Accepted], float]

    @cached_property
    def rule(self) -> Rule:
        return self.history.rule(self.threshold)

    @cached_property
    def case_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(sorted(self.history.by_case))}

    @cached_property
    def data_folder(self) -> str:
        """Names a folder for the data files.

        They refer to commits, cases and lines by number, so each numbering has its own folder.
        """
        lines = list(map(line_id, self.history.lines))
        return "data/" + _digest([self.history.commits[-1].id, *lines, *self.case_index])

    @cached_property
    def pages(self) -> dict[str, CasePage]:
        """Maps each case's name to the page that shows it."""
        cases = self.history.cases.values()
        metrics = list(METRIC_NAMES)
        by_operation: dict[tuple[object, ...], CasePage] = {}
        pages = {}
        for case in sorted(cases, key=lambda case: metrics.index(case.metric)):
            title = operation(case)
            key = title, tuple(case.benchmark.param_names), case.params
            slug = re.sub(r"[^A-Za-z0-9_.]+", "-", title)[:80]
            page = CasePage(title, f"cases/{slug}-{_digest([str(key)])}.html", [])
            pages[case.name] = by_operation.setdefault(key, page)
            pages[case.name].cases.append(case)
        return pages

    @cached_property
    def case_pages(self) -> list[CasePage]:
        by_path = {page.path: page for page in self.pages.values()}
        return sorted(by_path.values(), key=lambda page: (page.title, page.cases[0].params))

    @cached_property
    def subsystems(self) -> dict[Subsystem, list[Case]]:
        grouped: dict[Subsystem, list[Case]] = {}
        for case in (case for page in self.case_pages for case in page.cases):
            grouped.setdefault(subsystem_of(self.history, case), []).append(case)
        return {subsystem: grouped[subsystem] for subsystem in sorted(grouped, key=rank_of)}

    @cached_property
    def tracks(self) -> dict[str, list[Track]]:
        """Maps each case's name to its tracks."""
        history = self.history
        return {name: tracks_of(history, lines) for name, lines in history.by_case.items()}

    @cached_property
    def effects(self) -> dict[Series, list[Effect]]:
        """Maps each series to its effects, the oldest first."""
        grouped: dict[Series, list[Effect]] = {series: [] for series in self.history.series}
        every = (effect for culprit in self.culprits for effect in culprit.effects)
        for effect in sorted(every, key=lambda effect: effect.stretch[-1]):
            grouped[effect.series].append(effect)
        return grouped

    def effects_on(self, track: Track) -> list[Effect]:
        every = (effect for series in track.models for effect in self.effects[series])
        return [effect for effect in every if effect.stretch[-1] in track.reach]

    @cached_property
    def open_steps(self) -> dict[str, set[int]]:
        """Maps each undecided case to the commits that are open themselves, not only as creep."""
        return {name: open_steps(self.history, name, self.rule) for name in self.undecided}

    def judged_between(self, name: str, low: int, high: int) -> int:
        """Counts the commits of a case's undecided stretch whose own step is settled."""
        return len(set(range(low + 1, high + 1)) - self.open_steps[name])

    @cached_property
    def undecided(self) -> dict[str, list[tuple[int, int]]]:
        """Maps the name of each case that has open stretches to their ends. Neighbours join."""
        found: dict[str, list[tuple[int, int]]] = {}
        for name in self.case_index:
            for low, high in open_stretches(self.history, name, self.rule):
                joined = found.setdefault(name, [])
                goes_on = joined and joined[-1][1] >= low
                joined.append((joined.pop()[0] if goes_on else low, high))
        return found

    @cached_property
    def culprit(self) -> dict[str, Culprit]:
        return {culprit.id: culprit for culprit in self.culprits}

    @cached_property
    def line_names(self) -> dict[Line, str]:
        """Names each line by its machine, and by its epoch where the machine has several."""
        names = {}
        for line in self.history.lines:
            epochs = {o.epoch.name for o in self.history.lines if o.machine == line.machine}
            epoch = [line.epoch.name] if len(epochs) > 1 else []
            names[line] = " · ".join([line.machine.name, *epoch, *version_words(line.age)])
        return names

    def shares_unit(self, series: Series) -> bool:
        """Tells whether a series fits its case's axis. An earlier version may have another unit."""
        return series.case.benchmark.unit == self.history.cases[series.case.name].benchmark.unit

    @cached_property
    def commits_behind(self) -> int:
        """Counts the commits that are newer than all that was measured, or settled by a sweep."""
        history = self.history
        ends = {span.last for series in history.series for span in series.spans}
        swept = (history.position[end] for end in ends if end in history.position)
        return len(history.commits) - 1 - max([*history.measured[-1:], *swept], default=-1)

    @cached_property
    def stale_at(self) -> float:
        """Returns the time at which the pages start to warn that they are old.

        With nothing new to measure, results stay fresh for longer.
        """
        days = STALE_AFTER_DAYS if self.commits_behind else QUIET_STALE_AFTER_DAYS
        measured_at = self.history.measured_at or self.published_at
        return min(measured_at + days * 86_400, self.published_at + STALE_AFTER_DAYS * 86_400)

    def impacts(self, culprit: Culprit) -> list[Impact]:
        """Gives an entry's one cost in each job: as paired, or else the largest estimate."""
        changes = [effect.change for effect in culprit.effects]
        paired = {c.name: c.ratio for c in changes if c.confirmed and c.ratio}
        every = (impact for c in changes if c.explanation for impact in c.explanation.impacts)
        by_job: dict[str, list[Impact]] = {}
        for impact in every:
            if impact.case in paired and impact.share is not None:
                impact = replace(impact, cost=paired[impact.case] - 1, is_paired=True)
            by_job.setdefault(impact.job, []).append(impact)
        return [max(found, key=lambda i: (i.is_paired, _size(i))) for found in by_job.values()]

    def step_cost(self, culprit: Culprit) -> float:
        """Returns an entry's change in the training step, or else -1."""
        steps = (i for i in self.impacts(culprit) if i.case.startswith(TRAINING_STEP))
        return max(map(_size, steps), default=-1)

    @cached_property
    def knows_step_costs(self) -> bool:
        return any(self.step_cost(culprit) >= 0 for culprit in self.culprits)

    def search_words(self, cases: Iterable[Case]) -> str:
        """Returns the words that find these cases: names, counts, docs and the classes used."""
        words: dict[str, None] = {}
        for case in cases:
            benchmark, subsystem = case.benchmark, subsystem_of(self.history, case)
            pairs = map("=".join, zip(benchmark.param_names, case.params, strict=False))
            counts = (c.metric for c in self.pages[case.name].cases if case.decides > c.decides)
            names = (f"{metric} {METRIC_NAMES[metric]}" for metric in counts)
            texts = case.name, operation(case), *pairs, *names, subsystem.name, subsystem.about
            words |= dict.fromkeys(" ".join([*texts, benchmark.doc]).split())
            words |= dict.fromkeys(_class_names(benchmark.code))
        return " ".join(words)

    def link(self, commit: Commit) -> str:
        if self.release_url and commit.tags:
            return self.release_url + commit.tags[0].removeprefix("v")
        return self.commit_url and self.commit_url + commit.id

    def pull_request(self, commit: Commit) -> tuple[str, str] | None:
        """Returns the number and the address of a commit's pull request.

        It takes the subject's last number, since a revert quotes another's before its own.
        """
        numbers = _PULL_REQUEST.findall(commit.subject)
        if not numbers or not self.commit_url.endswith("/commit/"):
            return None
        return numbers[-1], f"{self.commit_url.removesuffix('commit/')}pull/{numbers[-1]}"


def _size(impact: Impact) -> float:
    return -1 if impact.cost is None else abs(impact.cost)


def line_id(line: Line) -> str:
    return f"{line.machine.name}/{line.epoch.name}" + (f"~{line.age}" if line.age else "")


def version_words(age: int) -> list[str]:
    """Returns the words for a version in a line's name. The current version has none."""
    if not age:
        return []
    return ["earlier version" if age == 1 else f"{age} versions earlier"]


def short_name(commit: Commit) -> str:
    return commit.tags[0] if commit.tags else commit.id[:8]


def title_of(culprit: Culprit) -> str:
    if culprit.kind == "commit":
        return culprit.commit.subject or short_name(culprit.commit)
    how = "Gradually" if culprit.kind == "creep" else "Somewhere"
    return f"{how} between {short_name(culprit.since)} and {short_name(culprit.commit)}"


def blamed_words(culprit: Culprit) -> str:
    """Returns the functions and files that an entry's explanations name."""
    return " ".join(dict.fromkeys(name for place in blamed_places(culprit) for name in place))


def blamed_places(culprit: Culprit) -> list[Place]:
    found = (effect.change.explanation for effect in culprit.effects)
    causes = (cause for explanation in found if explanation for cause in explanation.causes)
    return list(dict.fromkeys((without_paths(c.file), without_paths(c.name)) for c in causes))


@cache
def _class_names(code: str) -> list[str]:
    return _CLASS_NAME.findall(code)


def _digest(parts: list[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:8]
