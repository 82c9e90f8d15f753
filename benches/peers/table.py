"""Prints the comparison as a Markdown table, from the figures that `benches/compare` has put in a folder."""

from __future__ import annotations

import json
import statistics
import sys
from pathlib import Path

ENGINES = ("dask", "ray", "frisky", "callsheet", "rust")


def medians(path: Path) -> dict[str, float]:
    runs = [json.loads(line) for line in path.read_text().splitlines() if line.startswith("{")]
    return {name: statistics.median_low(run[name] for run in runs) for name in runs[0]}


def show(value: float | None) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def with_lead(name: str, own: float, peers: list[float]) -> str:
    if isinstance(own, bool):
        return show(own)
    lead = own / max(peers) if name.endswith("_per_s") else min(peers) / own
    return f"{show(own)} ({show(lead)}x)"


def main(folder: Path) -> None:
    dask, ray, frisky, python, rust = (medians(folder / f"{engine}.json") for engine in ENGINES)
    print("| Figure | Dask | Ray | Frisky | callsheet, Python | callsheet, Rust |\n|---|---|---|---|---|---|")
    for name in dask:
        peers = [figures[name] for figures in (dask, ray, frisky) if name in figures]
        own = " | ".join(with_lead(name, figures[name], peers) for figures in (python, rust))
        print(f"| `{name}` | {show(dask[name])} | {show(ray.get(name))} | {show(frisky.get(name))} | {own} |")
    print("\n| Figure | Value |\n|---|---|")
    for language, figures in (("Rust", rust), ("Python", medians(folder / "bare.json"))):
        for name in [name for name in figures if name not in dask]:
            print(f"| `{name}`, {language} | {show(figures[name])} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
