"""How much memory a case says it needs, before any of it is allocated."""

from typing import Unpack

from torchrec_asv.worker.cases.conventions import attribute_of, find_benchmark
from torchrec_asv.worker.cases.subject import Subject
from torchrec_asv.worker.runtime.arguments import Naming
from torchrec_asv.worker.runtime.failures import Skip


def bytes_needed(**naming: Unpack[Naming]) -> int:
    """Returns the benchmark's own estimate, or 0 where it has none."""
    if not (estimate := attribute_of(find_benchmark(naming["name"]), "bytes_needed", None)):
        return 0
    try:
        return int(estimate(*Subject(**naming).arguments))
    except Skip:
        return 0
