"""Naming the epoch: all that must stay the same for two readings to compare."""

import re

from torchrec_asv.compare.sampling import METHOD_VERSION
from torchrec_asv.core.cache_folder import digest
from torchrec_asv.core.records import Epoch
from torchrec_asv.results.store import all_stores
from torchrec_asv.workspace.bench import Bench


def current_epoch(bench: Bench) -> Epoch:
    settings, reference = bench.workspace.settings, bench.workspace.reference
    stack = reference.stack
    # Someone else's interpreter can change under the same path.
    contents = sorted(bench.versions.items()) if stack.python else stack.key
    paired_with = reference.source.key if settings.pairing else None
    identity = contents, stack.device, settings.threads, paired_with, METHOD_VERSION, settings.epoch
    held = [settings.torchrec] if settings.torchrec else []

    def named(*more: str) -> str:
        mark = digest(identity, *held, *more)[:6]
        words = f"stack{stack.name:.20}", stack.device, settings.epoch[:20], mark
        return re.sub(r"[^A-Za-z0-9.-]", "_", "-".join(filter(None, words)))

    # One pin can install PyPI's torch or the CPU build. The plain name is the first one's.
    build, stores = bench.versions.get("torch", ""), all_stores(bench.workspace.results)
    first = next((s.epoch.versions for s in stores if s.epoch.name == named()), {})
    return Epoch(
        name=named() if first.get("torch", build) == build else named(build),
        stack=str(stack),
        python=bench.versions["python"].rpartition(".")[0],
        device=stack.device,
        threads=settings.threads,
        reference=reference.label if settings.pairing else "",
        method=METHOD_VERSION,
    )
