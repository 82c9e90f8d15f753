"""Makes the `fire_and_forget` of `distributed` work on our futures, which it would pass over in silence."""

from __future__ import annotations

import functools
import sys
from typing import Any

from callsheet._waiting import fire_and_forget


@functools.cache
def register() -> None:
    module: Any = sys.modules["distributed.client"]
    original, caller = module.futures_of, module.fire_and_forget.__code__

    # Programs have imported that function by name before now, so we can only replace what it calls.
    @functools.wraps(original)
    def futures_of(o: Any, *args: Any, **kwargs: Any) -> Any:
        if sys._getframe(1).f_code is caller:
            fire_and_forget(o)
        return original(o, *args, **kwargs)

    module.futures_of = futures_of
