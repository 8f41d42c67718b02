"""Search a bfloat16 corpus on disk, a chunk at a time, so that memory does not grow with it."""

import tempfile
from pathlib import Path

import numpy as np

import dnnlpy as dn


def search(queries, corpus, k, chunk=8192):
    """The ids and scores of the k best rows of the corpus for each query, best first."""
    ids, scores = np.empty((len(queries), 0), int), np.empty((len(queries), 0), np.float32)
    for start in range(0, len(corpus), chunk):
        new = dn.matmul(queries, corpus[start : start + chunk].T)  # float32, from the mapped pages
        top = np.argpartition(-new, min(k, new.shape[1]) - 1)[:, :k]
        ids = np.hstack([ids, start + top])
        scores = np.hstack([scores, np.take_along_axis(new, top, 1)])
        best = np.argsort(-scores)[:, :k]
        ids, scores = np.take_along_axis(ids, best, 1), np.take_along_axis(scores, best, 1)
    return ids, scores


rng = np.random.default_rng(0)
vectors = rng.standard_normal((20_000, 64), np.float32)
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
wanted = [7, 9_000, 19_999]
queries = vectors[wanted] + 0.03 * rng.standard_normal((3, 64), np.float32)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "corpus.bf16"
    dn.astype(vectors, dn.bfloat16).tofile(path)
    corpus = np.memmap(path, dn.bfloat16, "r", shape=vectors.shape)
    ids, scores = search(queries, corpus, k=4)
    everything = dn.reference.matmul(queries, corpus.T)

for row, found, score in zip(wanted, ids, scores):
    print(f"near row {row}: rows {found} score {score.round(2)}")
assert list(ids[:, 0]) == wanted
assert np.array_equal(ids, np.argsort(-everything)[:, :4])
