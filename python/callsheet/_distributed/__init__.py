"""The stand-in for `distributed`: its modules and names, and no capability of its own."""

from __future__ import annotations

import sys

from callsheet import _context, _native


def install() -> None:
    """It imports nothing of Dask's until `distributed` is asked for."""
    if _context.is_distributed:
        return
    remedy = "put `import callsheet.as_distributed` first, or run `python -m callsheet.as_distributed script.py`"
    if sys.modules.get("distributed") is not None:
        raise ImportError(
            f"callsheet.as_distributed comes too late: Dask's `distributed` is imported already; {remedy}"
        )
    if _context.clients or _context.worker is not None:
        where = "a client is open already" if _context.worker is None else "this task's client has not imported it"
        raise ImportError(f"callsheet.as_distributed comes too late: {where}; {remedy}")
    from callsheet._distributed.modules import Finder

    sys.modules.pop("distributed", None)
    sys.meta_path.insert(0, Finder())
    _context.is_distributed = True
    _native.run_as_distributed()
    if "dask.base" in sys.modules:
        from callsheet._dask.compat import look_for_distributed_again

        look_for_distributed_again()
