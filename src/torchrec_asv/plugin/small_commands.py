"""asv's smaller commands, where they need mending or our engine."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log

from torchrec_asv.core.atomic_files import write_atomically
from torchrec_asv.core.console import plural, say
from torchrec_asv.core.errors import UserError
from torchrec_asv.plugin.run import refuse_other_environments
from torchrec_asv.pool.machine import this_machine
from torchrec_asv.results.lock import lock_results
from torchrec_asv.results.store import all_stores
from torchrec_asv.stacks.install import ensure_installed
from torchrec_asv.workspace.bench import open_bench
from torchrec_asv.workspace.notices import warn_of_attributes
from torchrec_asv.workspace.workspace import Workspace


def check(original: Callable[..., Any], conf: Any, env_spec: Any = None) -> None:
    refuse_other_environments(env_spec)
    workspace: Workspace = conf.workspace
    with open_bench(workspace, workspace.witnesses) as bench:
        warn_of_attributes(bench.benchmarks)
        if problems := [benchmark.problem for benchmark in bench.benchmarks if benchmark.problem]:
            raise UserError("\n".join(problems))
    log.info("No problems found.")


def setup(original: Callable[..., Any], conf: Any, env_spec: Any = None, **_: Any) -> None:
    refuse_other_environments(env_spec)
    log.info(f"The stack's interpreter is {ensure_installed(conf.workspace.stack())}")


def compare(
    original: Callable[..., Any], conf: Any, hash_1: str, hash_2: str, **options: Any
) -> Any:
    """Runs `asv compare` on one machine's results.

    Without -m, asv refuses a folder with several machines. This one is the natural choice.
    """
    workspace: Workspace = conf.workspace
    stores = all_stores(workspace.results)
    machines = {store.machine.name for store in stores}
    for revision in (hash_1, hash_2):
        # A commit that a rebase dropped still has its results.
        commit = workspace.history.find(revision) or revision
        if not any(store.readings(commit) for store in stores):
            workspace.history.resolve(revision)
            raise UserError(f"{revision} has no results. Measure it: asv run '{revision}^!'")
    if not options.get("machine") and len(machines) > 1:
        here = workspace.settings.machine or this_machine(workspace.settings.device).name
        options["machine"] = here if here in machines else None
    if options.get("env_spec"):
        raise UserError("-E is not supported: each epoch has rows of its own in the table.")
    status = original(conf, hash_1, hash_2, **options)
    for revision in (hash_1, hash_2):
        commit = workspace.history.find(revision) or revision
        readings = (reading for store in stores for reading in store.readings(commit).values())
        if count := sum(bool(reading.carried_from) for reading in readings):
            say(
                f"At {revision}, {plural(count, 'value')} carried from a commit with the same work."
            )
    return status


def remove(original: Callable[..., Any], conf: Any, *arguments: Any) -> Any:
    """Runs `asv rm` under the lock on the results.

    asv saves its own copy of each file, without what a run has added meanwhile.
    """
    with lock_results(conf.workspace.results):
        return original(conf, *arguments)


def profile(original: Callable[..., Any], conf: Any, **_: Any) -> None:
    raise util.UserError("`torchrec-asv explain` and `measure --trace` take the place of this.")


def write_json(
    original: Callable[..., Any],
    path: str,
    data: Any,
    api_version: int | None = None,
    compact: bool = False,
) -> None:
    """Replaces a JSON file whole.

    asv rewrites a file in place, as in `asv rm`, where an interruption would truncate it.
    """
    if not Path(path).exists():
        original(path, data, api_version, compact)
        return
    if api_version is not None:
        data = {**data, "version": api_version}
    write_atomically(Path(path), json.dumps(data, indent=None if compact else 4).encode())
