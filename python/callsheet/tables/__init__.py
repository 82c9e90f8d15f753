"""Parameter tables: `float32` values, sharded over actors that apply a solver to what is pushed.

For example::

    from callsheet import Client
    from callsheet.tables import KeyValueTable

    with Client():
        table = KeyValueTable(16, solver="adam", learning_rate=0.01)
        rows = table.get([3, 7])
        table.add([3, 7], rows - 1)
"""

from callsheet.tables._arguments import Normal, Uniform
from callsheet.tables._embedding import Embedding
from callsheet.tables._handles import ArrayTable, KeyValueTable, ShardStatistics
from callsheet.tables._pending import Pending
from callsheet.tables._weights import Weights

__all__ = ["ArrayTable", "Embedding", "KeyValueTable", "Normal", "Pending", "ShardStatistics", "Uniform", "Weights"]
