"""Two trainers learn who likes what, with the embeddings in a table. The rows are then served with no cluster."""

import tempfile
from pathlib import Path

import torch

from callsheet import Client
from callsheet.tables import KeyValueTable, Normal, Weights
from callsheet.torch import Embedding

TRAINERS, STEPS, BATCH = 2, 200, 1024
USERS, ITEMS, TASTES = 1000, 300, 3
#: Items' keys begin here, so that one table has both.
FIRST_ITEM = 1 << 40


def ratings(seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Pairs of a user's key and an item's, and whether they share a taste."""
    generator = torch.Generator().manual_seed(seed)
    users, items = (torch.randint(count, (BATCH,), generator=generator) for count in (USERS, ITEMS))
    return torch.stack([users, FIRST_ITEM + items], dim=1), users % TASTES == items % TASTES


def scores(rows: torch.Tensor) -> torch.Tensor:
    return (rows[:, 0] * rows[:, 1]).sum(dim=1)


def train(index: int, table: KeyValueTable) -> None:
    with table.trainer(index) as mine:
        embedding = Embedding(mine)
        for step in range(STEPS):
            pairs, likes = ratings(step * TRAINERS + index)
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                scores(embedding(pairs)), likes.float(), reduction="sum"
            )
            loss.backward()
            embedding.step()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "embeddings.table")
        with Client(n_workers=TRAINERS, threads_per_worker=1) as client:
            table = KeyValueTable(
                8, solver="rowwise_adagrad", learning_rate=0.3, initial=Normal(0, 0.1), trainers=TRAINERS
            )
            client.gather(client.map(train, range(TRAINERS), table=table))
            table.export(path)
        pairs, likes = ratings(seed=STEPS * TRAINERS)
        guesses = scores(torch.from_numpy(Weights(path).get(pairs))) > 0
        print(f"Accuracy of the rows served from a file: {(guesses == likes).float().mean():.3f}")
