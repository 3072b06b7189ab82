"""What is said before measuring: where a workspace meets a difference from asv, or a script.

docs/asv.md has the table of the differences.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torchrec_asv.core.console import say, warn_once
from torchrec_asv.core.records import Benchmark, Case

_ONLY_THE_EXPLORER = "has an effect only in asv's explorer"
KEYS = {
    "env_dir": "is ignored: stacks live in the cache, which TORCHREC_ASV_CACHE moves",
    "environment_type": "is ignored: a stack is a virtualenv, or an interpreter under `stacks`",
    "dvcs": "is ignored: a history is a git repository",
    "launch_method": "is ignored: each sample is a fork",
    "install_timeout": "is ignored: no commit is installed",
    "regressions_thresholds": f"{_ONLY_THE_EXPLORER}: give a benchmark its own `threshold`",
    "regressions_first_commits": f"{_ONLY_THE_EXPLORER}: list what is intended in accepted.toml",
}
_TRUE_OF_US = {"environment_type": "virtualenv", "dvcs": "git", "launch_method": "forkserver"}
_VALID = {
    "tier": 'it takes "core", "full" or "stack"',
    "choices": "it takes a dict of lists",
    "number": "it takes a whole number, and 1 for `timeraw_`",
    "timeout": "it takes seconds",
    "only_counts": "it takes a list of the counts' names",
    "threshold": "it takes a percentage above 0",
    "higher_is_better": "it takes True or False, on a `track_` benchmark",
}


def warn_of_keys(config: Mapping[str, Any]) -> None:
    for key, difference in KEYS.items():
        if config.get(key) and config[key] != _TRUE_OF_US.get(key):
            warn_once(f"`{key}` in asv.conf.json {difference}.")


def warn_of_attributes(benchmarks: Iterable[Benchmark]) -> None:
    users: dict[str, dict[str, None]] = {}
    for benchmark in benchmarks:
        for attribute in benchmark.ignored:
            users.setdefault(attribute, {})[benchmark.method] = None
    for attribute, (first, *others) in users.items():
        where = f"{first} and {len(others)} more" if others else first
        why = _VALID.get(attribute, "sampling adapts by itself")
        warn_once(f"`{attribute}` is ignored in {where}: {why}.")


def announce_cases(cases: Sequence[Case]) -> None:
    warn_of_attributes(case.benchmark for case in cases)
    if scripts := dict.fromkeys(c.benchmark.script[0] for c in cases if c.benchmark.script):
        say(
            f"{', '.join(scripts)} will run many times, on both sides at once. Each run may write "
            "to the folder in $TORCHREC_ASV_SCRATCH. Its output is shown if it fails."
        )
