"""Whether all of a clone is under test or only its TorchRec, and on which release it then runs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from torchrec_asv.core.errors import UserError
from torchrec_asv.pool.targets import Target
from torchrec_asv.sources.commit_tree import CommitTree, Kind, is_within
from torchrec_asv.sources.own_code import OwnCode
from torchrec_asv.sources.pins import release_for
from torchrec_asv.sources.releases import find_release
from torchrec_asv.sources.repository import Repository
from torchrec_asv.sources.source import name_within
from torchrec_asv.suite.scripts import Script


def own_code_in(
    clone: Repository,
    tops: Sequence[Path],
    scripts: Sequence[Script],
    pythonpath: Sequence[Path],
    workspace: Path | None,
    left_out: Iterable[Path],
) -> OwnCode | None:
    """Gives the clone's own code, unless it is TorchRec and no script or folder in it is in use.

    `tops` are the repository's working trees. What lies in a fork's `workspace` is held still.
    """

    def inside(paths: Iterable[Path]) -> list[str]:
        return [name for path in paths if (name := name_within(path, tops))]

    if not clone.find("HEAD"):
        return None  # Git distrusts it, so it is only a folder.
    lendable = {name: script.source for script in scripts for name in inside([script.path])}
    if clone.package_at("HEAD"):
        files = [file for script in scripts for file in script.code(pythonpath, clone.project)]
        tracked = (f for f in pythonpath for name in inside([f]) if _has(clone, name))
        used = [*tracked, *files, *(script.folder for script in scripts)]
        if workspace and workspace not in tops:
            used = [path for path in used if not path.is_relative_to(workspace)]
        if not inside(used):
            return None
        # In a clone of TorchRec, a script's helpers need not be committed either.
        helpers = {name: file for file in files for name in inside([file])}
        lendable |= {n: f.read_bytes() for n, f in helpers.items() if not _has(clone, n)}
    held = [f for f in inside(left_out) if f != "." and not any(is_within(n, f) for n in lendable)]
    return OwnCode(clone, tops, [f for f in inside(pythonpath) if f != "."], held, lendable)


def _has(clone: Repository, name: str) -> bool:
    return CommitTree(clone, clone.resolve("HEAD")).locate(name).kind is not Kind.MISSING


def on_its_release(target: Target, setting: str) -> Target:
    """Holds TorchRec at the setting's release, or else at the target's pin, or at the stack's."""
    own = target.source.own
    if not target.held_release or not own:
        return target
    if setting:
        release = find_release(setting.removeprefix("pypi:")).version
    elif not (release := release_for(own.demands, target.stack.torchrec) or ""):
        release = own.demands[0]
        refusal = (
            f"it asks for torchrec{release}, which is no known release. Name one with --torchrec"
        )
        target = replace(target, source=replace(target.source, refusal=refusal))
    return replace(target, stack=structs.replace(target.stack, torchrec=release))


def nothing_to_measure() -> UserError:
    return UserError(
        "This repository has no script and no benchmark to measure. Name a function that does one "
        'step, on the command line or under "torchrec_asv" in asv.conf.json:\n'
        "  --script train.py:step\n"
        '  "scripts": ["train.py:step"]\n'
        "Or let `diff` judge your edits by your tests, with --tests."
    )
