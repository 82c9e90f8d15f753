"""What processes use, and whether that has stayed flat."""

import contextlib
import statistics
from collections import Counter
from pathlib import Path

GROWTH_MAX = 1.1
# Beside that share, since the number of executors and the journal's length rise and fall.
SLACK = {"memory_mb": 20, "descriptors": 10, "threads": 4, "disk_mb": 20}


def family(pid):
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += listing.read_text().split()
    return [pid, *(member for child in children for member in family(int(child)))]


def usage(pids):
    total = Counter(dict.fromkeys(SLACK, 0))
    for pid in pids:
        with contextlib.suppress(OSError, KeyError):
            status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
            total["memory_mb"] += int(status["RssAnon"].split()[0]) / 1000
            total["threads"] += int(status["Threads"])
            # Spill files and shared values have no names, so they are found through their descriptors.
            for descriptor in list(Path(f"/proc/{pid}/fd").iterdir()):
                with contextlib.suppress(OSError):
                    is_in_memory = "memfd:" in str(descriptor.readlink())
                    if (
                        is_in_memory
                        or "(deleted)" in str(descriptor.readlink())
                        or descriptor.resolve().name == "journal"
                    ):
                        total["memory_mb" if is_in_memory else "disk_mb"] += descriptor.stat().st_blocks * 512 / 1e6
                    total["descriptors"] += 1
    return total


def judge(samples):
    """Prints the median of each quarter, and says whether the last is no higher than the second."""
    is_flat, size = True, len(samples) // 4
    print("| Process | Figure | First quarter | Second | Third | Last |\n|---|---|---|---|---|---|")
    for name in samples[0]:
        for figure, slack in SLACK.items():
            values = [sample[name][figure] for sample in samples]
            quarters = [statistics.median(values[at * size : (at + 1) * size]) for at in range(4)]
            has_grown = quarters[3] > GROWTH_MAX * quarters[1] + slack
            is_flat &= not has_grown
            print(f"| {name} | {figure} |", *(f"{value:.0f} |" for value in quarters), "GROWS" if has_grown else "")
    return is_flat
