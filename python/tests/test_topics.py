"""Topic models from every kind of corpus."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

from callsheet import learn
from callsheet.topics import LDA, Corpus

pytestmark = pytest.mark.usefixtures("client")

THEMES = [["apple", "pear", "plum", "fig"], ["oak", "elm", "ash", "yew"], ["кот", "пёс", "лис", "ёж"]]
WORDS = [word for theme in THEMES for word in theme]
COUNTS = np.random.default_rng(0).poisson(3 * (np.arange(600)[:, None] % 3 == np.arange(12) // 4))
TEXTS = ["The " + " ".join(np.repeat(WORDS, row)) for row in COUNTS]


def themes(model):
    return sorted(sorted(word for word, _ in best) for best in model.top_words(4))


@pytest.mark.parametrize("method", ["streaming", "langevin"])
def test_the_themes_of_texts_are_found(method):
    model = LDA(3, method=method, alpha=0.1).fit(iter([*TEXTS, None]), test=TEXTS[:50])
    assert themes(model) == sorted(map(sorted, THEMES))
    assert model.tally_ == {"documents": 601, "tokens": COUNTS.sum(), "empty_documents": 1, "unknown_words": 600}
    assert model.topic_tokens_.sum() == pytest.approx(COUNTS.sum())
    assert model.perplexity_ == model.curve_[-1]["perplexity"] == model.perplexity(TEXTS[:50]) < 4.5
    fruit, nothing = model.transform(["Apple, PEAR and fig!", "zebra"])
    assert fruit.max() > 0.9 and model.top_words(1)[fruit.argmax()][0][0] in THEMES[0]
    assert nothing == pytest.approx(1 / 3)


def test_every_kind_of_corpus_gives_the_same_model(tmp_path):
    bags = [[(word, count) for word, count in enumerate(row) if count] for row in COUNTS]
    (tmp_path / "texts").write_text("\n".join(TEXTS), encoding="utf-8")
    expected = LDA(3, synchronous=True).fit(COUNTS).components_
    assert expected.shape == (3, 12) and expected.sum(axis=1) == pytest.approx(1)
    for source in (
        scipy.sparse.csc_matrix(COUNTS),
        da.from_array(COUNTS.astype(float), chunks=(250, 5)),
        pd.DataFrame(COUNTS),
        iter(bags),
        pd.Series(TEXTS),
        [text.split() for text in TEXTS],
        tmp_path / "texts",
    ):
        np.testing.assert_array_equal(
            LDA(3, synchronous=True).fit(Corpus(source, vocabulary=WORDS)).components_, expected
        )


@pytest.mark.parametrize("is_named", [False, True])
def test_tokens_stay_as_they_are(is_named):
    tokens = ["covid-19", "c++", "C++", "new york", "the", "x", "2020", "机器学习"]
    documents = [tokens[:4], None, tuple(tokens[4:]), []] * 20
    model = LDA(2, alpha=0.1).fit(Corpus(documents, vocabulary=tokens if is_named else None))
    assert sorted(model.vocabulary_) == sorted(tokens)
    assert (model.tally_["tokens"], model.tally_["unknown_words"]) == (160, 0)
    counts = np.array([[word == token for word in model.vocabulary_] for token in [*tokens, "covid", "X"]])
    np.testing.assert_array_equal(
        model.transform([token] for token in [*tokens, "covid", "X"]), model.transform(counts)
    )
    assert set(tokens) - set(LDA(2).fit(Corpus(documents, stop_words=["C++"])).vocabulary_) == {"C++"}


def test_the_score_is_the_documented_one():
    model = LDA(2, alpha=0.2).fit(COUNTS)
    topics, random, chances = model.components_, np.random.default_rng(0), []
    for tokens in (np.repeat(np.arange(12), row) for row in COUNTS[:40]):
        is_hidden, mixture = random.random(len(tokens)) < 0.2, np.full(2, 0.5)
        seen = topics[:, tokens[~is_hidden]]
        for _ in range(100):
            mixture = (0.2 + mixture * (seen / (mixture @ seen)).sum(axis=1)) / (0.4 + seen.shape[1])
        chances.extend(mixture @ topics[:, tokens[is_hidden]])
    assert model.score(COUNTS[:40]) == pytest.approx(np.log(chances).mean(), rel=1e-4)


def test_a_model_is_saved_pickled_cloned_and_matched(tmp_path):
    model = LDA(3).fit(TEXTS)
    model.save(tmp_path / "model")
    model.predict_to(TEXTS[:5], tmp_path / "mixtures.npy")
    for copy in (learn.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.vocabulary_ == model.vocabulary_
        np.testing.assert_array_equal(copy.transform(TEXTS[:5]), np.load(tmp_path / "mixtures.npy"))
    other = clone(model).set_params(random_state=5).fit(TEXTS)
    np.testing.assert_allclose(other.components_, model.components_[other.match_topics(model)], atol=0.01)
    assert make_pipeline(CountVectorizer(), LDA(3)).fit_transform(TEXTS).shape == (600, 3)


def test_partial_fit_adds_documents_to_a_saved_model(tmp_path):
    LDA(3, alpha=0.1).partial_fit(TEXTS[:200]).save(tmp_path / "model")
    model = learn.load(tmp_path / "model")
    before = model.transform(TEXTS[:30]).argmax(axis=1)
    model.partial_fit(iter(TEXTS[200:599])).partial_fit([TEXTS[599] + " zebra"])
    assert model.topic_tokens_.sum() == pytest.approx(COUNTS.sum())
    assert (model.tally_["documents"], model.tally_["unknown_words"], model.alpha_) == (1, 2, 0.1)
    np.testing.assert_array_equal(model.transform(TEXTS[:30]).argmax(axis=1), before)

    model.partial_fit(Corpus(["apple pear fig kiwi"] * 20, vocabulary=[*model.vocabulary_, "kiwi"]))
    assert model.transform(["kiwi"]).argmax() == before[0]
    topics = model.components_
    for corpus, message in [(COUNTS, "X has 12 columns"), (Corpus(TEXTS, vocabulary=["oak"]), "does not start with")]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(corpus)
    np.testing.assert_array_equal(model.components_, topics)
    assert model.fit(COUNTS[:50]).topic_tokens_.sum() == pytest.approx(COUNTS[:50].sum())
    with pytest.raises(ValueError, match="partial_fit is for the streaming method"):
        LDA(3, method="langevin").partial_fit(TEXTS)


@pytest.mark.parametrize("method", ["streaming", "langevin"])
def test_a_checkpoint_opens_as_a_model_and_resumes(method, tmp_path):
    model = LDA(3, method=method, checkpoint=tmp_path / "kept").fit(TEXTS)
    opened = learn.load(tmp_path / "kept")
    assert opened.top_words() == model.top_words()
    assert clone(model).set_params(resume=True, random_state=7).fit(TEXTS).top_words() == model.top_words()
    assert opened.partial_fit(TEXTS).topic_tokens_.sum() == pytest.approx(2 * COUNTS.sum())


def test_bad_input_says_what_is_wrong():
    def failing():
        yield from TEXTS
        raise KeyError("the source broke")

    for model, corpus, kind, message in [
        (LDA(3), -COUNTS, ValueError, "is not a whole number from 0"),
        (LDA(3), COUNTS / 7, ValueError, "need raw counts"),
        (LDA(3), [[1, 2, 3]], TypeError, "counts by word need a matrix"),
        (LDA(3), Corpus([[(0, 1)], [(12, 1)]], vocabulary=WORDS), ValueError, "index 1: the id 12 is past"),
        (LDA(3), [["oak", 5]], TypeError, "a token must be a str, not 5"),
        (LDA(3), [{"oak": 5, "elm": 1}] * 2, TypeError, "a dict is no document"),
        (LDA(3), [["oak"], {"oak": 5}], TypeError, "a dict is no document"),
        (LDA(3), Corpus(TEXTS, min_documents=0.1), ValueError, "min_documents must be a whole number"),
        (LDA(3, alpha="auto"), COUNTS, ValueError, "alpha must be a number"),
        (LDA(3, compare_merges=True), COUNTS, ValueError, "`compare_merges` is for the langevin method"),
        (LDA(3), "no/such.txt", FileNotFoundError, "cannot read no/such.txt"),
        (LDA(3), [], ValueError, "no word to learn from"),
        (LDA(3), failing(), KeyError, "the source broke"),
        (LDA(-1), COUNTS, ValueError, "topics must be a whole number"),
        (LDA(3, method="gibbs"), COUNTS, ValueError, "choose from streaming, langevin"),
        (LDA(3, sweeps=2), COUNTS, ValueError, "`sweeps` is for the langevin method"),
    ]:
        with pytest.raises(kind, match=message):
            model.fit(corpus)
    with pytest.raises(learn.NotFittedError):
        LDA().transform(COUNTS)
