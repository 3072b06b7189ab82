"""Preparing asv's configuration from the workspace, around each of asv's commands."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv import util
from asv.config import Config, _get_config_path

from torchrec_asv.core.atomic_files import describe_os_error
from torchrec_asv.core.errors import UserError
from torchrec_asv.workspace.config import read_config, warn_without_plugin
from torchrec_asv.workspace.opening import open_workspace
from torchrec_asv.workspace.workspace import Workspace


def in_workspace(original: Callable[..., Any], conf: Any, args: Any, fetch: bool = True) -> Any:
    # asv has changed to the folder of its configuration.
    path = Path(args.config or _get_config_path())
    try:
        machine = {"machine": getattr(args, "machine", None)}
        workspace = open_workspace(Path.cwd(), read_config(path), machine)
        workspace.fetch = fetch and not getattr(args, "no_pull", False)
        return original(point_at(workspace, conf), args)
    except UserError as error:
        raise util.UserError(str(error)) from None
    except OSError as error:
        raise util.UserError(describe_os_error(error)) from None
    except KeyboardInterrupt:
        print("Interrupted. What was measured is stored.", file=sys.stderr)
        sys.exit(130)


def without_fetching(original: Callable[..., Any], conf: Any, args: Any) -> Any:
    """Opens the workspace for the commands that need no new commits."""
    return in_workspace(original, conf, args, fetch=False)


def point_at(workspace: Workspace, conf: Any) -> Any:
    conf.workspace = workspace
    conf.repo = str(workspace.history.path)
    conf.dvcs = "git"
    # asv's own default is a branch named master. HEAD also serves a detached checkout.
    conf.branches = [branch or "HEAD" for branch in conf.branches]
    for branch in conf.branches:
        workspace.history.resolve(branch)
    conf.results_dir = str(workspace.results)
    conf.html_dir = str(workspace.html)
    warn_without_plugin(workspace.config, workspace.html)
    return conf


def asv_config(workspace: Workspace) -> Any:
    """Makes asv's configuration for our own commands, where they call one of asv's."""
    return point_at(workspace, Config.from_json(dict(workspace.config)))
