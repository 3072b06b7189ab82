"""The forward pass of a plain EmbeddingBagCollection."""

from . import _odd_lookups
from ._counts import LOCAL
from ._ebc import _Forward
from ._inputs import model_bytes, uniform_model

only_counts = LOCAL


class ManyTables(_Forward):
    """With many small tables, the Python work around each lookup sets the pace."""

    check_other_inputs = staticmethod(_odd_lookups.pooled)
    param_names = ["tables", "rows", "width", "batch", "pooling"]
    params = [[64], [100], [16], [16], [5]]

    def setup(self, tables: int, rows: int, width: int, batch: int, pooling: float) -> None:
        self.load(uniform_model(tables, rows, width, pooling), batch)

    @staticmethod
    def bytes_needed(tables: int, rows: int, width: int, batch: int, pooling: float) -> int:
        return model_bytes(uniform_model(tables, rows, width, pooling), batch)


class Dlrm(ManyTables):
    """With DLRM's 26 wide tables, the lookups and the copies of their results set the pace."""

    params = [[26], [1000], [128], [512], [10]]

    peakmem_forward = ManyTables.time_forward
