"""The `callsheet` command."""

# The public module imports `enum`, which would add a third to the start of every daemon.
import _signal  # type: ignore[import-not-found]
import sys

from callsheet import _native
from callsheet._interpreter import VERSION, packages


def main() -> int:
    # Python's handler would only set a flag that nothing reads.
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    return _native.run_command_line(sys.executable, VERSION, packages(), sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
