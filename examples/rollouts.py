"""A loop of reinforcement learning: actors play episodes, and a task learns from them.

The task is to move a point to the origin. Each round's policy goes from the learner's worker straight to the actors.
"""

import torch

from callsheet import Client

STEPS = 10
NOISE = 0.3

Episodes = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class Player:
    def __init__(self, seed: int) -> None:
        torch.manual_seed(seed)

    def play(self, policy: torch.nn.Module, count: int) -> Episodes:
        """The places, the moves and their rewards."""
        place, trace = torch.randn(count, 2), []
        with torch.no_grad():
            for _ in range(STEPS):
                move = policy(place) + NOISE * torch.randn(count, 2)
                trace.append((place, move, -(place + move).norm(dim=1)))
                place = place + move
        places, moves, rewards = map(torch.cat, zip(*trace, strict=True))
        return places, moves, rewards


def learn(policy: torch.nn.Module, played: list[Episodes]) -> torch.nn.Module:
    places, moves, rewards = map(torch.cat, zip(*played, strict=True))
    advantages = (rewards - rewards.mean()) / rewards.std()
    likelihoods = torch.distributions.Normal(policy(places), NOISE).log_prob(moves).sum(1)
    policy.zero_grad()
    (-advantages * likelihoods).mean().backward()
    torch.nn.utils.clip_grad_norm_(policy.parameters(), 1)
    torch.optim.SGD(policy.parameters(), 0.1).step()
    return policy


if __name__ == "__main__":
    start = torch.nn.Linear(2, 2, bias=False)
    torch.nn.init.zeros_(start.weight)
    with Client(n_workers=2, threads_per_worker=1) as client:
        players = client.gather(client.map(Player, range(4), actor=True))
        policy, rounds = client.scatter(start), []
        # Nothing here waits, so all the rounds are submitted at once.
        for _ in range(60):
            played = [player.play(policy, 200) for player in players]
            policy = client.submit(learn, policy, played)
            rounds.append(played[0])
        first, last = (-episodes.result()[2].mean() for episodes in (rounds[0], rounds[-1]))
        print(f"mean distance: {first:.2f} at first, {last:.2f} at last")
