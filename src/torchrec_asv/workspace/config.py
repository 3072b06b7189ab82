"""Finding and reading asv.conf.json, and checking its keys outside our own section."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import json5

from torchrec_asv.core.console import warn_once
from torchrec_asv.core.errors import UserError, unknown_name
from torchrec_asv.workspace.notices import warn_of_keys
from torchrec_asv.workspace.settings import SETTING_TYPES

CONFIG_FILE = "asv.conf.json"
SECTION = "torchrec_asv"
PLUGIN = ".torchrec_asv.plugin"
ASV_SETTINGS = {
    *("version", "project", "project_url", "repo", "branches", "dvcs", "plugins"),
    *("env_dir", "benchmark_dir", "results_dir", "html_dir", "show_commit_url", "hash_length"),
    *("environment_type", "launch_method", "install_timeout", "default_benchmark_timeout"),
    *("regressions_first_commits", "regressions_thresholds"),
}
# Stacks take the place of these.
ASV_BUILD_SETTINGS = {
    *("pythons", "matrix", "include", "exclude", "conda_channels", "conda_environment_file"),
    *("build_command", "install_command", "uninstall_command", "build_cache_size"),
}


def config_in(folder: Path) -> Path:
    """Gives the folder's configuration, under either of asv's two names. It need not exist."""
    plain, commented = folder / CONFIG_FILE, folder / f"{CONFIG_FILE}c"
    if plain.exists() and commented.exists():
        raise UserError(f"{folder} has both {plain.name} and {commented.name}. Remove one.")
    return commented if commented.exists() else plain


def workspace_around() -> Path | None:
    """Finds the nearest folder with a configuration, from the current one upwards."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if config_in(folder).exists()), None)


def read_config(path: Path) -> dict[str, Any]:
    content = path.read_bytes()
    try:
        # UTF-16 without a byte order mark would pass for UTF-8, but for its zeros.
        text = content.replace(b"\0", b"\xff").decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} must be UTF-8, and is not. Save it again as UTF-8.") from None
    try:
        config = json5.loads(text, allow_duplicate_keys=False)
    except ValueError as error:
        raise UserError(
            f"{path} is not valid JSON: {error}".replace("<string>:", "line ")
        ) from None
    if not isinstance(config, dict):
        raise UserError(f"{path} must hold one JSON object.")
    return config


def check_config(root: Path, config: Mapping[str, Any]) -> None:
    for name in config:
        if name in ASV_BUILD_SETTINGS:
            raise UserError(
                f"Remove {name!r} from {CONFIG_FILE}: nothing is built, and the settings "
                f"`stack`, `stacks` and `requirements` under {SECTION!r} say what is installed."
            )
        if name == "repo_subdir":
            raise UserError(
                f"Remove {name!r} from {CONFIG_FILE}: the package is found in any subfolder, and "
                f"the setting `package` under {SECTION!r} names one of several."
            )
        if name in SETTING_TYPES:
            raise UserError(f"Move {name!r} in {CONFIG_FILE} under {SECTION!r}.")
        if name not in ASV_SETTINGS and name != SECTION:
            raise unknown_name("setting", name, {*ASV_SETTINGS, SECTION})
    if not isinstance(config.get("repo"), str) or not isinstance(config.get(SECTION, {}), dict):
        raise UserError(f'{CONFIG_FILE} needs "repo" as text, and "{SECTION}" as an object.')
    if config.get("version", 1) != 1 or not isinstance(config.get("project", ""), str):
        raise UserError(f'{CONFIG_FILE} needs "version" as the number 1, and "project" as text.')
    for name in ("branches", "plugins"):
        if not isinstance(config.get(name, []), list):
            raise UserError(f'{CONFIG_FILE} needs "{name}" as a list, in square brackets.')
    warn_of_keys(config)
    if (folder := config.get("benchmark_dir")) and not (root / str(folder)).is_dir():
        warn_once(
            f"`benchmark_dir` is {folder!r}, which is not a folder. Only the installed suite runs."
        )


def warn_without_plugin(config: Mapping[str, Any], html: Path) -> None:
    if PLUGIN not in (config.get("plugins") or ()):
        warn_once(
            f'Add "plugins": ["{PLUGIN}"] to {CONFIG_FILE}. Without it, `asv publish` deletes '
            f"{html}, with any files of yours in it, and `asv run` measures in asv's own way."
        )
