"""Importing this makes `distributed` and `dask.distributed` callsheet, here and in this program's executors.

Import it before anything that uses those. For a program that cannot be edited, run
`python -m callsheet.as_distributed script.py` or `python -m callsheet.as_distributed -m module`.
"""

import os
import runpy
import sys

from callsheet import _distributed

__all__: list[str] = []

_distributed.install()


def _run(arguments: list[str]) -> None:
    if arguments[:1] == ["-m"] and arguments[1:]:
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    elif arguments and os.path.exists(arguments[0]):
        sys.argv = arguments
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(arguments[0]))
        runpy.run_path(arguments[0], run_name="__main__")
    else:
        problem = f"there is no script {arguments[0]!r}\n" if arguments and arguments[0][:1] != "-" else ""
        sys.exit(f"{problem}usage: python -m callsheet.as_distributed (SCRIPT | -m MODULE) [ARGUMENT ...]")


if __name__ == "__main__":
    _run(sys.argv[1:])
