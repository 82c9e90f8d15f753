"""What an executor runs for one node of a Dask graph."""

from types import GeneratorType
from typing import Any


def run_node(node: Any, inline: dict[Any, Any], slots: dict[Any, int], *inputs: Any) -> Any:
    """Each dependency is in `inline`, or has its position among `inputs` in `slots`."""
    result = node({**inline, **{key: inputs[slot] for key, slot in slots.items()}})
    # Bags pass generators between tasks. Those cannot be pickled, but an iterator over a list can.
    return iter(list(result)) if type(result) is GeneratorType else result
