"""The cold cost of turning TorchRec's code into a graph."""

from collections.abc import Callable
from typing import Any

import torch
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor

from ._checks import bags_of, check_equal, check_keyed_tensor, pooled_sums
from ._compat import find
from ._counts import COMPILED, LOCAL
from ._ebc import plain_ebc
from ._embeddings import SIZES
from ._inputs import lookups, tables_bytes, uniform_model
from ._kjt import new_kjt
from ._modes import translated

only_counts = LOCAL
runs_once = True


class _ByKey(torch.nn.Module):
    def __init__(self, keys: list[str]) -> None:
        super().__init__()
        self.keys = keys

    def forward(self, features: KeyedJaggedTensor) -> list[torch.Tensor]:
        tensors = features.to_dict()
        return [tensors[key].values() for key in self.keys]


class _Cold:
    tier = "full"
    param_names = [*SIZES, "module"]
    choices = {"module": ["to_dict", "ebc"]}
    bytes_needed = staticmethod(tables_bytes)

    def build(self, *params: Any) -> None:
        tables, rows, width, batch, pooling, module = params
        self.model = uniform_model(tables, rows, width, pooling)
        self.data = lookups(self.model, batch)
        self.module = plain_ebc(self.model) if module == "ebc" else _ByKey(self.data.keys)

    def check_result(self, output: Any, module: str) -> None:
        if module == "ebc":
            check_keyed_tensor(output, pooled_sums(self.model, self.data))
            return
        for actual, (key, (values, _)) in zip(output, bags_of(self.data).items(), strict=True):
            check_equal(f"values of {key}", actual, values)


class Compile(_Cold):
    """Each rank compiles before its first step, and again whenever a guard fails."""

    params = [[2], [100], [16], [16], [5], ["ebc"]]
    number = 1
    only_counts = COMPILED

    def setup(self, *params: Any) -> None:
        self.build(*params)
        torch.compiler.reset()

    def time_first_call(self, *_: object) -> Any:
        with torch.no_grad():
            return translated.__wrapped__("compile", self.module)(new_kjt(self.data))

    def check_output(self, output: Any, *params: Any) -> None:
        self.check_result(output, params[-1])


class Trace(_Cold):
    """A model is traced with fx before it is served, and by each pipeline before its first step."""

    params = [[8], [100], [16], [16], [5], ["to_dict", "ebc"]]

    def setup(self, *params: Any) -> None:
        self.build(*params)
        self.trace: Callable[[Any], Any] = find("fx", "symbolic_trace")

    def time_trace(self, *_: object) -> Any:
        return self.trace(self.module)

    def check_output(self, output: Any, *params: Any) -> None:
        self.check_result(output(new_kjt(self.data)), params[-1])
