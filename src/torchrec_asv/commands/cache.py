from typing import Annotated

import typer

from torchrec_asv.core.cache_folder import cache_root
from torchrec_asv.core.numbers import format_value
from torchrec_asv.core.plain_text import print_line, print_table
from torchrec_asv.core.progress import progress
from torchrec_asv.stacks.cache_parts import cache_parts, clear_parts

cache = typer.Typer(
    help="Show or free what the cache holds.\n\nExample: torchrec-asv cache list",
    no_args_is_help=True,
)


@cache.command("list")
def list_parts() -> None:
    """Show each part of the cache, and the space that it takes.

    Example: torchrec-asv cache list
    """
    with progress("Reading the cache"):
        sizes = {part: part.size for part in cache_parts()}
    rows = []
    for part, size in sizes.items():
        name = f"{part.name} (in use)" if part.is_in_use else part.name
        rows.append([name, format_value(size, "bytes"), part.holds])
    print_table(["Part", "Size", "Holds"], rows)
    print_line(f"{format_value(sum(sizes.values()), 'bytes')} in {cache_root()}")


@cache.command()
def clear(
    parts: Annotated[
        list[str] | None, typer.Argument(help="Default: all, the stacks included.")
    ] = None,
) -> None:
    """Empty the cache, but for what a running command uses. All of it can be made again.

    Example: torchrec-asv cache clear bytecode traces
    """
    with progress("Clearing the cache"):
        freed = {name: size for name, size in clear_parts(parts or []) if size}
    for name, size in freed.items():
        print_line(f"Freed {format_value(size, 'bytes')} of {name}.")
    if not freed:
        print_line("Nothing was freed.")


def register(app: typer.Typer) -> None:
    app.add_typer(cache, name="cache")
