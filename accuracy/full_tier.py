"""What the full tier costs per commit: `python -m accuracy.full_tier VERSION...`."""

import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait

import psutil

from accuracy.rig import Rig
from torchrec_asv.core.cache_folder import scratch_dir
from torchrec_asv.results.store import all_stores

with scratch_dir() as folder, ThreadPoolExecutor(1) as background:
    rig = Rig(folder)
    for version in sys.argv[1:]:
        commit = rig.commit_release(version)
        # Forked workers share pages, so the sum of their sizes would count most of them often.
        least = before = psutil.virtual_memory().available
        started = time.monotonic()
        run = background.submit(rig.asv, "run", f"{commit}^!", TORCHREC_ASV_TIER="full")
        while wait([run], timeout=0.05).not_done:
            least = min(least, psutil.virtual_memory().available)
        run.result()
        readings = all_stores(rig.workspace / "results")[0].readings(commit).values()
        print(
            f"{version}: {time.monotonic() - started:.0f} s, {(before - least) / 1e9:.1f} GB,",
            dict(Counter(reading.status for reading in readings)),
            flush=True,
        )
