"""Which Python this is."""

import sys

_NAME = {"cpython": "CPython", "pypy": "PyPy"}.get(sys.implementation.name, sys.implementation.name)

#: Pickled code runs only on an interpreter with the same label.
VERSION = f"{_NAME} {sys.version_info.major}.{sys.version_info.minor}"
