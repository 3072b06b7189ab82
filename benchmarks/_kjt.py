"""KeyedJaggedTensors over the seeded inputs."""

from torchrec.sparse.jagged_tensor import KeyedJaggedTensor

from ._inputs import Jagged


def new_kjt(data: Jagged) -> KeyedJaggedTensor:
    """A KJT that has computed and cached nothing yet."""
    return KeyedJaggedTensor(keys=data.keys, values=data.values, lengths=data.lengths)
