"""FBGEMM's row-wise quantization, in which each row has a scale of its own."""

from typing import Any

import fbgemm_gpu  # noqa: F401 (registers the operators)
import torch

from ._checks import check_within, mean_squared_error, rounding_error
from ._inputs import DEVICE, dense

# The operator that quantizes, the one that reverses it, and the further arguments of both.
OPERATORS: dict[str, tuple[str, str, tuple[Any, ...]]] = {
    "int8": ("FloatToFused8BitRowwiseQuantized", "Fused8BitRowwiseQuantizedToFloat", ()),
    "int4": (
        "FloatToFusedNBitRowwiseQuantizedSBHalf",
        "FusedNBitRowwiseQuantizedSBHalfToFloat",
        (4,),
    ),
    "fp8": ("FloatToFP8RowwiseQuantized", "FP8RowwiseQuantizedToFloat", (True,)),
}


class RowWise:
    """Tables are quantized for serving, and embeddings for the exchange between ranks."""

    tier = "stack"
    param_names = ["rows", "width", "dtype"]
    params = [[16384], [128], ["int8", "int4", "fp8"]]

    def setup(self, rows: int, width: int, dtype: str) -> None:
        if dtype == "fp8" and DEVICE.type != "cuda":
            raise NotImplementedError("FP8 kernels need a GPU")
        forth, back, self.options = OPERATORS[dtype]
        self.quantize = getattr(torch.ops.fbgemm, forth)
        self.dequantize = getattr(torch.ops.fbgemm, back)
        self.values = dense(rows, width)
        self.packed = self.time_quantize()

    def time_quantize(self, *_: object) -> Any:
        return self.quantize(self.values, *self.options)

    def time_dequantize(self, *_: object) -> Any:
        return self.dequantize(self.packed, *self.options)

    peakmem_dequantize = time_dequantize

    def as_floats(self, output: torch.Tensor) -> torch.Tensor:
        return output if output.is_floating_point() else self.dequantize(output, *self.options)

    def check_output(self, output: Any, _rows: int, _width: int, dtype: str) -> None:
        check_within("values", self.as_floats(output), self.values, rounding_error(dtype))

    def work(self, output: Any, *_: object) -> dict[str, float]:
        return {
            "bytes": self.values.nbytes + self.packed.nbytes,
            "mse": mean_squared_error(self.as_floats(output), self.values),
        }

    @staticmethod
    def bytes_needed(rows: int, width: int, _dtype: str) -> int:
        return 24 * rows * width
