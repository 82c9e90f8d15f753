"""Scores a stream of batches with a pool of actors, each of which loads the model once."""

from collections.abc import Iterator

import torch

from callsheet import ActorPool, Client


class Scorer:
    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model.eval()

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            return self.model(images).argmax(1)


def batches() -> Iterator[torch.Tensor]:
    random = torch.Generator().manual_seed(0)
    for _ in range(200):
        yield torch.randn(64, 1, 28, 28, generator=random)


if __name__ == "__main__":
    model = torch.nn.Sequential(
        torch.nn.Conv2d(1, 8, 5, 2), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(1152, 10)
    )
    with Client(n_workers=2, threads_per_worker=1) as client:
        with ActorPool(Scorer, [client.scatter(model)], size=(1, 2)) as pool:
            labels = torch.cat(list(pool.map(batches())))
        alone = torch.cat(list(map(Scorer(model), batches())))
        print(f"{len(labels)} images, of which {(labels == alone).sum()} are labelled as in one process")
