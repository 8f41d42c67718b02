"""all-MiniLM-L6-v2 on dnnlpy alone: embed sentences, and rank them against a query.

pip install -e '.[examples]'
python examples/10_sentence_encoder.py --dtype int8 --query "a pet" "The cat sleeps." "Rates rose."
"""

import argparse
import json
from pathlib import Path

import numpy as np

import dnnlpy as dn

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A dog chases a ball.", "The bank raised its rates.", "Pasta needs salted water."]


class Encoder:
    """A BERT encoder with mean pooling. `tensors` has the names that transformers gives them."""

    def __init__(self, tensors, config, dtype="f32"):
        self.heads, self.eps = config["num_attention_heads"], config["layer_norm_eps"]
        in_bfloat16 = dtype == "bf16" and "bfloat16" in dn.info().fast_dtypes
        self.activations = dn.bfloat16 if in_bfloat16 else np.float32

        def linear(*names):
            weights, bias = (
                np.concatenate([tensors[f"{name}.{part}"] for name in names])
                for part in ("weight", "bias")
            )
            weights, bias = dn.pack(weights.T, dtype), bias.astype(self.activations)
            return lambda x: x @ weights + bias

        def norm(name):
            scale, shift = (tensors[f"{name}.LayerNorm.{p}"] for p in ("weight", "bias"))
            return lambda x: dn.layer_norm(x, scale, shift, self.eps)

        def layer(name):
            return (
                linear(*(f"{name}.attention.self.{part}" for part in ("query", "key", "value"))),
                linear(f"{name}.attention.output.dense"),
                norm(f"{name}.attention.output"),
                *(linear(f"{name}.{part}.dense") for part in ("intermediate", "output")),
                norm(f"{name}.output"),
            )

        self.words, positions, kinds = (
            tensors[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "position", "token_type")
        )
        self.positions, self.first_norm = positions + kinds[0], norm("embeddings")
        self.layers = [layer(f"encoder.layer.{i}") for i in range(config["num_hidden_layers"])]

    @dn.freeze  # the body runs once for each length
    def transform(self, x, padding):
        by_head = (*x.shape[:2], 3, self.heads, -1)
        x = self.first_norm(x)
        for project, mix, norm, expand, contract, last_norm in self.layers:
            query, key, value = project(x).reshape(by_head).transpose(2, 0, 3, 1, 4)
            attended = dn.attention(query, key, value, mask=padding)
            x = norm(mix(attended.transpose(0, 2, 1, 3).reshape(x.shape)) + x)
            x = last_norm(contract(dn.gelu(expand(x))) + x)
        return x

    def __call__(self, ids, mask):
        """Unit-length embeddings of (batch, length) token ids. `mask` is 0 on padding."""
        kept = mask.astype(np.float32)[:, None]
        x = self.words.take(ids, 0) + self.positions[: ids.shape[1]]
        padding = None if mask.all() else (kept[:, None] - 1) * 1e30
        x = self.transform(x.astype(self.activations, copy=False), padding)
        pooled = (kept @ x.astype(np.float32, copy=False))[:, 0]
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def load(dtype="f32"):
    """The model, and a function from sentences to its token ids and mask."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    encoder = Encoder(load_file(hf_hub_download(MODEL, "model.safetensors")), config, dtype)
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(config["max_position_embeddings"])

    def tokenize(sentences):
        encoded = tokenizer.encode_batch(sentences)
        return np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])

    return encoder, tokenize


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Rank sentences against a query.")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--query", default="How do I cook spaghetti?")
    parser.add_argument("--dtype", choices=["f32", "bf16", "int8"], default="f32")
    options = parser.parse_args()
    encoder, tokenize = load(options.dtype)
    query, *embeddings = encoder(*tokenize([options.query, *options.sentences]))
    for score, sentence in sorted(zip(embeddings @ query, options.sentences), reverse=True):
        print(f"{score:6.3f}  {sentence}")
