"""Trains gensim, tomotopy and callsheet on one corpus, scores all three alike, and prints a table of medians.

python topics.py CALLSHEET DOCWORD RUNS

Every tenth document is held out. Each run has its own seed, and the trainers take turns, since machines drift.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

# Each of gensim's two processes would otherwise start a BLAS thread for every core.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import gensim
import numpy as np
import tomotopy
from table import print_row, with_spread

TOPICS, ALPHA, ETA = 50, 0.1, 0.01


class Split:
    def __init__(self, docword):
        documents, self.words, _ = np.loadtxt(docword, int, max_rows=3)
        bags = [[] for _ in range(documents)]
        for document, word, count in np.loadtxt(docword, int, skiprows=3).tolist():
            bags[document - 1].append((word - 1, count))
        self.test = bags[9::10]
        del bags[9::10]
        self.train = bags

    def perplexity(self, topics):
        """Predicts a random fifth of each test document's tokens from the others."""
        chances, random, predicted = (topics / topics.sum(1, keepdims=True)).T, np.random.default_rng(0), []
        for bag in self.test:
            rows = chances[np.repeat(*zip(*bag, strict=True))]
            is_hidden = random.random(len(rows)) < 0.2
            given, mixture = rows[~is_hidden], np.full(TOPICS, 1 / TOPICS)
            for _ in range(100):
                mixture = (ALPHA + mixture * (1 / (given @ mixture) @ given)) / (ALPHA * TOPICS + len(given))
            predicted.extend(rows[is_hidden] @ mixture)
        return np.exp(-np.log(predicted).mean())


def with_gensim(passes, split, seed):
    settings = {"chunksize": 256, "passes": passes, "alpha": ALPHA, "eta": ETA, "eval_every": None}
    names, began = {word: str(word) for word in range(split.words)}, time.perf_counter()
    model = gensim.models.LdaMulticore(split.train, TOPICS, names, workers=2, random_state=seed, **settings)
    return time.perf_counter() - began, model.get_topics().astype(float)


def with_tomotopy(sweeps, split, seed):
    model = tomotopy.LDAModel(k=TOPICS, alpha=ALPHA, eta=ETA, seed=seed)
    model.optim_interval = 0
    for bag in split.train:
        model.add_doc([str(word) for word, count in bag for _ in range(count)])
    began = time.perf_counter()
    model.train(sweeps, workers=2)
    seconds, topics = time.perf_counter() - began, np.full((TOPICS, split.words), ETA)
    for topic, row in enumerate(topics):
        row[list(map(int, model.used_vocabs))] = model.get_topic_word_dist(topic, normalize=False)
    return seconds, topics


def with_callsheet(program, flags, split, seed):
    """The time is that of the whole command, which starts a cluster, reads the file and writes the topics."""
    with tempfile.TemporaryDirectory() as folder:
        lines = (" ".join([str(len(bag)), *(f"{word}:{count}" for word, count in bag)]) for bag in split.train)
        Path(folder, "train").write_text("\n".join(lines))
        Path(folder, "words").write_text("\n".join(map(str, range(split.words))))
        common = f"train --vocabulary words --topics {TOPICS} --alpha {ALPHA} --eta {ETA} --out-topics topics.npy"
        command = [Path(program).resolve(), "fit", "lda", *f"{common} --seed {seed} --json {flags}".split()]
        began = time.perf_counter()
        done = subprocess.run(command, cwd=folder, check=True, capture_output=True)
        seconds = time.perf_counter() - began
        assert json.loads(done.stdout)["documents"] == len(split.train)
        return seconds, np.load(Path(folder, "topics.npy"))


def main(program, docword, runs):
    split, ours = (
        Split(docword),
        ["--batch-size 256", "--batch-size 256 --passes 5", "--batch-size 256 --weights geometric"],
    )
    ours += ["--method langevin --passes 10", "--method langevin"]
    trainers = {f"gensim, passes: {count}": partial(with_gensim, count) for count in (1, 20)}
    trainers |= {f"tomotopy, sweeps: {count}": partial(with_tomotopy, count) for count in (100, 500)}
    trainers |= {f"callsheet `{flags}`": partial(with_callsheet, program, flags) for flags in ours}
    results = {name: [] for name in trainers}
    for seed in range(int(runs)):
        for name, train in trainers.items():
            seconds, topics = train(split, seed)
            results[name].append((split.perplexity(topics), seconds))
    print("| Trainer | Perplexity | Seconds |\n|---|---|---|")
    for name, found in results.items():
        print_row(name, *map(with_spread, zip(*found, strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])
