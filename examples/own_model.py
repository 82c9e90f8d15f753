"""Trains a NumPy model of your own against parameter tables, with its loss live on the dashboard.

The model says whether a text is friendly: it averages the embeddings of the words, which are in a key-value table, and
applies a dense layer, which is in an array table. Run it with `python examples/own_model.py`.
"""

import numpy as np

import callsheet
from callsheet.tables import ArrayTable, Embedding, KeyValueTable, Normal

TRAINERS, STEPS, BATCH, WIDTH = 2, 250, 64, 8

#: Keys may be any 64 bits, such as the hashes of words. The first half of these are the friendly ones.
WORDS = np.random.default_rng(0).integers(2**64, size=2000, dtype=np.uint64)


def texts(seed: list[int], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of nine words, and whether most of them are friendly."""
    chosen = np.random.default_rng(seed).integers(len(WORDS), size=(count, 9))
    return WORDS[chosen], (chosen < len(WORDS) // 2).mean(axis=1) > 0.5


def predict(vectors: np.ndarray, layer: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(vectors.mean(axis=1) @ layer[:-1] / 2 + layer[-1] / 2)


def train(index: int, words: KeyValueTable, dense: ArrayTable) -> None:
    curve = callsheet.board().curve("Loss", x_label="step", y_label="log loss").line(f"trainer {index}")
    with dense.trainer(index) as dense, Embedding(words) as embedding:
        coming = texts([index, 0], BATCH)
        for step in range(STEPS):
            (keys, labels), coming = coming, texts([index, step + 1], BATCH)
            vectors, layer = embedding.get(keys, next_keys=coming[0]), dense.get()

            chances = predict(vectors, layer)
            errors = (chances - labels) / BATCH
            of_vectors = errors[:, None, None] * layer[:-1] / keys.shape[1]
            of_layer = np.append(errors @ vectors.mean(axis=1), errors.sum())

            embedding.add(keys, np.broadcast_to(of_vectors, vectors.shape))
            dense.add_async(of_layer, weight=len(labels))
            curve.point(step, -np.log(np.where(labels, chances, 1 - chances) + 1e-9).mean())


def main() -> None:
    with callsheet.Client() as client:
        print("Dashboard:", client.dashboard_link)
        # Durable tables outlive a worker, and a trainer that is run again has its pushes counted once.
        common = {"learning_rate": 0.02, "initial": Normal(0, 0.1), "durable": True}
        words = KeyValueTable(WIDTH, name="words", **common)
        dense = ArrayTable(WIDTH + 1, name="layer", trainers=TRAINERS, consistency="averaged", **common)
        client.gather(client.map(train, range(TRAINERS), words=words, dense=dense))

        keys, labels = texts([TRAINERS], 2000)
        accuracy = np.mean((predict(words.get(keys), dense.get()) > 0.5) == labels)
        print(f"Accuracy on new texts: {accuracy:.3f}, with {len(words.rows()[0])} words")


if __name__ == "__main__":
    main()
