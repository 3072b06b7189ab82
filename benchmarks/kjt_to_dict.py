"""Splitting a KJT into one JaggedTensor per key."""

from typing import Any

from torchrec.sparse.jagged_tensor import JaggedTensor, KeyedJaggedTensor

from . import _odd_jagged
from ._checks import bags_of, check_jagged_dict
from ._counts import COMPILED, LOCAL
from ._kjt import _Cached

only_counts = LOCAL


def _to_dict(kjt: KeyedJaggedTensor) -> dict[str, JaggedTensor]:
    tensors: dict[str, JaggedTensor] = kjt.to_dict()
    return tensors


class _ToDict(_Cached):
    check_other_inputs = staticmethod(_odd_jagged.to_dict)

    def setup(self, *params: Any) -> None:
        self.prepare(_to_dict, True, *params)

    def check_output(self, output: Any, *_: object) -> None:
        check_jagged_dict(output, bags_of(self.data))


class ToDict(_ToDict):
    """Unsharded embedding modules start every forward pass with `to_dict`."""

    params = [[500], [16], [5], ["eager", "script"]]

    def time_to_dict(self, *_: object) -> Any:
        return self.run(self.kjt)


class LargeBatch(ToDict):
    """At a large batch, `to_dict` should cost one pass over the lengths and copy no ids."""

    # At ten times this batch, the time depends on where the buffers lie, by 5% between runs.
    params = [[128], [1024], [10], ["eager"]]


class VariableBatch(ToDict):
    """With a batch size per key, `to_dict` cuts the lengths unevenly, on a path of its own."""

    tier = "full"
    params = [[500], [16], [5], ["variable"]]


class Compiled(ToDict):
    """Under torch.compile, `to_dict` splits by sizes that are only known at run time."""

    tier = "full"
    params = [[26], [16], [5], ["compile"]]
    only_counts = COMPILED


class Memory(_ToDict):
    """`to_dict` should allocate offsets, and nothing the size of the ids."""

    params = [[128], [10240], [1], ["eager"]]

    peakmem_to_dict = ToDict.time_to_dict
