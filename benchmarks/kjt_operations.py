"""Rearranging KJTs and reading from them."""

import functools
from typing import Any

from torch.utils._pytree import tree_flatten, tree_unflatten
from torchrec.sparse.jagged_tensor import JaggedTensor, KeyedJaggedTensor

from . import _odd_jagged
from ._checks import bags_of, check_equal, check_jagged_dict, check_kjt
from ._compat import require_pytree, scriptable
from ._counts import COMPILED, LOCAL
from ._inputs import even_parts, shuffled
from ._kjt import _Operation

only_counts = LOCAL


def _permute(kjt: KeyedJaggedTensor, order: list[int]) -> KeyedJaggedTensor:
    return kjt.permute(order)


class Permute(_Operation):
    """Sharded and quantized modules reorder the keys of every batch to match their tables."""

    check_other_inputs = staticmethod(_odd_jagged.permute)
    params = [[500], [16], [5], ["eager", "script", "variable"]]

    def setup(self, keys: int, batch: int, pooling: float, mode: str) -> None:
        self.prepare(mode, _permute, self.synced(keys, batch, pooling, mode), shuffled(keys))

    def setup_new_inputs(self, *params: Any) -> None:
        _, order = self.run.args  # It belongs to the model, and may be planned for.
        super().setup_new_inputs(*params)
        self.run = functools.partial(self.run.func, self.run.args[0], order)

    def time_permute(self, *_: object) -> Any:
        return self.run()

    def check_output(self, output: Any, *_: object) -> None:
        bags = list(bags_of(self.data).items())
        check_kjt(output, dict(bags[index] for index in self.run.args[1]))


class PermuteLargeBatch(Permute):
    """At a large batch, `permute` should copy each id once."""

    params = [[128], [1024], [10], ["eager"]]

    peakmem_permute = Permute.time_permute


class PermuteCompiled(Permute):
    """Under torch.compile a KJT takes separate branches, and pays for guards on every call."""

    params = [[26], [16], [5], ["compile"]]
    only_counts = COMPILED


def _split(kjt: KeyedJaggedTensor, segments: list[int]) -> list[KeyedJaggedTensor]:
    parts: list[KeyedJaggedTensor] = kjt.split(segments)
    return parts


class Split(_Operation):
    """A batch is split by key for each kind of sharding; one segment should be nearly free."""

    check_other_inputs = staticmethod(_odd_jagged.split)
    param_names = ["keys", "batch", "pooling", "groups", "mode"]
    params = [[500], [16], [5], [1, 50], ["eager", "variable"]]

    def setup(self, keys: int, batch: int, pooling: float, groups: int, mode: str) -> None:
        self.segments = even_parts(keys, min(groups, keys))
        self.prepare(mode, _split, self.synced(keys, batch, pooling, mode), self.segments)

    def time_split(self, *_: object) -> Any:
        return self.run()

    def check_output(self, output: Any, *_: object) -> None:
        bags = iter(bags_of(self.data).items())
        for part, size in zip(output, self.segments, strict=True):
            check_kjt(part, dict(next(bags) for _ in range(size)))


class SplitScripted(Split):
    """A scripted `split` also pays to hand each of its parts back to Python."""

    params = [[500], [16], [5], [50], ["script"]]


def _concat(parts: list[KeyedJaggedTensor]) -> KeyedJaggedTensor:
    return KeyedJaggedTensor.concat(parts)


class Concat(_Operation):
    """Features from several sources are joined into one KJT, which copies all their ids."""

    check_other_inputs = staticmethod(_odd_jagged.concat)
    param_names = ["keys", "batch", "pooling", "groups", "mode"]
    params = [[500], [16], [5], [10], ["eager", "variable"]]

    def setup(self, keys: int, batch: int, pooling: float, groups: int, mode: str) -> None:
        parts = self.synced(keys, batch, pooling, mode).split(even_parts(keys, min(groups, keys)))
        with scriptable("concat"):
            self.prepare(mode, _concat, [part.sync() for part in parts])

    def time_concat(self, *_: object) -> Any:
        return self.run()

    def check_output(self, output: Any, *_: object) -> None:
        check_kjt(output, bags_of(self.data))


class ConcatLargeBatch(Concat):
    """At a large batch, `concat` should copy each id once."""

    params = [[128], [1024], [10], [8], ["eager"]]

    peakmem_concat = Concat.time_concat


def _every_key(kjt: KeyedJaggedTensor, keys: list[str]) -> list[JaggedTensor]:
    return [kjt[key] for key in keys]


class GetItem(_Operation):
    """Models read features one by one, so a lookup that scans all keys makes them quadratic."""

    check_other_inputs = staticmethod(_odd_jagged.every_key)
    params = [[500], [16], [5], ["eager", "script", "variable"]]

    def setup(self, keys: int, batch: int, pooling: float, mode: str) -> None:
        kjt = self.synced(keys, batch, pooling, mode)
        self.prepare(mode, _every_key, kjt, self.data.keys)

    def time_every_key(self, *_: object) -> Any:
        return self.run()

    def check_output(self, output: Any, *_: object) -> None:
        check_jagged_dict(dict(zip(self.data.keys, output, strict=True)), bags_of(self.data))


def _round_trip(kjt: KeyedJaggedTensor) -> Any:
    leaves, structure = tree_flatten(kjt)
    return len(leaves), tree_unflatten(leaves, structure)


class Pytree(_Operation):
    """Export, compilation and distributed wrappers flatten and rebuild every KJT that they pass."""

    check_other_inputs = staticmethod(_odd_jagged.round_trip)
    params = [[500], [16], [5], ["eager"]]
    choices = {"mode": ["eager", "variable"]}

    def setup(self, keys: int, batch: int, pooling: float, mode: str) -> None:
        require_pytree()
        self.prepare(mode, _round_trip, self.synced(keys, batch, pooling, mode))

    def time_round_trip(self, *_: object) -> Any:
        return self.run()

    def check_output(self, output: Any, *_: object) -> None:
        leaves, kjt = output
        check_equal("flattening into several leaves", leaves > 1, True)
        check_kjt(kjt, bags_of(self.data))
