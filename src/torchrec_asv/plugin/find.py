"""`asv find`. asv's own search trusts single values, and names a commit whatever it saw."""

from collections.abc import Callable
from typing import Any

from asv.console import log

from torchrec_asv.compare.failure_text import debug_note
from torchrec_asv.core.console import printable
from torchrec_asv.core.debug_command import debug_command
from torchrec_asv.core.errors import UserError
from torchrec_asv.core.finding_records import Change
from torchrec_asv.core.numbers import format_size
from torchrec_asv.core.records import Case
from torchrec_asv.findings.report import describe_place
from torchrec_asv.plugin.run import refuse_other_environments
from torchrec_asv.timeline.follow_up import follow_up
from torchrec_asv.timeline.probe import MeasuringProbe
from torchrec_asv.timeline.recorder import announce, open_recorder
from torchrec_asv.timeline.search import Search
from torchrec_asv.workspace.workspace import Workspace


def find(
    original: Callable[..., Any], conf: Any, range_spec: str, bench: str, **options: Any
) -> int:
    workspace: Workspace = conf.workspace
    refuse_other_environments(options.get("env_spec"))
    line = workspace.history.with_baseline(workspace.history.range(range_spec))
    announce(workspace, line)
    wants_faster = bool(options.get("invert"))
    found: list[Change] = []
    with open_recorder(workspace, is_dry=bool(options.get("skip_save"))) as recorder:
        cases = _of_one_benchmark(recorder.select([bench]), bench)
        searches = [Search(MeasuringProbe(recorder, case), line) for case in cases]
        runnable = [(search, ends) for search in searches if (ends := search.runnable_ends())]
        if not runnable:
            obstacle = searches[0].obstacle(len(line) - 1) or searches[0].obstacle(0)
            reason = obstacle.reason if obstacle else ""
            debug = debug_note(debug_command(cases[0], line[-1].id[:12]))
            raise UserError(f"Fewer than two commits of the range can run it. {reason}. {debug}")
        for search, ends in runnable:
            found += search.narrow(*ends)
        if not recorder.is_dry:
            recorder.store.save_findings([c for c in found if cases[0].can_regress], [])
            follow_up(recorder, cases)
    direction = "improvement" if wants_faster else "regression"
    wanted = [change for change in found if change.is_worse != wants_faster]
    if not wanted:
        if any(search.undecided for search in searches):
            raise UserError("Nothing could be decided: a pairing failed, or was too noisy. Retry.")
        log.info(f"No {direction} found between the ends of the range.")
        return 0
    greatest = max(wanted, key=lambda change: abs(change.growth))
    log.info(f"{format_size(greatest)} in {greatest.name}")
    log.info(
        f"Greatest {direction} found: {printable(describe_place(greatest, workspace.history))}"
    )
    return 0


def _of_one_benchmark(cases: list[Case], pattern: str) -> list[Case]:
    exact = [case for case in cases if case.benchmark.name == pattern]
    chosen = exact or [case for case in cases if case.decides] or cases
    if len(names := sorted({case.benchmark.name for case in chosen})) > 1:
        raise UserError(f"{pattern!r} matches more than one benchmark: {', '.join(names)}.")
    return chosen
