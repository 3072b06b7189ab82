"""The records that say why a case changed."""

from typing import Literal

from msgspec import Struct

Why = Literal["rare_calls", "collector", "page_faults"]


Amounts = tuple[float, float]


class Tensors(Struct, frozen=True, kw_only=True):
    """Tensors of one kind. With no `shape`, it is memory that the operator used inside itself."""

    operator: str
    shape: tuple[int, ...] | None = None
    dtype: str = ""
    count: float = 1
    bytes: float


class Line(Struct, kw_only=True):
    """A line's part in a cause, per call of the case, as (base, head).

    `line` is on the head, and None if it was removed. `was` is the base's text of an edited line.
    """

    file: str
    line: int | None
    text: str
    change: Literal["added", "removed", "edited", "none"] = "none"
    was: str = ""
    calls: Amounts = (0, 0)
    seconds: Amounts = (0, 0)
    bytes: Amounts = (0, 0)


class Cause(Struct, kw_only=True):
    """Where a part of the change lies, per call of the case, as (base, head). Time is its own.

    `was` is the name that a function had on the base, if it was renamed or moved.
    """

    kind: Literal["function", "operator", "collector", "page_faults", "waiting", "tensors"]
    name: str
    file: str = ""
    line: int = 0
    calls: Amounts
    seconds: Amounts
    bytes: Amounts = (0, 0)
    edited: bool = False
    was: str = ""
    lines: list[Line] = []
    tensors: list[Tensors] = []


class Frame(Struct, kw_only=True, omit_defaults=True):
    """A node of the call tree, as (base, head). Its time includes its children."""

    name: str
    place: str = ""
    seconds: tuple[float, float]
    calls: tuple[float, float]
    children: list["Frame"] = []


class Impact(Struct, frozen=True, kw_only=True):
    """What a change means for a reference job, which is the case of that name.

    `share` is the part of the job's time in the changed functions, and None if it runs no changed
    line. `cost` is by how much the job grows, so 0.003 for 0.3%. It is an estimate unless
    `is_paired`.
    """

    job: str
    case: str
    share: float | None = None
    cost: float | None = None
    is_paired: bool = False


class Explanation(Struct, kw_only=True):
    """The causes of the `measured` change, in `unit`. Those that go its way come first.

    One from before lines were profiled has no `measured`, and its causes need not add up.
    """

    causes: list[Cause]
    tree: Frame | None = None
    counts: dict[str, Amounts] = {}
    unit: Literal["seconds", "bytes"] = "seconds"
    measured: Amounts | None = None
    impacts: list[Impact] = []

    def gain(self, part: Cause | Line) -> float:
        before, after = part.bytes if self.unit == "bytes" else part.seconds
        return after - before

    @property
    def unexplained(self) -> float | None:
        if not self.measured:
            return None
        return self.measured[1] - self.measured[0] - sum(map(self.gain, self.causes))


class Habits(Struct, frozen=True, kw_only=True):
    """How one side's calls spend their time. `shares` are of all that time.

    One call in `rare_every` takes `rare_factor` times as long as the others. `faults` is per call.
    """

    shares: dict[Why, float]
    rare_every: int = 0
    rare_factor: float = 0
    faults: float = 0


class Breakdown(Struct, kw_only=True):
    """The ratio of the typical call, and `why` the mean's may differ. `habits` is (base, head).

    `growth` is what each of the head's calls adds to the next, as a part of the first.
    """

    typical: float
    why: list[Why] = []
    habits: tuple[Habits, Habits] | None = None
    growth: float = 0
