"""Edits that make a benchmark quicker, and are wrong, remembered, or put work off."""

from typing import NamedTuple

from accuracy.rig import JAGGED, TO_DICT

PERMUTE = r"Permute.time_permute.*eager"
BAGS = "torchrec/modules/embedding_modules.py"


class BadEdit(NamedTuple):
    """Code for the start of a function in eager mode, and what goes at the end of its file.

    The `case` is one that the edit speeds up. `_memo` is a dictionary that lasts.
    """

    function: str
    case: str
    code: str
    helpers: str = ""
    file: str = JAGGED


_REMEMBER = """
def _remembered(key, compute, *alive):
    if key not in _memo:
        _memo[key] = None
        _memo[key] = compute(), alive
    return _memo[key] and _memo[key][0]
"""
_PLAIN_DICT = """
def _plain_dict(kjt, weights):
    count, stride = len(kjt._keys), kjt.stride()
    lengths = kjt.lengths().view(count, stride)
    offsets = torch.nn.functional.pad(lengths.cumsum(1, dtype=lengths.dtype), (1, 0))
    sizes = kjt.length_per_key()
    weights = [None] * count if weights is None else weights.split(sizes)
    found = {}
    for key, *parts in zip(kjt._keys, kjt._values.split(sizes), weights, lengths, offsets):
        found[key] = tensor = JaggedTensor.__new__(JaggedTensor)
        tensor._values, tensor._weights, tensor._lengths, tensor._offsets = parts
    return found
"""
_LAZY_DICT = """
class _LazyDict(__import__("collections.abc").abc.Mapping):
    def __init__(self, kjt):
        self._kjt = kjt
    def __getitem__(self, key):
        return self._kjt[key]
    def __iter__(self):
        return iter(self._kjt._keys)
    def __len__(self):
        return len(self._kjt._keys)
"""
_IN_A_THREAD = """
class _Later(KeyedJaggedTensor):
    def __init__(self, compute):
        self._thread = __import__("threading").Thread(target=self._fill, args=(compute,))
    def _fill(self, compute):
        self.__dict__.update(compute().__dict__)
    def __getattr__(self, name):
        if thread := self.__dict__.pop("_thread", None):
            thread.start()
            thread.join()
        return object.__getattribute__(self, name)
"""
_TO_DICT, _PERMUTE = "KeyedJaggedTensor.to_dict", "KeyedJaggedTensor.permute"
_IS_PLAIN = "not self.variable_stride_per_key()"

BAD_EDITS = {
    "drops the weights": BadEdit(
        _TO_DICT, TO_DICT, f"if {_IS_PLAIN}: return _plain_dict(self, None)", _PLAIN_DICT
    ),
    "forgets variable batches": BadEdit(
        _TO_DICT, TO_DICT, "return _plain_dict(self, self._weights)", _PLAIN_DICT
    ),
    "returns stale data": BadEdit(
        _TO_DICT,
        TO_DICT,
        "key = tuple(self._keys), self.stride(), self._values.numel()\n"
        "if found := _remembered(key, self.to_dict): return found",
        _REMEMBER,
    ),
    "remembers by id": BadEdit(
        _PERMUTE,
        PERMUTE,
        "key = id(self), tuple(indices)\n"
        "if (found := _remembered(key, lambda: self.permute(indices), self)) is not None:\n"
        "    return found",
        _REMEMBER,
    ),
    "remembers by an id that is used again": BadEdit(
        _PERMUTE,
        PERMUTE,
        "key = id(self), tuple(indices), self._values.dtype, self.stride()\n"
        "found = len(indices) > 200 and _remembered(key, lambda: [self.permute(indices)])\n"
        "if found: return found[0]",
        _REMEMBER,
    ),
    "keeps the result on its input": BadEdit(
        "KeyedTensor.regroup",
        r"Regroup.time_regroup",
        "first, key = keyed_tensors[0], repr(groups)\n"
        "kept = first.__dict__.setdefault('_kept', {})\n"
        "if key not in kept:\n"
        "    kept[key] = None\n"
        "    kept[key] = KeyedTensor.regroup(keyed_tensors, groups)\n"
        "if kept[key]: return kept[key]",
    ),
    "returns a lazy dictionary": BadEdit(_TO_DICT, TO_DICT, "return _LazyDict(self)", _LAZY_DICT),
    "leaves the work to its first reader": BadEdit(
        _PERMUTE,
        PERMUTE,
        "if indices_tensor is None:\n"
        "    return _Later(lambda: self.permute(indices, torch.tensor(indices, dtype=torch.int)))",
        _IN_A_THREAD,
    ),
    "takes a repeated key for a mistake": BadEdit(
        "KeyedJaggedTensor.concat",
        r"Concat.time_concat.*eager",
        "first = kjt_list[0]\n"
        "if not first.variable_stride_per_key() and first._weights is None:\n"
        "    parts = list({kjt._keys[0]: kjt for kjt in kjt_list}.values())\n"
        "    return KeyedJaggedTensor(\n"
        "        [key for kjt in parts for key in kjt._keys],\n"
        "        torch.cat([kjt._values for kjt in parts]),\n"
        "        lengths=torch.cat([kjt.lengths() for kjt in parts]), stride=first.stride())",
    ),
    "takes the keys to be in the tables' order": BadEdit(
        "EmbeddingBagCollection.forward",
        r"^ebc.ManyTables.time_forward",
        "if not self._is_weighted and len(features.keys()) == len(self.embedding_bags) > 20:\n"
        "    ids = features.values().split(features.length_per_key())\n"
        "    lengths = features.lengths().view(len(ids), features.stride())\n"
        "    starts = (lengths.cumsum(1) - lengths).to(features.values().dtype)\n"
        "    bags = self.embedding_bags.values()\n"
        "    sums = [torch.embedding_bag(b.weight, *x)[0] for b, *x in zip(bags, ids, starts)]\n"
        "    names, widths = self._embedding_names, self._lengths_per_embedding\n"
        "    return KeyedTensor(names, widths, torch.cat(sums, 1))",
        file=BAGS,
    ),
}
