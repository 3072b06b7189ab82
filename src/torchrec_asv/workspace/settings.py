"""The settings: "torchrec_asv" in asv.conf.json, overridden by TORCHREC_ASV_* variables."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from configparser import ConfigParser
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta, Struct

from torchrec_asv.core.errors import UserError, unknown_name
from torchrec_asv.core.records import COUNT_UNITS, Metric
from torchrec_asv.stacks.table import DEFAULT_STACK, Device, StackSpec
from torchrec_asv.suite.script_spec import ScriptSpec

PREFIX = "TORCHREC_ASV_"
# These describe the machine, not a workspace, so they exist as variables only.
MACHINE_VARIABLES = ("CACHE", "MIN_FREE_GB")

_AtLeastOne = Annotated[int, Meta(ge=1)]


class Settings(Struct, kw_only=True):
    package: list[str] = []
    stack: str = DEFAULT_STACK
    stacks: dict[str, StackSpec] = {}
    torchrec: str = ""
    device: Device = "cpu"
    reference: str = ""
    pairing: bool = True
    threads: _AtLeastOne = 1
    epoch: str = ""
    # Unless it is set, the edits choose the cases, beside the core tier.
    tier: Literal["", "core", "full"] = ""
    tables: list[str] = []
    scripts: list[ScriptSpec] = []
    # Unless it is set, `diff` runs TorchRec's own tests, and no user's.
    tests: bool | None = None
    tracked_tests: list[str] = []
    pythonpath: list[str] = []
    requirements: list[str] = []
    instructions: bool = False
    reference_jobs: bool = True
    threshold: Annotated[float, Meta(gt=0, lt=100)] = 3.0
    carry: bool = True
    timings: bool = False
    gate_counts: list[Metric] = []
    precision: Annotated[float, Meta(gt=0)] = 1.0
    max_pairs: Annotated[int, Meta(ge=10)] = 30
    lanes: _AtLeastOne | None = None
    workers: _AtLeastOne | None = None
    scheduler: str = ""
    memory_limit_gb: Annotated[float, Meta(ge=1)] = 8.0
    machine: Annotated[str, Meta(pattern=r"^(\w[\w.-]*)?\Z")] = ""


SETTING_TYPES = get_type_hints(Settings, include_extras=True)


def read_settings(section: Mapping[str, Any], options: Mapping[str, Any]) -> Settings:
    """Reads and checks the settings.

    `options` come from the command line and win over everything. None means not given.
    """
    variables = {PREFIX + name.upper(): name for name in SETTING_TYPES}
    known = [*variables, *(PREFIX + name for name in MACHINE_VARIABLES)]
    _require_known("variable", (name for name in os.environ if name.startswith(PREFIX)), known)
    _require_known("setting", section, SETTING_TYPES)
    given = {**section, **{n: text for v, n in variables.items() if (text := os.environ.get(v))}}
    given |= {name: value for name, value in options.items() if value is not None}
    return Settings(**{name: _read(name, value) for name, value in given.items()})


def _read(name: str, value: object) -> Any:
    try:
        typed = _from_text(name, value) if isinstance(value, str) else value
        tidy = _TIDIERS[name](typed) if name in _TIDIERS else typed
        return msgspec.convert(tidy, SETTING_TYPES[name], strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        raise UserError(f"Setting {name} is {value!r}: {error}.") from None


def _from_text(name: str, text: str) -> object:
    """Reads a value as a variable gives it. A list is JSON or one item, or folders with colons."""
    default, kind = getattr(Settings(), name), SETTING_TYPES[name]
    if get_origin(kind) is Literal:
        _require_known(name, filter(None, [text]), filter(None, get_args(kind)))
    if name == "gate_counts":
        return re.findall(r"[^\s,'\"\[\]]+", text)
    if isinstance(default, dict) or (isinstance(default, list) and text.startswith("[")):
        return json.loads(text)
    if isinstance(default, list):
        has_folders = name in ("package", "pythonpath")
        return list(filter(None, text.split(os.pathsep) if has_folders else [text]))
    if kind in (bool, bool | None):
        return ConfigParser.BOOLEAN_STATES.get(text.strip().lower(), text)
    if isinstance(default, str):
        return text
    return float(text)


def _folders(names: object) -> list[str]:
    typed = msgspec.convert(names, list[str])
    folders = [os.path.normpath(name.strip().replace("\\", "/")) for name in typed]
    if any(folder.partition("/")[0] in ("", "..", "~") for folder in folders):
        raise ValueError("write it from the repository's top, as in python/torchrec")
    return folders


def _counts(names: object) -> object:
    known = [name for name in COUNT_UNITS if name != "instructions"]
    _require_known("count", msgspec.convert(names, list[str]), known)
    return names


def _scripts(items: object) -> object:
    typed = msgspec.convert(items, list[str | dict[str, Any]])
    specs = [{"script": item} if isinstance(item, str) else item for item in typed]
    _require_known("setting", (key for spec in specs for key in spec), ScriptSpec.__struct_fields__)
    return specs


def _stacks(named: object) -> object:
    specs = msgspec.convert(named, dict[str, dict[str, Any]]).values()
    _require_known("setting", (key for spec in specs for key in spec), StackSpec.__struct_fields__)
    return named


_TIDIERS: dict[str, Callable[[object], object]] = {
    "package": _folders,
    "gate_counts": _counts,
    "scripts": _scripts,
    "stacks": _stacks,
}


def _require_known(kind: str, names: Iterable[str], valid: Iterable[str]) -> None:
    choices = list(valid)
    for name in names:
        if name not in choices:
            raise unknown_name(kind, name, choices)
