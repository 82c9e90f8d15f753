"""Searches for good settings of gradient descent: first on a grid, then around each new best as results arrive.

Run it with `python examples/sweep.py`.
"""

import itertools
import math
import random

from callsheet import Client, as_completed

TRIALS = 40


def train(points: list[tuple[float, float]], rate: float, momentum: float) -> tuple[float, float, float]:
    """Fits a line through the origin, and returns its loss with the settings."""
    slope = velocity = 0.0
    for _ in range(30):
        gradient = sum(2 * x * (slope * x - y) for x, y in points) / len(points)
        velocity = momentum * velocity - rate * gradient
        slope += velocity
    return sum((slope * x - y) ** 2 for x, y in points) / len(points), rate, momentum


def main() -> None:
    chance = random.Random(0)
    points = [(x, 3 * x) for x in (chance.uniform(-1, 1) for _ in range(2000))]
    with Client() as client:
        print("Dashboard:", client.dashboard_link)
        [data] = client.scatter([points])  # sent once, and not with every trial
        grid = list(itertools.product([0.001, 0.01, 0.1, 1.0], [0.0, 0.5, 0.9]))
        trials = as_completed([client.submit(train, data, *settings) for settings in grid], with_results=True)
        started, best = len(grid), (math.inf, 0.0, 0.0)
        for _, outcome in trials:
            best = min(best, outcome)
            if started < TRIALS:
                trials.add(client.submit(train, data, best[1] * chance.uniform(0.5, 2), best[2]))
                started += 1
    loss, rate, momentum = best
    print(f"Best of {TRIALS}: rate={rate:.3g} momentum={momentum} loss={loss:.6f}")


if __name__ == "__main__":
    main()
