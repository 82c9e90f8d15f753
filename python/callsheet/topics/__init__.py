"""Topic models of corpora of any length, with scikit-learn's habits.

For example::

    from callsheet.topics import LDA

    model = LDA(2).fit("posts.txt")
    print(model.top_words())

A corpus is a path, a matrix of counts with a row per document, or any iterable of texts or of `(id, count)` lists.
"""

from callsheet.topics._corpus import Corpus
from callsheet.topics._lda import LDA

__all__ = ["LDA", "Corpus"]
