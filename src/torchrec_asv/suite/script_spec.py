"""How the settings and the command line name a user's script."""

from typing import Annotated

from msgspec import Meta, Struct

MOST_RANKS = 64


class ScriptSpec(Struct, frozen=True):
    """A script as the settings name it.

    `script` is FILE or FILE:FUNCTION. `name` takes the place of the file's in its cases.
    """

    script: Annotated[str, Meta(min_length=1)]
    args: str | list[str] = ""
    world_size: Annotated[int, Meta(ge=1, le=MOST_RANKS)] = 1
    timeout: Annotated[float, Meta(gt=0)] | None = None
    name: str = ""
