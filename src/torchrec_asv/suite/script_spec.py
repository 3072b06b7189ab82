"""How the settings and the command line name a user's script."""

from pydantic import BaseModel, ConfigDict, Field, model_validator

MOST_RANKS = 64


class ScriptSpec(BaseModel):
    """A script as the settings name it.

    `script` is FILE or FILE:FUNCTION. `name` takes the place of the file's in its cases.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    script: str = Field(min_length=1)
    args: str | list[str] = ""
    world_size: int = Field(1, ge=1, le=MOST_RANKS)
    timeout: float | None = Field(default=None, gt=0)
    name: str = ""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        return {"script": value} if isinstance(value, str) else value
