"""Converting a JaggedTensor to and from dense tensors."""

from typing import Any

import torch
from torchrec.sparse.jagged_tensor import JaggedTensor

from . import _odd_jagged
from ._checks import check_equal
from ._counts import LOCAL
from ._inputs import sequences, sequences_bytes

only_counts = LOCAL


class Conversions:
    """Sequence models pad their embeddings for attention and pack the result again."""

    check_other_inputs = staticmethod(_odd_jagged.conversions)
    tier = "full"
    param_names = ["batch", "pooling", "width"]
    params = [[1024], [10], [64]]
    bytes_needed = staticmethod(sequences_bytes)

    def setup(self, batch: int, pooling: float, width: int) -> None:
        self.values, self.lengths, self.padded = sequences(batch, pooling, width)
        self.pieces = list(self.values.split(self.lengths.tolist()))
        self.tensor = JaggedTensor(values=self.values, lengths=self.lengths)
        self.tensor.offsets()  # Cached from here on.

    def time_to_dense(self, *_: object) -> Any:
        return self.tensor.to_dense()

    def time_to_padded_dense(self, *_: object) -> Any:
        return self.tensor.to_padded_dense()

    peakmem_to_padded_dense = time_to_padded_dense

    def time_from_dense(self, *_: object) -> Any:
        return JaggedTensor.from_dense(self.pieces)

    def time_from_dense_lengths(self, *_: object) -> Any:
        return JaggedTensor.from_dense_lengths(self.padded, self.lengths)

    def check_output_to_dense(self, output: Any, *_: object) -> None:
        check_equal("lengths", [len(piece) for piece in output], self.lengths.tolist())
        check_equal("values", torch.cat(output), self.values)

    def check_output_to_padded_dense(self, output: Any, *_: object) -> None:
        check_equal("padded values", output, self.padded)

    def check_output(self, output: Any, *_: object) -> None:
        check_equal("values", output.values(), self.values)
        check_equal("lengths", output.lengths(), self.lengths)
