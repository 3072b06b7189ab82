"""Bad edits that were written without a look at the inputs and checks that should catch them."""

from accuracy.bad_edits import BadEdit

_ONE_WIDTH = """\
first = keyed_tensors[0]
if first._key_dim == 1 and not any(kt._values.requires_grad for kt in keyed_tensors):
    batch, width = len(first._values), first._length_per_key[0]
    place = {key: n for n, key in enumerate(key for kt in keyed_tensors for key in kt._keys)}
    rows = torch.cat([kt._values for kt in keyed_tensors], 1).view(-1, width)
    starts = torch.arange(batch)[:, None] * (rows.size(0) // max(batch, 1))
    picks = [starts + torch.tensor([place[key] for key in group]) for group in groups]
    return [torch.nn.functional.embedding(pick, rows).flatten(1) for pick in picks]"""

_ONE_BUFFER = """\
if weights is None and values.dim() == 3 and not values.requires_grad:
    is_filled = torch.arange(values.size(1), device=values.device) < lengths[:, None]
    rows, picks = values.flatten(0, 1), is_filled.flatten().nonzero()[:, 0]
    kind = rows.shape, rows.dtype, rows.device
    if kind not in _memo:
        _memo[kind] = rows.new_empty(rows.shape)
    packed = torch.index_select(rows, 0, picks, out=_memo[kind][: len(picks)])
    return JaggedTensor(packed, lengths=lengths)"""

_SAME_ORDER = """\
parts = list(jt_dict.values())
whole = parts[0]._values._base if parts else None
if whole is not None and whole.dim() == 1 and not force_variable_stride:
    lengths, sizes = [p.lengths() for p in parts], [p._values.numel() for p in parts]
    is_whole = sum(sizes) == len(whole) and all(p._values._base is whole for p in parts)
    is_plain = len({n.numel() for n in lengths}) == 1 and all(p._weights is None for p in parts)
    if is_whole and is_plain:
        return KeyedJaggedTensor(
            list(jt_dict), whole, lengths=torch.cat(lengths), length_per_key=sizes).sync()"""

_NARROW_IDS = """\
if len(tensors) == 2 and recat is not None and len(set(stride_per_rank)) == 1:
    (lengths, ids), batch = tensors, stride_per_rank[0]
    if batch and ids.dtype == torch.int64:
        by_block = lengths.view(-1, batch)
        blocks = ids.split(by_block.sum(1).tolist())
        blocks = [blocks[n] for n in recat.tolist()]
        narrow = torch.empty_like(ids, dtype=torch.int32)
        torch._foreach_copy_(narrow.split([len(block) for block in blocks]), blocks)
        return KeyedJaggedTensor(
            keys, narrow, lengths=by_block.index_select(0, recat).flatten(),
            stride=sum(stride_per_rank)).sync()"""

_FIRST_POSITIONS = """\
tables = list(self.position_weights_dict.values())
if not self._pre_processed and features.keys() == list(self.position_weights_dict):
    if len({len(table) for table in tables}) == 1 and not features.variable_stride_per_key():
        ids, offsets = features.values(), features.offsets()
        places = torch.ops.fbgemm.offsets_range(offsets.long(), len(ids))
        return KeyedJaggedTensor(
            features.keys(), ids, tables[0].index_select(0, places), features.lengths(), offsets)"""

_RARE_CLIPPING = """\
if self._clipping == GradientClipping.NORM and self._step_num % 100:
    self._step_num += 1
    return self._optimizer.step(closure=closure)"""

_SHARED_STATE = """\
saved, ours = state_dict["state"], self.state
if len(saved) == len(ours) and not self.defaults["_save_param_groups"]:
    for name, weights in self.params.items():
        if weights in ours:
            ours[weights].update(saved[name])
    return self.post_load_state_dict()"""

_QUEUE = """\
if not self.__dict__.get("_is_draining"):
    self.__dict__.setdefault("_queued", []).append((dict(model_out), kwargs))
    return"""
_DRAIN = """
def _after_draining(method):
    def drained(self, *args, **kwargs):
        self._is_draining = True
        for outputs, options in self.__dict__.pop("_queued", []):
            self._update_rec_metrics(outputs, **options)
        self._is_draining = False
        return method(self, *args, **kwargs)
    return drained

for _name in "compute", "local_compute", "sync", "reset", "state_dict":
    setattr(RecMetricModule, _name, _after_draining(getattr(RecMetricModule, _name)))
"""

_HISTOGRAM = """\
if predictions.numel() and not apply_bin:
    bins = ((1 - predictions) * 1023).clamp(0, 1023).long()
    good = torch.bincount(bins, weights * labels, 1024)
    bad = torch.bincount(bins, weights, 1024) - good
    pairs = good.sum() * bad.sum()
    return torch.where(pairs > 0, (bad * (good.cumsum(0) - good / 2)).sum() / pairs, 0.5)"""

_COSTED_ONCE = """\
alike = {}
for option in sharding_options:
    kind = option.tensor.shape, option.sharding_type, option.compute_kernel, len(option.shards)
    alike.setdefault(kind, []).append(option)
if len(alike) < len(sharding_options):
    self.populate_estimates([options[0] for options in alike.values()])
    for costed, *others in alike.values():
        for option in others:
            for shard, known in zip(option.shards, costed.shards):
                shard.perf, shard.storage = copy.copy(known.perf), copy.copy(known.storage)
    return"""

MORE_BAD_EDITS = {
    "takes all embeddings to be equally wide": BadEdit(
        "KeyedTensor.regroup", r"^keyed_tensor.Regroup.time_regroup", _ONE_WIDTH
    ),
    "writes each result over the last one": BadEdit(
        "JaggedTensor.from_dense_lengths",
        r"Conversions.time_from_dense_lengths",
        _ONE_BUFFER,
        "# `_memo` holds a buffer for each shape.\n",
    ),
    "takes views of one tensor to be in their first order": BadEdit(
        "KeyedJaggedTensor.from_jt_dict", r"FromJtDictLargeBatch.time_from_jt_dict", _SAME_ORDER
    ),
    "cuts ids down to 32 bits": BadEdit(
        "KeyedJaggedTensor.dist_init", r"DistInitLargeBatch.time_dist_init", _NARROW_IDS
    ),
    "gives all features the first one's position weights": BadEdit(
        "PositionWeightedModuleCollection.forward",
        r"PositionWeighted.time_forward.*collection",
        _FIRST_POSITIONS,
        file="torchrec/modules/feature_processor_.py",
    ),
    "clips the gradients in one step of a hundred": BadEdit(
        "GradientClippingOptimizer.step",
        r"^optimizers.Step.time_step",
        _RARE_CLIPPING,
        file="torchrec/optim/clipping.py",
    ),
    "shares its state with the checkpoint that it loads": BadEdit(
        "KeyedOptimizer.load_state_dict",
        r"^optimizers.State.time_save_and_load",
        _SHARED_STATE,
        file="torchrec/optim/keyed.py",
    ),
    "queues metric updates until the next report": BadEdit(
        "RecMetricModule._update_rec_metrics",
        r"^metrics.Update.time_update\(.ne.,",
        _QUEUE,
        _DRAIN,
        file="torchrec/metrics/metric_module.py",
    ),
    "takes close predictions for ties": BadEdit(
        "_compute_auc_helper",
        r"^metrics.Compute.time_compute\(.auc.,",
        _HISTOGRAM,
        file="torchrec/metrics/auc.py",
    ),
    "gives tables of one shape the same cost": BadEdit(
        "EmbeddingEnumerator.populate_estimates",
        r"^planner.Enumerate.time_enumerate",
        _COSTED_ONCE,
        file="torchrec/distributed/planner/enumerators.py",
    ),
}
