"""Putting a target's files where its workers can run them."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from torchrec_asv.pool.targets import Target
from torchrec_asv.pool.workers import CaseError
from torchrec_asv.sources.releases import RELEASES
from torchrec_asv.worker.runtime.side import Side


def unpack(target: Target, folder: Path) -> Path:
    """Makes the target's tree in an empty folder, and returns it."""
    own = target.source.own
    tree = folder / (Path(own.tops[0]).name if own else "tree")
    target.source.open().extractall(tree)
    if own:
        for name in own.executables:
            (tree / name).chmod(0o755)
        for name, text in own.links:
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).symlink_to(text)
        for top, names in own.untracked:
            _link(names, Path(top), tree)
        # A path such as ../data leads to the same place as from the working tree.
        with suppress(OSError):
            beside = Path(own.tops[0]).parent
            for name in set(os.listdir(beside)) - {tree.name}:
                (folder / name).symlink_to(beside / name)
    return tree


def side_of(target: Target, tree: Path, lane: Path) -> Side:
    """Says where a worker finds the target. A release that it holds still goes into `lane`."""
    if not (own := target.source.own):
        return Side(str(tree), [str(tree)], arguments=target.arguments)
    folders = [str(tree / folder) for folder in own.folders if (tree / folder).is_dir()]
    release = ""
    if version := target.held_release:
        if version not in RELEASES:
            raise CaseError("failed", target.source.refusal)
        # By this folder's name, it counts as installed, and its lines as nobody's.
        release = str(lane / f"release-{version}" / "site-packages")
        if not os.path.exists(release):
            RELEASES[version].source.open().extractall(release)
    return Side(str(tree), folders, release, own.tops, own.is_working_tree, target.arguments)


def _link(names: Iterable[str], top: Path, tree: Path) -> None:
    """Shows the working tree's data in the tree. What the tree has itself stays."""
    for name in names:
        real, place = top / name, tree / name
        # Whatever lies behind a link is the user's own, and nothing is made there.
        above = [tree / parent for parent in Path(name).parents[:-1]]
        is_taken = any(path.is_symlink() or path.is_file() for path in (*above, place))
        if is_taken or name.endswith((".py", "__pycache__")):
            continue
        if not place.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(real)
        elif real.is_dir():
            _link(os.listdir(real), real, place)
