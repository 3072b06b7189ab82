"""The settings: "torchrec_asv" in asv.conf.json, overridden by TORCHREC_ASV_* variables."""

import json
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from torchrec_asv.core.errors import UserError, unknown_name
from torchrec_asv.core.records import COUNT_UNITS, Metric
from torchrec_asv.stacks.table import DEFAULT_STACK, Device, StackSpec
from torchrec_asv.suite.script_spec import ScriptSpec

PREFIX = "TORCHREC_ASV_"
# These describe the machine, not a workspace, so they exist as variables only.
MACHINE_VARIABLES = ("CACHE", "MIN_FREE_GB")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True)

    package: Annotated[list[str], NoDecode] = []
    stack: str = DEFAULT_STACK
    stacks: dict[str, StackSpec] = {}
    device: Device = "cpu"
    reference: str = ""
    pairing: bool = True
    threads: int = Field(1, ge=1)
    epoch: str = ""
    tier: Literal["core", "full"] = "core"
    tables: list[str] = []
    scripts: Annotated[list[ScriptSpec], NoDecode] = []
    pythonpath: Annotated[list[str], NoDecode] = []
    requirements: Annotated[list[str], NoDecode] = []
    instructions: bool = False
    reference_jobs: bool = True
    threshold: float = Field(3.0, gt=0, lt=100)
    carry: bool = True
    timings: bool = False
    gate_counts: Annotated[list[Metric], NoDecode] = []
    precision: float = Field(1.0, gt=0)
    max_pairs: int = Field(30, ge=10)
    lanes: int | None = Field(None, ge=1)
    workers: int | None = Field(None, ge=1)
    scheduler: str = ""
    memory_limit_gb: float = Field(8.0, ge=1)
    machine: str = Field("", pattern=r"^(\w[\w.-]*)?$")

    @field_validator("package", "scripts", "pythonpath", "requirements", mode="before")
    @classmethod
    def _read_list(cls, value: object, about: ValidationInfo) -> object:
        """Reads a list, its JSON, or one item. Folders may also have colons between them."""
        if not isinstance(value, str):
            return value
        if value.startswith("["):
            return json.loads(value)
        has_folders = about.field_name in ("package", "pythonpath")
        return list(filter(None, value.split(os.pathsep) if has_folders else [value]))

    @field_validator("package")
    @classmethod
    def _read_folders(cls, names: list[str]) -> list[str]:
        folders = [os.path.normpath(name.strip().replace("\\", "/")) for name in names]
        if any(folder.partition("/")[0] in ("", "..", "~") for folder in folders):
            raise ValueError("write it from the repository's top, as in python/torchrec")
        return folders

    @field_validator("gate_counts", mode="before")
    @classmethod
    def _read_counts(cls, names: object) -> object:
        """Reads a list, or a text with commas."""
        found = re.findall(r"[^\s,'\"\[\]]+", names) if isinstance(names, str) else names
        known = [name for name in COUNT_UNITS if name != "instructions"]
        if isinstance(found, list) and (unknown := [name for name in found if name not in known]):
            raise unknown_name("count", str(unknown[0]), known)
        return found

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


def read_settings(section: Mapping[str, Any], options: Mapping[str, Any]) -> Settings:
    """Reads and checks the settings.

    `options` come from the command line and win over everything. None means not given.
    """
    variables = [PREFIX + name.upper() for name in (*Settings.model_fields, *MACHINE_VARIABLES)]
    for name in os.environ:
        if name.startswith(PREFIX) and name not in variables:
            raise unknown_name("variable", name, variables)
    for name in section:
        if name not in Settings.model_fields:
            raise unknown_name("setting", name, Settings.model_fields)
    try:
        settings = Settings(**section)
        for name, value in options.items():
            if value is not None:
                settings = settings.model_copy()
                Settings.__pydantic_validator__.validate_assignment(settings, name, value)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        if error["type"] == "extra_forbidden":
            valid = (ScriptSpec if error["loc"][0] == "scripts" else StackSpec).model_fields
            raise unknown_name("setting", str(error["loc"][-1]), valid) from None
        place = ".".join(map(str, error["loc"]))
        why = error.get("ctx", {}).get("error", error["msg"])
        raise UserError(f"Setting {place} is {error['input']!r}: {why}.") from None
    except ValueError as error:
        raise UserError(f"A {PREFIX} variable cannot be read: {error}") from None
    return settings
