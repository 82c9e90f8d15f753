"""Runs commands in turn, again and again, and prints each figure's median and range as a Markdown table.

    alternate.py "Dask=python workloads.py dask" "callsheet=python workloads.py callsheet"

Each command prints a JSON object of figures. A column whose name starts with callsheet also gets its lead over the best
of the others, by their medians. More is better if a figure's name ends in `_per_s`, and otherwise less.
"""

from __future__ import annotations

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import time
from collections import defaultdict

from table import print_row, show, with_spread

#: By figure, and then by column.
Runs = dict[str, dict[str, list[float]]]


def measure(commands: dict[str, str], count: int) -> Runs:
    runs: Runs = defaultdict(lambda: defaultdict(list))
    for name, command in [*commands.items()] * count:
        began = time.perf_counter()
        done = subprocess.run(shlex.split(command), stdout=subprocess.PIPE, text=True)
        # An engine may print lines of its own.
        start = ("\n" + done.stdout).rfind("\n{")
        if done.returncode or start < 0:
            sys.exit(f"`{command}` ended with status {done.returncode}, and must print a JSON object:\n{done.stdout}")
        figures = json.JSONDecoder().raw_decode(done.stdout, start)[0]
        print(f"{name}, in {time.perf_counter() - began:.0f} s: {json.dumps(figures)}", file=sys.stderr, flush=True)
        for figure, value in figures.items():
            runs[figure][name].append(value)
    return runs


def is_own(name: str) -> bool:
    return name.startswith("callsheet")


def cell(figure: str, name: str, columns: dict[str, list[float]]) -> str:
    values = columns.get(name, [])
    peers = [statistics.median(theirs) for peer, theirs in columns.items() if not is_own(peer)]
    if not (values and peers and is_own(name)) or isinstance(values[0], bool) or min(*values, *peers) <= 0:
        return with_spread(values)
    own = statistics.median(values)
    return f"{with_spread(values)}, {show(own / max(peers) if figure.endswith('_per_s') else min(peers) / own)}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commands", nargs="+", metavar="NAME=COMMAND")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    commands = {name: command for name, _, command in (given.partition("=") for given in options.commands)}
    if not all(commands.values()) or len(commands) < len(options.commands):
        parser.error("give each command a name of its own, as NAME=COMMAND")
    runs = measure(commands, options.runs)
    print_row("Figure", *commands)
    print_row(*["---"] * (1 + len(commands)))
    for figure, columns in runs.items():
        print_row(f"`{figure}`", *(cell(figure, name, columns) for name in commands))


if __name__ == "__main__":
    main()
