"""Runs every case once on every release: `python -m accuracy.releases [VERSION...]`."""

import sys
from collections import Counter
from functools import partial

from torchrec_asv.compare.jobs import check_side
from torchrec_asv.sources.releases import RELEASES
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.opening import find_workspace

workspace = find_workspace(None, required=False)
failures = 0
with open_bench(workspace, [workspace.reference]) as bench:
    cases = [case for case in bench.select(["."], kernels=False) if case.decides]
    for version in sys.argv[1:] or RELEASES:
        check = partial(check_side, target=workspace.target(f"pypi:{version}"))
        jobs = [(case, bench.engine.submit(partial(check, case=case), case)) for case in cases]
        sides = [(case, job.result()) for case, job in jobs]
        print(version, dict(Counter(side.status for _, side in sides)))
        skips = Counter(side.reason for _, side in sides if side.status == "skipped")
        for reason, count in skips.items():
            print(f"  {count} skipped: {reason}")
        for case, side in sides:
            if side.status not in ("ok", "skipped"):
                failures += 1
                print(f"  {case.name} failed: {side.reason}")
        sys.stdout.flush()
sys.exit(bool(failures))
