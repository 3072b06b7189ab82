"""Rank 0 of a job of any size, alone in this process. No network is involved, and no thread."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import torch
import torch.distributed
from torch.distributed._shard.sharded_tensor import ShardedTensorMetadata

_BACKEND = "mirror"
Tensors = list[torch.Tensor]


def _finished(result: object) -> Any:
    future = torch.futures.Future()
    future.set_result(result)
    return torch._C._distributed_c10d._create_work_from_future(future)


def _fill(output: torch.Tensor, part: torch.Tensor) -> None:
    """Repeat `part` all over `output`, the last time as far as it fits."""
    flat, part = output.detach().view(-1), part.detach().reshape(-1)
    if part.numel() == 0:
        flat.zero_()
        return
    whole, rest = divmod(flat.numel(), part.numel())
    flat[: flat.numel() - rest].view(whole, part.numel()).copy_(part)
    if rest:
        flat[-rest:].copy_(part[:rest])


class MirrorGroup(torch.distributed.ProcessGroup):
    """Answers each collective as if every peer had sent what this rank sends to itself.

    torch's own fake group leaves the outputs unfilled, and TorchRec reads the exchanged splits.
    """

    _device_types = [torch.device("cpu")]

    @property
    def group_name(self) -> str:
        return str(torch.distributed.distributed_c10d._world.pg_names[self])

    def getBackendName(self) -> str:
        return _BACKEND

    def _reduce(self, tensor: torch.Tensor, options: Any) -> None:
        # The mean, the least and the greatest of equal values are that value.
        if options is None or options.reduceOp == torch.distributed.ReduceOp.SUM:
            tensor.detach().mul_(self.size())

    def barrier(self, opts: Any = None) -> Any:
        return _finished([])

    def broadcast(self, tensors: Tensors, opts: Any = None) -> Any:
        return _finished(tensors)

    def allreduce(self, tensors: Tensors, opts: Any = None) -> Any:
        for tensor in tensors:
            self._reduce(tensor, opts)
        return _finished(tensors)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Any:
        for output in outputs[0]:
            output.detach().copy_(inputs[0].detach())
        return _finished(outputs)

    gather = allgather

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> Any:
        outputs[0].copy_(inputs[0][0])
        return _finished(outputs)

    def _allgather_base(self, output: torch.Tensor, sent: torch.Tensor, opts: Any = None) -> Any:
        _fill(output, sent)
        return _finished([output])

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> Any:
        return self._reduce_scatter_base(outputs[0], inputs[0][0], opts)

    def _reduce_scatter_base(
        self, output: torch.Tensor, sent: torch.Tensor, opts: Any = None
    ) -> Any:
        _fill(output, sent.reshape(-1)[: output.numel()])
        self._reduce(output, opts)
        return _finished([output])

    def alltoall_base(
        self,
        output: torch.Tensor,
        sent: torch.Tensor,
        output_splits: list[int],
        input_splits: list[int],
        opts: Any = None,
    ) -> Any:
        _fill(output, sent[: input_splits[0] if input_splits else len(sent) // self.size()])
        return _finished([output])

    # Their names from torch 2.13 on.
    all_gather_single = _allgather_base
    reduce_scatter_single = _reduce_scatter_base
    all_to_all_single = alltoall_base


def join_world(world_size: int) -> None:
    """Make a mirrored world the default group. It stays, since TorchRec keeps its subgroups."""
    if torch.distributed.is_initialized():
        if torch.distributed.get_world_size() == world_size:
            return
        torch.distributed.destroy_process_group()
    torch.distributed.Backend.register_backend(
        _BACKEND, lambda _store, rank, size, _timeout: MirrorGroup(rank, size), devices=["cpu"]
    )
    torch.distributed.init_process_group(
        _BACKEND, store=torch.distributed.HashStore(), rank=0, world_size=world_size
    )


@contextlib.contextmanager
def peers_holding(specs: Iterable[Any]) -> Iterator[None]:
    """Older releases ask all ranks for their shards of each table, and mirrored ones overlap.

    `specs` are those of the plan's sharded tables, in its order.
    """
    gather, tables = torch.distributed.all_gather_object, iter(specs)

    def gather_by_rank(answers: list[Any], ours: Any, group: Any = None) -> None:
        gather(answers, ours, group=group)
        if ours is not None and not isinstance(ours, ShardedTensorMetadata):
            return
        shards = next(tables).shards
        size = [max(s.shard_offsets[d] + s.shard_sizes[d] for s in shards) for d in (0, 1)]
        table = ours or ShardedTensorMetadata(size=torch.Size(size))
        answers[1:] = [None] * (len(answers) - 1)
        for rank in {shard.placement.rank() for shard in shards} - {0}:
            held = [shard for shard in shards if shard.placement.rank() == rank]
            answers[rank] = dataclasses.replace(table, shards_metadata=held)

    with mock.patch.object(torch.distributed, "all_gather_object", gather_by_rank):
        yield
