"""Ways to compute `x @ w.T`, each split into its quantize step and its multiplication."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ._inputs import DEVICE


class Kernel(NamedTuple):
    quantize: Callable[[torch.Tensor, torch.Tensor], tuple[Any, ...]]
    multiply: Callable[..., torch.Tensor]
    activation_bytes: int
    weight_bytes: int


def _as_they_are(x: torch.Tensor, w: torch.Tensor) -> tuple[Any, ...]:
    return x, w


def _scale(values: torch.Tensor, largest: float) -> torch.Tensor:
    return values.abs().max() / largest


def _packed_fp16(x: torch.Tensor, w: torch.Tensor) -> tuple[Any, ...]:
    # Packing clamps the weights in place, which is harmless for values that fp16 can hold.
    return x, torch.ops.quantized.linear_prepack_fp16(w)


def _packed_int8(x: torch.Tensor, w: torch.Tensor) -> tuple[Any, ...]:
    # Seven bits for x: with eight, the 16-bit partial sums overflow on CPUs without VNNI.
    x = torch.quantize_per_tensor(x, float(_scale(x, 63)), 64, torch.quint8)
    w = torch.quantize_per_tensor(w, float(_scale(w, 127)), 0, torch.qint8)
    # The result is 8-bit too. Its range covers six standard deviations for the seeded inputs.
    return x, torch.ops.quantized.linear_prepack(w), 0.5 * x.shape[1] ** 0.5 / 127, 128


def _gpu_fp16(x: torch.Tensor, w: torch.Tensor) -> tuple[Any, ...]:
    return x.half(), w.half()


def _gpu_int8(x: torch.Tensor, w: torch.Tensor) -> tuple[Any, ...]:
    x_scale, w_scale = _scale(x, 127), _scale(w, 127)
    return (x / x_scale).round().char(), (w / w_scale).round().char().T, x_scale * w_scale


def _multiply_gpu_int8(x: torch.Tensor, w: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    return torch._int_mm(x, w) * scale


def _gpu_fp8(x: torch.Tensor, w: torch.Tensor) -> tuple[Any, ...]:
    fp8 = torch.float8_e4m3fn
    x_scale, w_scale = _scale(x, torch.finfo(fp8).max), _scale(w, torch.finfo(fp8).max)
    return (x / x_scale).to(fp8), (w / w_scale).to(fp8).T, x_scale, w_scale


def _multiply_gpu_fp8(
    x: torch.Tensor, w: torch.Tensor, x_scale: torch.Tensor, w_scale: torch.Tensor
) -> torch.Tensor:
    product = torch._scaled_mm(x, w, scale_a=x_scale, scale_b=w_scale, out_dtype=torch.bfloat16)
    # torch 2.4 also returns the largest magnitude.
    return product[0] if isinstance(product, tuple) else product


def _cpu_kernel(dtype: str) -> Kernel:
    if dtype == "fp8":
        raise NotImplementedError("FP8 kernels need a GPU")
    if "fbgemm" not in torch.backends.quantized.supported_engines:
        raise NotImplementedError("this torch has no FBGEMM kernels for this CPU")
    # The default engine may hand the work to oneDNN.
    torch.backends.quantized.engine = "fbgemm"
    return {
        "fp16": Kernel(_packed_fp16, torch.ops.quantized.linear_dynamic_fp16, 4, 2),
        "int8": Kernel(_packed_int8, torch.ops.quantized.linear, 1, 1),
    }[dtype]


def _gpu_kernel(dtype: str, fewest_rows: int, n: int, k: int) -> Kernel:
    if dtype == "fp8" and torch.cuda.get_device_capability() < (8, 9):
        raise NotImplementedError("FP8 kernels need a GPU of compute capability 8.9 or higher")
    if dtype == "fp8" and (n % 16 or k % 16):
        raise NotImplementedError("the GPU's FP8 kernel needs n and k to be multiples of 16")
    if dtype == "int8" and (fewest_rows <= 16 or n % 8 or k % 8):
        raise NotImplementedError(
            "the GPU's INT8 kernel needs more than 16 rows, and n and k to be multiples of 8"
        )
    return {
        "fp16": Kernel(_gpu_fp16, torch.nn.functional.linear, 2, 2),
        "int8": Kernel(_gpu_int8, _multiply_gpu_int8, 1, 1),
        "fp8": Kernel(_gpu_fp8, _multiply_gpu_fp8, 1, 1),
    }[dtype]


def kernel_for(dtype: str, fewest_rows: int, n: int, k: int) -> Kernel:
    if dtype == "fp32":
        return Kernel(_as_they_are, torch.nn.functional.linear, 4, 4)
    return _gpu_kernel(dtype, fewest_rows, n, k) if DEVICE.type == "cuda" else _cpu_kernel(dtype)
