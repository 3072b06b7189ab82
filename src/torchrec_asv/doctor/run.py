"""Checking this machine, and pairing the reference with itself, which shows its noise."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.compare.sequential import Policy
from torchrec_asv.compare.verdict_rule import Rule
from torchrec_asv.diff.sides import compare_all
from torchrec_asv.doctor import checks
from torchrec_asv.doctor.report import print_setting
from torchrec_asv.pool.lane import Lane
from torchrec_asv.pool.limits import kills_for_memory, read_limits
from torchrec_asv.pool.machine import first_gpu
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.workspace import Workspace


def check_machine(workspace: Workspace) -> Iterator[checks.Check]:
    settings, limits = workspace.settings, read_limits()
    on_gpu = settings.device == "cuda"
    yield checks.check_cores(limits, settings.threads, 1 if on_gpu else settings.lanes)
    yield checks.check_memory(limits, settings.memory_limit_gb, kills_for_memory(), on_gpu)
    yield checks.check_processes(limits)
    yield from checks.check_disks()
    if on_gpu:
        yield checks.check_gpu(first_gpu(), workspace.stack(settings.stack))


def compare_with_itself(workspace: Workspace, patterns: Sequence[str]) -> list[Comparison]:
    reference = workspace.default_target if workspace.exists else workspace.reference
    # Under another key it is unpacked and imported on its own, as a second commit would be.
    twin = replace(reference, source=replace(reference.source, key="twin"))
    with open_bench(workspace, [reference]) as bench:
        versions = bench.engine.submit(partial(Lane.versions, stack=reference.stack)).result()
        print_setting(bench.engine.machine, bench.engine.lanes, reference.stack.name, versions)
        cases = [case for case in bench.select(patterns, kernels=False) if case.decides]
        return compare_all(
            bench.pair(reference, twin), cases, Rule(workspace.threshold), Policy.ONCE
        )
