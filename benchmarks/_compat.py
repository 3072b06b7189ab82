"""TorchRec's API changes. What a version lacks is a NotImplementedError, which asv skips."""

import inspect

from torchrec.sparse.jagged_tensor import KeyedJaggedTensor


def require_variable_batch() -> None:
    if "stride_per_key_per_rank" not in inspect.signature(KeyedJaggedTensor.__init__).parameters:
        raise NotImplementedError("this TorchRec has no variable-batch KeyedJaggedTensor")
