"""The groups of arguments that several of a worker's operations take. Both ends use this."""

from collections.abc import Sequence
from typing import TypedDict

from torchrec_asv.worker.runtime.side import Side


class Naming(TypedDict):
    """How a worker finds a case."""

    name: str
    params: Sequence[str]
    # The folder in which `setup_cache` has run, if it has.
    cache: str
    # Whether it is a user's benchmark.
    is_own: bool
    # For a test: its id, the functions to time in it, and the folder of pytest.
    test: tuple[str, Sequence[tuple[str, str]], str] | None


class Loading(TypedDict):
    """Where a worker's code comes from."""

    side: Side
    suite: str
    # The cache of compiled files.
    bytecode: str
    pythonpath: Sequence[str]
    # The name of the user's folder of benchmarks.
    alias: str
    # Whether to leave the package under test unimported.
    is_cold: bool
