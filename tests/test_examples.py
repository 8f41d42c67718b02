"""Every example runs, and the sentence encoder computes BERT."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
MARKS = {
    "10": pytest.mark.network,
    "11": pytest.mark.neighbours,
    **dict.fromkeys(("12", "14"), pytest.mark.network),
}
CONFIG = {
    "hidden_size": 48,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "layer_norm_eps": 1e-12,
}
WORDS = 100


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=MARKS.get(path.name[:2], ()))
        for path in sorted(EXAMPLES.glob("*.py"))
    ],
)
def test_example_runs_and_prints(path, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out.strip()


@pytest.fixture(scope="module")
def tensors():
    rng, width, found = np.random.default_rng(0), CONFIG["hidden_size"], {}
    for name, rows in {"word": WORDS, "position": 64, "token_type": 2}.items():
        found[f"embeddings.{name}_embeddings.weight"] = rng.normal(size=(rows, width))
    linears = {f"attention.self.{name}": (width, width) for name in ("query", "key", "value")}
    linears["attention.output.dense"] = (width, width)
    linears |= {"intermediate.dense": (80, width), "output.dense": (width, 80)}
    norms = ["embeddings"]
    for layer in (f"encoder.layer.{i}" for i in range(CONFIG["num_hidden_layers"])):
        norms += [f"{layer}.attention.output", f"{layer}.output"]
        for name, shape in linears.items():
            found[f"{layer}.{name}.weight"] = rng.normal(0, shape[1] ** -0.5, shape)
            found[f"{layer}.{name}.bias"] = rng.normal(0, 0.2, shape[0])
    for name in norms:
        found[f"{name}.LayerNorm.weight"] = rng.normal(1, 0.2, width)
        found[f"{name}.LayerNorm.bias"] = rng.normal(0, 0.2, width)
    return {name: value.astype(np.float32) for name, value in found.items()}


def bert(tensors, ids):
    """The embedding of one sentence, in float64. It has no padding, and so needs no mask."""
    t = {name: value.astype(np.float64) for name, value in tensors.items()}

    def linear(name, x):
        return x @ t[f"{name}.weight"].T + t[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + CONFIG["layer_norm_eps"])
        return x * t[f"{name}.LayerNorm.weight"] + t[f"{name}.LayerNorm.bias"]

    def attend(query, key, value):
        weights = np.exp(query @ key.T / math.sqrt(key.shape[1]))
        return weights / weights.sum(1)[:, None] @ value

    rows = {"word": ids, "position": np.arange(len(ids)), "token_type": 0}
    x = norm("embeddings", sum(t[f"embeddings.{n}_embeddings.weight"][i] for n, i in rows.items()))
    for layer in (f"encoder.layer.{i}" for i in range(CONFIG["num_hidden_layers"])):
        parts = [linear(f"{layer}.attention.self.{n}", x) for n in ("query", "key", "value")]
        heads = [np.hsplit(part, CONFIG["num_attention_heads"]) for part in parts]
        mixed = linear(f"{layer}.attention.output.dense", np.hstack([*map(attend, *heads)]))
        x = norm(f"{layer}.attention.output", mixed + x)
        wide = linear(f"{layer}.intermediate.dense", x)
        wide *= (1 + np.vectorize(math.erf)(wide / math.sqrt(2))) / 2
        x = norm(f"{layer}.output", linear(f"{layer}.output.dense", wide) + x)
    return x.mean(0) / np.linalg.norm(x.mean(0))


@pytest.mark.parametrize("lengths", [[1], [16], [13, 2, 7], [33, 33], [5, 40, 1, 17, 24]], ids=str)
@pytest.mark.parametrize("dtype", ["f32", "bf16", "int8"])
def test_encoder_computes_bert(tensors, dtype, lengths):
    encoder = runpy.run_path(EXAMPLES / "10_sentence_encoder.py")["Encoder"](tensors, CONFIG, dtype)
    ids = np.random.default_rng(1).integers(WORDS, size=(len(lengths), max(lengths)))
    actual = encoder(ids, (np.arange(max(lengths)) < np.c_[lengths]).astype(int))
    expected = np.array([bert(tensors, row[:length]) for row, length in zip(ids, lengths)])
    assert actual.dtype == np.float32
    np.testing.assert_allclose(np.linalg.norm(actual, axis=1), 1, rtol=1e-5)
    if dtype == "f32":
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)
    else:
        assert (actual * expected).sum(1).min() >= {"bf16": 0.999, "int8": 0.99}[dtype]
