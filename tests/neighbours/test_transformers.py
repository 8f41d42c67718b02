"""The sentence encoder example against transformers, on the real model."""

import runpy
from pathlib import Path

import numpy as np
import pytest

pytestmark = [pytest.mark.neighbours, pytest.mark.network]

EXAMPLE = Path(__file__).parents[2] / "examples" / "10_sentence_encoder.py"
SENTENCES = [
    "Hi",
    "A dog chases a ball.",
    "How do I cook spaghetti?",
    "The central bank raised interest rates by 0.25% on Tuesday, surprising most economists.",
    "Café owners in Zürich say that the naïve plan won't work!",
    "Matrix multiplication dominates the cost of a transformer, so libraries block their operands "
    "for the cache, keep the accumulators in registers, and apply the bias and the activation "
    "before the result is written back to memory.",
    "It rained all week, and the river rose until the old bridge had to be closed. " * 8,
]


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(EXAMPLE)


@pytest.fixture(scope="module")
def expected(example):
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(example["MODEL"])(
        SENTENCES, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        hidden = AutoModel.from_pretrained(example["MODEL"])(**tokens).last_hidden_state
    return torch.nn.functional.normalize((hidden * tokens.attention_mask[..., None]).sum(1)).numpy()


@pytest.mark.parametrize("dtype", ["f32", "bf16", "int8"])
def test_embeddings_match_in_a_batch_and_alone(example, expected, dtype):
    encoder, tokenize = example["load"](dtype)
    alone = [encoder(*tokenize([sentence]))[0] for sentence in SENTENCES]
    actual = np.array([encoder(*tokenize(SENTENCES)), alone])
    error, cosine = np.abs(actual - expected).max(), (actual * expected).sum(-1).min()
    print(f"{dtype}: largest error {error:.1e}, least cosine {cosine:.6f}")
    assert error <= 1e-4 if dtype == "f32" else cosine >= {"bf16": 0.999, "int8": 0.99}[dtype]
