"""What differs in a notebook, whose output is saved and passed around."""

from __future__ import annotations

import hmac
import os
import sys
import time


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def with_ticket(link: str) -> str:
    """The dashboard's link, with a ticket for one browser in place of its token. See `dashboard/src/tickets.rs`."""
    address, _, token = link.partition("?token=")
    signed = f"{int(time.time())}.{os.urandom(8).hex()}"
    return f"{address}?ticket={signed}.{hmac.digest(token.encode(), signed.encode(), 'sha256').hex()}"


def shown_link(link: str) -> str:
    return with_ticket(link) if link and in_notebook() else link


def program_name() -> str:
    """The file name of the notebook or script that this process runs."""
    main = vars(sys.modules["__main__"])
    # Jupyter Server and VS Code each say where a kernel's notebook is.
    path = main.get("__session__") or main.get("__vsc_ipynb_file__") or main.get("__file__")
    if not isinstance(path, str):
        return "notebook" if in_notebook() else "python"
    folder, name = os.path.split(path)
    name = os.path.basename(folder) if name == "__main__.py" else name
    return name.encode(errors="backslashreplace").decode()
