"""What every page knows: the history, its culprits, and where each thing is found."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from torchrec_asv.analysis.culprits import Culprit, Effect
from torchrec_asv.analysis.rules import Rule
from torchrec_asv.analysis.series import History, Line, Series
from torchrec_asv.core.records import Case, Commit
from torchrec_asv.report.site.text import METRIC_NAMES

_PULL_REQUEST = re.compile(r"\(#(\d+)\)")


@dataclass
class CasePage:
    """One operation with one set of parameters: its time, its memory and its counts."""

    title: str
    path: str
    cases: list[Case]


@dataclass
class Site:
    """`commit_url` is an http(s) address that lacks only a commit's id, or it is empty."""

    project: str
    commit_url: str
    threshold: float
    tracks_stacks: bool
    history: History
    culprits: list[Culprit]
    published_at: float

    @cached_property
    def rule(self) -> Rule:
        return self.history.rule(self.threshold)

    @cached_property
    def case_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(sorted(self.history.by_case))}

    @cached_property
    def data_folder(self) -> str:
        """Data files refer to commits, cases and lines by number, so each numbering has its own."""
        lines = [f"{line.machine.name}/{line.epoch.name}" for line in self.history.lines]
        return "data/" + _digest([self.history.commits[-1].id, *lines, *self.case_index])

    @cached_property
    def pages(self) -> dict[str, CasePage]:
        """By the name of each case on the page."""
        cases = (lines[0].case for lines in self.history.by_case.values())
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
    def effects(self) -> dict[Series, list[Effect]]:
        """Oldest first."""
        grouped: dict[Series, list[Effect]] = {series: [] for series in self.history.series}
        every = (effect for culprit in self.culprits for effect in culprit.effects)
        for effect in sorted(every, key=lambda effect: effect.stretch[-1]):
            grouped[effect.series].append(effect)
        return grouped

    @cached_property
    def culprit(self) -> dict[str, Culprit]:
        return {culprit.id: culprit for culprit in self.culprits}

    @cached_property
    def line_names(self) -> dict[Line, str]:
        """The epoch is named only where the machine has several."""
        epochs = Counter(line.machine.name for line in self.history.lines)
        return {
            line: line.machine.name + (f" · {line.epoch.name}" * (epochs[line.machine.name] > 1))
            for line in self.history.lines
        }

    def link(self, commit: Commit) -> str:
        return self.commit_url and self.commit_url + commit.id

    def pull_request(self, commit: Commit) -> tuple[str, str] | None:
        """Its number and address. A revert quotes another's number before its own."""
        numbers = _PULL_REQUEST.findall(commit.subject)
        if not numbers or not self.commit_url.endswith("/commit/"):
            return None
        return numbers[-1], f"{self.commit_url.removesuffix('commit/')}pull/{numbers[-1]}"


def operation(case: Case) -> str:
    """`time_forward` and `peakmem_forward` of one class measure the same thing."""
    return re.sub(r"(?<=\.)(time|peakmem|track)_(?=[^.]+$)", "", case.benchmark.method)


def parameters(case: Case) -> str:
    pairs = zip(case.benchmark.param_names, case.params, strict=False)
    return ", ".join(f"{name}={value}" for name, value in pairs)


def short_name(commit: Commit) -> str:
    return commit.tags[0] if commit.tags else commit.id[:8]


def _digest(parts: list[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:8]
