"""Regrouping pooled embeddings for the dense part of a model."""

from typing import Any

import torch
from torchrec.sparse.jagged_tensor import KeyedTensor

from . import _odd_jagged
from ._checks import check_equal
from ._compat import find
from ._counts import LOCAL
from ._inputs import dense, even_parts, shuffled

only_counts = LOCAL

# The ways to regroup beside `KeyedTensor.regroup`, and their names in TorchRec.
FUNCTIONS = {
    "cat": "_regroup_keyed_tensors",
    "permute_pooled_embs": "_fbgemm_permute_pooled_embs",
    "permute_multi_embedding": "permute_multi_embedding",
    "regroup_kts": "regroup_kts",
}


def _grouped(keys: list[int], groups: int) -> list[list[str]]:
    remaining = iter(keys)
    sizes = even_parts(len(keys), min(groups, len(keys)))
    return [[f"f{next(remaining)}" for _ in range(size)] for size in sizes]


class _Regroup:
    check_other_inputs = staticmethod(_odd_jagged.regroup)
    tier = "full"
    param_names = ["keys", "width", "batch", "groups", "order"]
    choices = {"order": ["identity", "shuffled"]}

    def load(self, keys: int, width: int, batch: int, groups: int, order: str) -> None:
        self.sources = _grouped(list(range(keys)), groups)
        self.groups = {"identity": self.sources, "shuffled": _grouped(shuffled(keys), groups)}[
            order
        ]
        self.values = [
            dense(batch, len(names) * width, seed=seed).detach()
            for seed, names in enumerate(self.sources)
        ]
        self.tensors = [
            KeyedTensor(keys=names, length_per_key=[width] * len(names), values=values)
            for names, values in zip(self.sources, self.values, strict=True)
        ]

    def setup_new_inputs(self, *params: Any) -> None:
        groups = self.groups  # They belong to the model, and may be planned for.
        self.load(*params[:5])
        self.groups = groups

    def check_output(self, output: Any, *_: object) -> None:
        _check_moved(self.sources, self.values, self.groups, list(output))

    @staticmethod
    def bytes_needed(keys: int, width: int, batch: int, *_: object) -> int:
        return 24 * keys * width * batch


def _check_moved(
    sources: list[list[str]], inputs: list[Any], groups: list[list[str]], outputs: list[Any]
) -> None:
    columns: dict[str, torch.Tensor] = {}
    for names, values in zip(sources, inputs, strict=True):
        columns.update(zip(names, values.chunk(len(names), dim=1), strict=True))
    for names, values in zip(groups, outputs, strict=True):
        check_equal("regrouped values", values, torch.cat([columns[name] for name in names], 1))


class _ByFunction(_Regroup):
    param_names = [*_Regroup.param_names, "function"]
    choices = {**_Regroup.choices, "function": ["regroup", *FUNCTIONS]}

    def choose(self, function: str) -> None:
        self.regroup = KeyedTensor.regroup
        if function != "regroup":
            self.regroup = find("sparse.jagged_tensor", FUNCTIONS[function])


class Regroup(_ByFunction):
    """Models regroup all their embeddings in every step, which should cost one copy."""

    params = [[128], [32], [512], [2], ["shuffled"], ["regroup"]]

    def setup(self, *params: Any) -> None:
        self.choose(params[-1])
        self.load(*params[:-1])
        self.regroup(self.tensors, self.groups)  # Fills the KeyedTensors' caches.

    def time_regroup(self, *_: object) -> Any:
        return self.regroup(self.tensors, self.groups)

    peakmem_regroup = time_regroup


class RegroupIdentity(_Regroup):
    """Groups that match the inputs need no copy at all, if TorchRec notices."""

    params = [[128], [32], [512], [2], ["identity"]]

    def setup(self, keys: int, width: int, batch: int, groups: int, order: str) -> None:
        self.load(keys, width, batch, groups, order)
        self.time_regroup()  # Fills the KeyedTensors' caches.

    def time_regroup(self, *_: object) -> Any:
        return KeyedTensor.regroup(self.tensors, self.groups)


class RegroupBackward(_ByFunction):
    """In training, the gradients travel back through the same permutation."""

    params = [[64], [32], [256], [2], ["shuffled"], ["regroup"]]

    def setup(self, *params: Any) -> None:
        self.choose(params[-1])
        self.load(*params[:-1])
        self.upstream = [values.flip(0) for values in self.values]
        for values in self.values:
            values.requires_grad_()
        self.time_forward_backward()  # Fills the KeyedTensors' caches.

    def setup_new_inputs(self, *params: Any) -> None:
        super().setup_new_inputs(*params)
        for values in self.values:
            values.requires_grad_()

    def time_forward_backward(self, *_: object) -> Any:
        regrouped = self.regroup(self.tensors, self.groups)
        return torch.autograd.grad(regrouped, self.values, self.upstream)

    def check_output(self, output: Any, *_: object) -> None:
        _check_moved(self.groups, self.upstream, self.sources, list(output))


class RegroupAsDict(_Regroup):
    """KTRegroupAsDict plans its permutation once, so it should never lose to `regroup`."""

    check_other_inputs = staticmethod(_odd_jagged.regroup_as_dict)
    # On the CPU, FBGEMM runs operators for each key of each sample, which are slow to count.
    params = [[320], [16], [256], [2], ["shuffled"]]

    def setup(self, keys: int, width: int, batch: int, groups: int, order: str) -> None:
        module = find("modules.regroup", "KTRegroupAsDict")
        self.load(keys, width, batch, groups, order)
        self.names = [f"group{index}" for index in range(len(self.groups))]
        self.module = module(groups=self.groups, keys=self.names)
        # The first call makes the plan, for which one sample is enough.
        self.module(
            [KeyedTensor(t.keys(), t.length_per_key(), t.values()[:1]) for t in self.tensors]
        )

    def time_forward(self, *_: object) -> Any:
        return self.module(self.tensors)

    peakmem_forward = time_forward

    def check_output(self, output: Any, *_: object) -> None:
        super().check_output([output[name] for name in self.names])
