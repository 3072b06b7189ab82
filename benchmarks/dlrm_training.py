"""A whole step of a sharded DLRM, as one rank of a simulated world takes it."""

import threading
import time
from collections.abc import Iterator
from typing import Any

import torch

from ._checks import check_close, dlrm_logits_after
from ._cluster import fill_tables
from ._compat import find, require_method, train_pipeline
from ._counts import DISTRIBUTED
from ._dlrm import Samples, dense_parameters, layer_weights, samples, sharded_dlrm
from ._embeddings import SIZES
from ._inputs import DEVICE, LEARNING_RATE, tables_bytes, uniform_model
from ._kjt import new_kjt

only_counts = DISTRIBUTED

_PIPELINES = {
    "base": "TrainPipelineBase",
    "sparse_dist": "TrainPipelineSparseDist",
    "sparse_dist_lite": "TrainPipelineSparseDistLite",
    "eval_sparse_dist": "EvalPipelineSparseDist",
}
# A pipeline fills in the first step, and DistributedDataParallel settles in the next.
_WARM_UP_STEPS = 3


def _batches(data: Samples) -> Iterator[Any]:
    batch = find("datasets.utils", "Batch")
    while True:
        yield batch(data.floats, new_kjt(data.ids), data.labels)


class _PlainLoop:
    def __init__(self, model: Any, optimizer: Any, _device: torch.device) -> None:
        self.model, self.optimizer = model, optimizer

    def progress(self, batches: Iterator[Any]) -> Any:
        self.optimizer.zero_grad()
        loss, output = self.model(next(batches))
        if self.model.training:
            loss.backward()
            self.optimizer.step()
        return output


class _Job:
    tier = "full"
    param_names = [*SIZES, "world_size", "pipeline"]
    choices = {"pipeline": ["none", "base", "sparse_dist", "sparse_dist_lite"]}
    bytes_needed = staticmethod(tables_bytes)

    def build(self, is_training: bool, *params: Any) -> None:
        tables, rows, width, batch, pooling, world_size, pipeline = params
        if tables % world_size:
            raise NotImplementedError("the ranks of this world must hold equally many tables")
        loop = _PlainLoop if pipeline == "none" else train_pipeline(_PIPELINES[pipeline])
        self.model = uniform_model(tables, rows, width, pooling)
        parallel = fill_tables(sharded_dlrm(self.model, "table_wise", world_size), self.model)
        optimizer = torch.optim.SGD(dense_parameters(parallel), lr=LEARNING_RATE)
        self.data = samples(self.model, batch)
        self.loop: Any = loop(parallel.train(is_training), optimizer, DEVICE)
        self.batches = _batches(self.data)

    def start(self, is_training: bool, *params: Any) -> None:
        self.build(is_training, *params)
        with torch.set_grad_enabled(is_training):
            for _ in range(_WARM_UP_STEPS):
                self.loop.progress(self.batches)

    def check_logits(self, output: Any, steps: int, world_size: int) -> None:
        layers = layer_weights(self.model)
        expected = dlrm_logits_after(steps, self.model, layers, *self.data, world_size)
        check_close("logits", output[1], expected, 1e-5)


class _Training(_Job):
    def setup(self, *params: Any) -> None:
        self.start(True, *params)

    def step(self) -> Any:
        return self.loop.progress(self.batches)

    def check_output(self, output: Any, *params: Any) -> None:
        self.check_logits(output, _WARM_UP_STEPS, params[-2])


class Step(_Training):
    """At a small batch, a training step is mostly the host's work, which also starves a GPU."""

    params = [[8], [1000], [32], [64], [5], [4], ["none", "base", "sparse_dist"]]

    def time_step(self, *_: object) -> Any:
        return self.step()


class Memory(_Training):
    """A pipeline that holds a tensor for too long lowers the largest batch that fits."""

    params = [[8], [1000], [128], [4096], [2], [1], ["none", "base", "sparse_dist"]]

    def peakmem_step(self, *_: object) -> Any:
        return self.step()


class FirstStep(_Job):
    """In its first step, a pipeline traces and rewrites the model, and sets up the exchanges."""

    params = [[8], [1000], [32], [64], [5], [4], ["sparse_dist"]]
    number = 1
    runs_once = True

    def setup(self, *params: Any) -> None:
        self.build(True, *params)

    def time_step(self, *_: object) -> Any:
        return self.loop.progress(self.batches)

    def check_output(self, output: Any, *params: Any) -> None:
        self.check_logits(output, 0, params[-2])


class Resume(_Training):
    """To evaluate or to save the model, a trainer detaches its pipeline, and then goes on."""

    params = [[8], [1000], [32], [64], [5], [4], ["sparse_dist"]]
    choices = {"pipeline": ["sparse_dist"]}

    def setup(self, *params: Any) -> None:
        super().setup(*params)
        require_method(type(self.loop), "detach")

    def time_detach_and_step(self, *_: object) -> Any:
        self.loop.detach()
        return self.step()


class Evaluation(_Job):
    """Between epochs, the same pipeline runs over held-out data without a backward pass."""

    params = [[8], [1000], [32], [64], [5], [4], ["sparse_dist"]]
    choices = {"pipeline": ["none", "base", "sparse_dist"]}

    def setup(self, *params: Any) -> None:
        self.start(False, *params)

    def time_step(self, *_: object) -> Any:
        with torch.no_grad():
            return self.loop.progress(self.batches)

    def check_output(self, output: Any, *params: Any) -> None:
        self.check_logits(output, 0, params[-2])


class LoadedEvaluation(Evaluation):
    """The pipeline for evaluation has a thread that fetches the next batch during each step."""

    params = [[8], [1000], [32], [64], [5], [4], ["eval_sparse_dist"]]
    choices = {"pipeline": ["eval_sparse_dist"]}
    # Whether a step has to wait for the thread is a matter of chance.
    counts = False

    def teardown(self, *_: object) -> None:
        if loader := getattr(getattr(self, "loop", None), "_batch_loader", None):
            loader.stop()
            # This thread cannot be joined, since its class hides `Thread._stop` behind a flag.
            while loader in threading.enumerate():
                time.sleep(0.001)
