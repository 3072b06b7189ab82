"""Finding the workspace that a command means, or making do without one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchrec_asv.core.errors import UserError
from torchrec_asv.project import TORCHREC
from torchrec_asv.sources.checkout import (
    checkout_around,
)
from torchrec_asv.sources.git import is_repository
from torchrec_asv.workspace.config import (
    CONFIG_FILE,
    SECTION,
    check_config,
    config_in,
    read_config,
    workspace_around,
)
from torchrec_asv.workspace.settings import read_settings
from torchrec_asv.workspace.workspace import Workspace


def open_workspace(root: Path, config: dict[str, Any], options: Mapping[str, Any]) -> Workspace:
    check_config(root, config)
    return Workspace(root, config, read_settings(config.get(SECTION, {}), options), TORCHREC)


def is_unclaimed() -> bool:
    """Says whether the current folder lies in no workspace, and in no code to measure."""
    return not (workspace_around() or _without_a_workspace({}).checkout)


def find_workspace(folder: Path | None, required: bool = True, **options: Any) -> Workspace:
    """Opens the named workspace, or else the one around this folder. `options` override settings.

    If none is `required`, the clone around this folder will do, and else the releases.
    """
    here = Path.cwd()
    root = folder.resolve() if folder else workspace_around()
    if root and config_in(root).exists():
        workspace = open_workspace(root, read_config(config_in(root)), options)
        if folder or root == here:
            return workspace
        # In a clone that merely lies below a workspace, HEAD must mean the clone's.
        named = (root / Path(workspace.config["repo"]).expanduser()).resolve()
        checkout = workspace.checkout or _without_a_workspace(options).checkout
        own = checkout.top if checkout and root in checkout.top.parents else _repository_here()
        if not own or own == named or root not in own.parents:
            return workspace
        if required or not (checkout and own == checkout.top):
            workspace.instead_of = own
            return workspace
    elif required or folder:
        raise UserError(
            f"There is no {CONFIG_FILE} in {root or here}. Make a workspace with "
            "`torchrec-asv init DIR`, and name it with --workspace. For the history of the "
            "repository that you are in, add `--source .` to the first."
        )
    return _without_a_workspace(options)


def _without_a_workspace(options: Mapping[str, Any]) -> Workspace:
    workspace = open_workspace(Path.cwd(), {"repo": "releases"}, options)
    workspace.exists = False
    checkout = workspace.checkout
    # In a user's own repository, the paths in their settings start where they stand.
    if checkout and checkout_around(Path.cwd(), workspace.layout):
        workspace.root = checkout.top
    if checkout and checkout.clone:
        workspace.config["repo"] = str(checkout.top)
    else:
        workspace.instead_of = checkout.top if checkout else _repository_here()
    return workspace


def _repository_here() -> Path | None:
    here = Path.cwd()
    return next(filter(is_repository, (here, *here.parents)), None)
