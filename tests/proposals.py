"""Pull requests on the stand-in, with made-up comparisons."""

import json

import pytest
from github_stand_in import BASE, stand_in_without_waits

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.core.edit_records import Edit, EditReach, Miss
from torchrec_asv.core.explanation_records import Cause, Explanation
from torchrec_asv.core.interval import Interval
from torchrec_asv.core.records import Benchmark
from torchrec_asv.diff.summary import Diff
from torchrec_asv.hosting.handover import Report, encode_report
from torchrec_asv.hosting.pull_request_answer import report_pull_requests

FIRST, SECOND = "a" * 40, "b" * 40
EDIT = Edit("function", "KeyedJaggedTensor.to_dict", "torchrec/sparse/jagged_tensor.py", 2712)
OTHER = Edit("function", "_on_gpu", "torchrec/sparse/gpu.py", 7)
CAUSE = Cause(
    kind="function", name=EDIT.name, file=EDIT.file, line=2712, calls=(1, 1), seconds=(1e-4, 2e-4)
)


def compared(verdict, keys=500, **fields):
    name = "kjt.ToDict.time_to_dict"
    params = {"params": [[str(keys)], ["'eager'"]], "param_names": ["keys", "mode"]}
    benchmark = Benchmark(
        name=name, method=name, metric="time", unit="seconds", version="1", **params
    )
    ratio = {"slower": 2, "faster": 0.5}.get(verdict, 1)
    fields = {
        "values": (1e-4, ratio * 1e-4),
        "ratio": Interval(ratio, ratio / 1.01, ratio * 1.01),
    } | fields
    explanation = Explanation(causes=[CAUSE], tree=None, counts={}) if ratio != 1 else None
    return Comparison(benchmark.cases[0], verdict, explanation=explanation, **fields)


def diff_of(*comparisons, miss=None):
    reach = [EditReach(EDIT, [item.case.name for item in comparisons])]
    reach += [EditReach(OTHER, [], miss)] * bool(miss)
    return Diff(BASE[:8], FIRST[:8], 3, comparisons=comparisons, reach=reach)


SLOWER = diff_of(compared("slower"), compared("same", 5), miss=Miss.NO_CASE)
SAME = diff_of(compared("same"))
BROKEN = compared("failed", 7, statuses=("ok", "failed"), values=None, ratio=None, reason="Boom")


class Proposal:
    """A pull request from a fork, as its author and the maintainers see it."""

    def __init__(self, github):
        self.github, self.pull = github, github.propose(FIRST)

    def measured(self, result, sha=None, **forged):
        head = self.pull["head"]["sha"] = sha or self.pull["head"]["sha"]
        report = Report(number=self.pull["number"], base=BASE, head=head, found=result)
        fields = json.loads(encode_report(report)) | forged
        return self.github.run(self.pull, report=json.dumps(fields))

    def report(self, run=None, **client):
        """Returns the conclusion of the head's check."""
        named = [run["id"]] if run else []
        report_pull_requests(self.github.client(**client), "contributor:topic", "my perf", *named)
        return self.check and self.check["conclusion"]

    @property
    def check(self):
        return next(reversed(self.github.checks[self.pull["head"]["sha"]]), None)

    @property
    def comment(self):
        (comment,) = (c for c in self.github.comments[1] if c["user"]["type"] == "Bot")
        return comment["body"]


@pytest.fixture
def github(monkeypatch):
    with stand_in_without_waits(monkeypatch) as server:
        yield server


@pytest.fixture
def proposal(github):
    return Proposal(github)
