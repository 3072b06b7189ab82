"""A fork with a remote, and stored results with made-up numbers."""

import pytest
from github_stand_in import BASE, TOKEN
from helpers import Clone, make_workspace
from msgspec.structs import replace

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.core.finding_records import Change, FollowUp
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.records import Benchmark, Epoch, Machine, Reading
from torchrec_asv.diff.summary import Diff
from torchrec_asv.hosting.branch import ResultsBranch
from torchrec_asv.hosting.handover import Report, encode_report
from torchrec_asv.hosting.issues import update_issues
from torchrec_asv.hosting.journal import Journal
from torchrec_asv.hosting.merged_labels import note_labels
from torchrec_asv.hosting.night_start import begin_night
from torchrec_asv.results.catalog import write_catalog
from torchrec_asv.results.store import Store
from torchrec_asv.workspace.opening import find_workspace

NAME = "kjt.Build.time_it"
BENCHMARK = Benchmark(
    name=NAME, method=NAME, metric="time", unit="seconds", version="1", params=[], param_names=[]
)
(CASE,) = BENCHMARK.cases
EPOCH = Epoch(name="e", stack="s", python="3.11", device="cpu", threads=1, reference="r", method=1)


def propose_slowdown(github, sha, branch="topic", ratio=2.0, case=CASE, beside=()):
    """A pull request whose check has found the case slower."""
    pull = github.propose(sha, branch=branch)
    interval = Interval(ratio, ratio * 0.99, ratio * 1.01)
    slower = Comparison(case, "slower", values=(1, ratio), ratio=interval)
    found = Diff("base", "head", 3, comparisons=[slower, *beside])
    report = Report(number=pull["number"], base=BASE, head=sha, found=found)
    github.run(pull, report=encode_report(report))
    return pull


class Fork(Clone):
    """Nothing runs here, so an empty package will do."""

    def __init__(self, path, remote):
        self.path = path
        self.write("torchrec/__init__.py", "")
        self.git("init", "-q", "-b", "main")
        self.git("init", "-q", "--bare", remote)
        self.git("remote", "add", "origin", remote)
        self.first = self.commit("Start")
        self.root = make_workspace(path / "perf", path)
        self.results = self.root / "results"
        self.write(".gitignore", "/perf/\n")
        write_catalog(self.results, [BENCHMARK], {NAME})

    @property
    def workspace(self):
        return find_workspace(self.root)

    def branch(self, name="results"):
        return ResultsBranch(self.root, self.results, "origin", name)

    def store(self, machine="one"):
        return Store(self.results, Machine(machine, machine, "x86_64"), EPOCH)

    def measured(self, commit, value=1.0, machine="one", **fields):
        fields = {"status": "ok" if value else "failed", "measured_at": 1} | fields
        reading = Reading(benchmark=NAME, params=(), version="1", value=value, **fields)
        self.store(machine).save(self.workspace.history.commit(commit), [(CASE, reading)])

    def changed(self, commit, ratio=2.0, machine="one", **fields):
        fields = {"kind": "commit", "since": self.git("rev-parse", f"{commit}^")} | fields
        sizes = {"ratio": ratio, "low": ratio * 0.99, "high": ratio * 1.01, "confirmed": True}
        change = Change(commit=commit, name=NAME, metric="time", version="1", **sizes | fields)
        self.measured(commit, machine=machine)
        self.store(machine).save_findings([change], [])
        return commit

    def broke(self, commit, case=CASE):
        write_catalog(self.results, [case.benchmark], {case.name})
        failed = Reading(benchmark=case.name, params=(), version="1", status="failed")
        self.store().save(self.workspace.history.commit(commit), [(case, failed)])
        ends = {"kind": "commit", "since": self.git("rev-parse", f"{commit}^"), "commit": commit}
        sizes = {"ratio": None, "low": None, "high": None, "confirmed": True, "status": "failed"}
        change = Change(name=case.name, metric="time", version="1", **ends | sizes)
        self.store().save_findings([change], [])
        return commit

    def followed_up(self, culprit, ratio=1.0):
        """Pairs the tip with the culprit's parent."""
        since, tip = self.git("rev-parse", f"{culprit}^", "HEAD").split()
        sizes = {"ratio": ratio, "low": ratio * 0.995, "high": ratio * 1.005}
        pairing = FollowUp(name=NAME, version="1", since=since, commit=tip, at_tip=True, **sizes)
        self.store().save_follow_ups([pairing])

    def accept(self, commit, reason="Safer"):
        entry = f'[[accept]]\ncase = "*"\nratio = 3\nreason = "{reason}"\ncommit = "{commit}"'
        self.write("perf/accepted.toml", entry)

    def night(self, finish=True, backfill=100):
        journal = Journal(self.results)
        night = begin_night(journal, self.workspace.load_history(), backfill)
        if night and finish:
            journal.add([replace(night, finished=True)])
        return night

    def report(self, github, token=TOKEN):
        workspace, client = self.workspace, github.client(token)
        note_labels(workspace, Journal(self.results), client)
        update_issues(workspace, Journal(self.results), client)
        return [issue["title"].split()[-4][:8] for issue in github.issues if "title" in issue]

    def rebase(self, onto, *commits):
        self.git("checkout", "-q", "-B", "main", onto)
        self.commit("Come in between")
        self.git("cherry-pick", "--allow-empty", *commits)
        return self.git("rev-list", "--reverse", f"-{len(commits)}", "HEAD").split()


@pytest.fixture
def fork(tmp_path):
    return Fork(tmp_path / "fork", tmp_path / "remote.git")
