"""The estimator."""

from __future__ import annotations

import contextlib
import json
import logging
import types
from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np

from callsheet._native import Fitted, Topics
from callsheet.learn import _inputs
from callsheet.learn._base import Estimator, Saved
from callsheet.learn._inputs import Array, Path
from callsheet.learn._parameters import count_of, real_of, refuse_options, seed_of
from callsheet.topics._corpus import Corpus, Feed

_log = logging.getLogger("callsheet.topics")


class LDA(Estimator):
    """Latent Dirichlet allocation. The parameters are the flags of `callsheet fit lda`.

    As in scikit-learn, the seed is `random_state`, and the documents in a task are `batch_size`.
    """

    alpha_: float
    eta_: float
    #: The words, if they are known by more than their ids.
    vocabulary_: list[str] | None
    #: How many of the training tokens each topic has.
    topic_tokens_: Array
    #: The rest describe a run, so a loaded model lacks them. First, the `documents`, `tokens`, `empty_documents` and
    #: `unknown_words` that were read.
    tally_: dict[str, int]
    #: The `seconds`, `documents`, `perplexity` and, if they are compared, `merges` at each scoring.
    curve_: list[dict[str, Any]]
    seconds_: float
    #: Of the test documents.
    perplexity_: float | None

    def __init__(
        self,
        topics: int = 10,
        *,
        method: Literal["streaming", "langevin"] = "streaming",
        alpha: float | None = None,
        eta: float | None = None,
        random_state: Any = 0,
        passes: int | None = None,
        batch_size: int | None = None,
        synchronous: bool = False,
        weights: Literal["mean", "geometric"] = "mean",
        checkpoint: Path | None = None,
        checkpoint_every: int | None = None,
        resume: bool = False,
        sweeps: int | None = None,
        matching: Literal["none", "greedy", "optimal"] = "none",
        compare_merges: bool = False,
        scratch: Path | None = None,
    ) -> None:
        self.topics, self.method, self.alpha, self.eta = topics, method, alpha, eta
        self.random_state, self.passes, self.batch_size = random_state, passes, batch_size
        self.synchronous, self.weights = synchronous, weights
        self.checkpoint, self.checkpoint_every, self.resume = checkpoint, checkpoint_every, resume
        self.sweeps, self.matching, self.compare_merges, self.scratch = sweeps, matching, compare_merges, scratch

    @classmethod
    def _parameters_of(cls, attributes: dict[str, Any]) -> dict[str, Any]:
        return {"topics": attributes["topics"], "alpha": attributes["alpha_"], "eta": attributes["eta_"]}

    def _adopt(self, fitted: Fitted) -> Self:
        # A corpus has no columns for the estimators' base to name.
        return Saved._adopt(self, fitted)

    def fit(self, X: Any, y: Any = None, *, test: Any = None, **options: None) -> Self:
        """Learns the topics. The corpus is read once, so it may be a generator. `test` is scored as they form."""
        refuse_options(options)
        return self._learn(X, test, None)

    def partial_fit(self, X: Any, y: Any = None, *, test: Any = None, **options: None) -> Self:
        """Adds documents to the topics so far, without the earlier ones. If it fails, the model is as it was.

        The first call fixes the words of a text. Later ones skip other words, unless a `Corpus` has a vocabulary that
        starts with `vocabulary_` and adds them.
        """
        refuse_options(options)
        if self.method == "langevin":
            raise ValueError('partial_fit is for the streaming method; choose it with set_params(method="streaming")')
        return self._learn(X, test, vars(self).get("_fitted"))

    def _learn(self, X: Any, test: Any, update: Fitted | None) -> Self:
        for name in ("topics", "passes", "batch_size", "checkpoint_every", "sweeps"):
            if getattr(self, name) is not None:
                count_of(name, getattr(self, name))
        for name in ("alpha", "eta"):
            if getattr(self, name) is not None:
                real_of(name, getattr(self, name))
        settings = types.SimpleNamespace(**self.get_params(), seed=seed_of(self.random_state), update=update)
        with _inputs.opening(), Feed(X) as corpus, contextlib.nullcontext() if test is None else Feed(test) as held_out:
            # A matrix of another width is most likely from another vectoriser, whose columns are other words.
            if update is not None and corpus.vocabulary is None and corpus.words not in (None, self.n_features_in_):
                raise ValueError(
                    f"X has {corpus.words} columns, and the model has {self.n_features_in_} words; give it the same"
                )
            fitted, told = Topics.fit(_inputs.client()._connection, settings, corpus, held_out)
        story = json.loads(told)
        for note in story.pop("notes"):
            _log.info("%s", note)
        vars(self).update({f"{name}_": value for name, value in story.items()})
        return self._adopt(fitted)

    def transform(self, X: Any) -> Array:
        """Each document's share of each topic. One without a known word has equal shares."""
        with _inputs.opening(), Feed(X) as corpus:
            mixtures: Array = Topics.transform(self._native(), corpus)
        return mixtures

    predict = transform

    def predict_to(self, X: Any, path: Path) -> None:
        """Writes the mixtures as CSV or `.npy`, without holding them all."""
        with _inputs.opening(), Feed(X) as corpus:
            Topics.predict_to(self._native(), corpus, path)

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Learns the topics, and returns each document's share of each."""
        if isinstance(X.source if isinstance(X, Corpus) else X, Iterator):
            raise TypeError("fit_transform reads the corpus twice, so it cannot take an iterator; pass a list")
        return self.fit(X).transform(X)

    def perplexity(self, X: Any) -> float:
        """A fifth of each document's tokens is predicted from the rest. Lower is better."""
        with _inputs.opening(), Feed(X) as corpus:
            return Topics.perplexity(self._native(), corpus)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of those tokens. Higher is better."""
        return -float(np.log(self.perplexity(X)))

    @property
    def components_(self) -> Array:
        """The probability of each word in each topic, as topics x words. It is made anew at each use."""
        topics: Array = Topics.topic_words(self._native())
        return topics

    def top_words(self, count: int = 10) -> list[list[tuple[str, float]]]:
        """Each topic's likeliest words with their probabilities. A word without a name is given as its id."""
        return Topics.top_words(self._native(), count_of("count", count))

    def match_topics(self, reference: LDA, *, matching: Literal["greedy", "optimal"] = "optimal") -> list[int]:
        """For each topic, the number of the same topic in another model of the same words."""
        return Topics.match_topics(self._native(), reference._native(), matching)
