"""Puts the keys of scattered values in errors about them. The engine knows only their ids."""

from __future__ import annotations

import re
import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from callsheet._native import Remote
    from callsheet._reference import Key

_by_id: weakref.WeakValueDictionary[str, Remote] = weakref.WeakValueDictionary()
_keys: weakref.WeakKeyDictionary[Remote, Key] = weakref.WeakKeyDictionary()


def remember(remote: Remote, key: Key) -> None:
    _by_id[remote.id()], _keys[remote] = remote, key


def with_key(message: str) -> str:
    match = re.match(r"value (\d+-\d+)", message)
    remote = _by_id.get(match[1]) if match else None
    # Another cluster may have a value of the same id.
    if not match or remote is None or remote.status() != "error":
        return message
    return f"value {_keys[remote]!r} ({match[1]}){message[match.end() :]}"
