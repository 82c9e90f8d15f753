"""How a notebook shows clients, clusters and progress. Every text is escaped here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

from callsheet._notebook import with_ticket

_WORKERS_MAX = 50
_LEFT = ' style="text-align: left"'


def cluster(title: str, address: str | None, status: Mapping[str, Any] | None) -> str:
    """`status` is the scheduler's, or `None` if there is no connection."""
    heading = f"<strong>{escape(title)}</strong>"
    if status is None:
        return f"<div>{heading}: no scheduler connected</div>"
    workers, link = status["workers"], status["dashboard"] and escape(with_ticket(status["dashboard"]))
    facts = [
        ("Scheduler", escape(address or "")),
        ("Dashboard", f'<a href="{link}" target="_blank" rel="noopener">{link.partition("?")[0]}</a>' if link else ""),
        ("Workers", str(len(workers))),
        ("Threads", str(sum(worker["threads"] for worker in workers))),
        ("Memory", _limit([worker["memory_limit"] for worker in workers])),
    ]
    rows = [
        (escape(worker["name"]), escape(worker["address"]), str(worker["threads"]), _limit([worker["memory_limit"]]))
        for worker in workers[:_WORKERS_MAX]
    ]
    summary = "Workers" if len(rows) == len(workers) else f"The first {len(rows)} workers"
    listing = _table([("Name", "Address", "Threads", "Memory"), *rows])
    return f"<div>{heading}{_table(facts)}<details><summary>{summary}</summary>{listing}</details></div>"


def progress(groups: Iterable[tuple[str, int, int, str]], footer: str) -> str:
    """A group is its name, how many tasks have ended, how many there are, and a caption."""
    rows = [
        (escape(name), f'<progress value="{ended}" max="{total}" style="width: 20em"></progress>', escape(caption))
        for name, ended, total, caption in groups
    ]
    return f"<div>{_table(rows)}{escape(footer)}</div>"


def _table(rows: Iterable[Iterable[str]]) -> str:
    cells = ("".join(f"<td{_LEFT}>{cell}</td>" for cell in row) for row in rows)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"


def _limit(limits: list[int]) -> str:
    return f"{sum(limits) / 2**30:.2f} GiB" if all(0 < limit < 2**63 for limit in limits) else "no limit"
