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
        self.tensors, self.heads = tensors, config["num_attention_heads"]
        self.eps = config["layer_norm_eps"]
        self.layers = [f"encoder.layer.{i}." for i in range(config["num_hidden_layers"])]
        self.packs = {
            name.removesuffix(".weight"): dn.pack(tensor.T, dtype)
            for name, tensor in tensors.items()
            if name.startswith("encoder.") and tensor.ndim == 2
        }

    def dense(self, x, name):
        return x @ self.packs[name] + self.tensors[name + ".bias"]

    def norm(self, x, name):
        scale, shift = (self.tensors[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return dn.layer_norm(x, scale, shift, self.eps)

    def attend(self, x, layer, padding):
        batch, length, width = x.shape
        size = width // self.heads

        def by_head(x):
            return x.reshape(batch, length, self.heads, size).transpose(0, 2, 1, 3)

        queries = by_head(self.dense(x, layer + "attention.self.query") * size**-0.5)
        keys = by_head(self.dense(x, layer + "attention.self.key"))
        values = by_head(self.dense(x, layer + "attention.self.value"))
        mixed = dn.softmax(queries @ keys.mT + padding) @ values
        return mixed.transpose(0, 2, 1, 3).reshape(x.shape)

    @dn.fuse
    def transform(self, x, padding):
        x = self.norm(x, "embeddings")
        for layer in self.layers:
            attended = self.dense(self.attend(x, layer, padding), layer + "attention.output.dense")
            x = self.norm(attended + x, layer + "attention.output")
            hidden = dn.gelu(self.dense(x, layer + "intermediate.dense"))
            x = self.norm(self.dense(hidden, layer + "output.dense") + x, layer + "output")
        return x

    def __call__(self, ids, mask):
        """Unit-length embeddings of (batch, length) token ids. `mask` is 0 on padding."""
        words, positions, kinds = (
            self.tensors[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "position", "token_type")
        )
        x = words[ids]
        x += positions[: ids.shape[1]] + kinds[0]
        mask = mask.astype(np.float32)[:, None, :]
        pooled = dn.matmul(mask, self.transform(x, (mask[:, None] - 1) * 1e30))[:, 0]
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
