"""SmolLM2-135M-Instruct on dnnlpy alone: answer a prompt, a token at a time.

pip install -e '.[examples]'
python examples/14_text_generator.py --dtype int8 "Why is the sky blue?"
"""

import argparse
import json
from pathlib import Path

import numpy as np

import dnnlpy as dn

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
STRETCH = 128  # tokens
# The arguments of dn.pack. "int8x16" has int8 weights, and keeps 16 bits of the activations.
DTYPES = {"f32": ["f32"], "bf16": ["bf16"], "int8": ["int8"], "int8x16": ["int8", "int16"]}


class Llama:
    """A Llama decoder with tied embeddings. `tensor` gives a weight by transformers' name."""

    def __init__(self, tensor, config, dtype="f32"):
        self.config, self.eps = config, config["rms_norm_eps"]
        self.heads, self.groups = config["num_attention_heads"], config["num_key_value_heads"]
        self.width = config["hidden_size"] // self.heads

        def norm(name):
            return tensor(f"model.{name}.weight").astype(np.float32)

        def linear(*names):
            weights = np.concatenate([tensor(f"model.{name}.weight") for name in names])
            return dn.pack(weights.T, *DTYPES[dtype])

        self.embedding, self.last_norm = linear("embed_tokens"), norm("norm")
        self.layers = [
            (
                norm(f"layers.{i}.input_layernorm"),
                linear(*(f"layers.{i}.self_attn.{part}_proj" for part in "qkv")),
                linear(f"layers.{i}.self_attn.o_proj"),
                norm(f"layers.{i}.post_attention_layernorm"),
                linear(f"layers.{i}.mlp.gate_proj", f"layers.{i}.mlp.up_proj"),
                linear(f"layers.{i}.mlp.down_proj"),
            )
            for i in range(config["num_hidden_layers"])
        ]
        rates = config["rope_theta"] ** -(np.arange(0, self.width, 2) / self.width)
        angles = np.arange(config["max_position_embeddings"])[:, None, None] * rates
        self.cos = np.concatenate([np.cos(angles), np.cos(angles)], -1, dtype=np.float32)
        self.sin = np.concatenate([-np.sin(angles), np.sin(angles)], -1, dtype=np.float32)

    def new_cache(self, length):
        """Room for the keys and values of `length` tokens, in each layer."""
        shape = (len(self.layers), 2, self.groups, length + -length % STRETCH, self.width)
        return np.zeros(shape, np.float32)

    @dn.freeze
    def forward(self, ids, positions, cache, wanted=1):
        """The logits of the last `wanted` tokens. It adds all the tokens to the cache."""
        x = self.embedding[:, ids].T
        cos, sin = dn.take(self.cos, positions), dn.take(self.sin, positions)
        mask = np.where(positions[:, None] >= np.arange(cache.shape[3]), 0, np.float32(-np.inf))
        for (norm, project, mix, mlp_norm, expand, contract), past in zip(self.layers, cache):
            qkv = (dn.rms_norm(x, norm, self.eps) @ project).reshape(len(x), -1, self.width)
            qk, v = np.split(qkv, [self.heads + self.groups], 1)
            qk = qk * cos + np.concatenate(np.split(qk, 2, -1)[::-1], -1) * sin
            q, k = np.split(qk, [self.heads], 1)
            past[0][:, positions], past[1][:, positions] = k.swapaxes(0, 1), v.swapaxes(0, 1)
            attended = dn.attention(q.swapaxes(0, 1), past[0], past[1], mask)
            x = x + attended.swapaxes(0, 1).reshape(x.shape) @ mix
            gate, up = np.split(dn.rms_norm(x, mlp_norm, self.eps) @ expand, 2, -1)
            x = x + (dn.silu(gate) * up) @ contract
        return dn.rms_norm(x[-wanted:], self.last_norm, self.eps) @ self.embedding

    def extend(self, ids, start, cache):
        """The logits after these tokens, of which the first has position `start`."""
        end = start + len(ids)
        # Each shape is recorded once, so the cache in use grows by a stretch at a time.
        return self.forward(
            np.array(ids), np.arange(start, end), cache[:, :, :, : end + -end % STRETCH]
        )

    def generate(self, ids, count):
        """Yield the `count` likeliest tokens after these, one by one."""
        cache, start = self.new_cache(len(ids) + count), 0
        for _ in range(count):
            ids, start = [int(self.extend(ids, start, cache).argmax())], start + len(ids)
            yield ids[0]


def load(dtype="f32"):
    """The model and its tokenizer."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open
    from tokenizers import Tokenizer

    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "np") as file:
        model = Llama(file.get_tensor, config, dtype)
    return model, Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))


def main():
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(description="Answer a prompt with a small language model.")
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--dtype", choices=DTYPES, default="f32")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    options = parser.parse_args()
    model, tokenizer = load(options.dtype)
    ids, stream = tokenizer.encode(CHAT.format(options.prompt)).ids, DecodeStream()
    room = model.config["max_position_embeddings"] - len(ids)
    if room <= 0:
        parser.error(f"the prompt has {len(ids)} tokens, which leaves no room for an answer")
    for token in model.generate(ids, min(options.tokens, room)):
        if token == model.config["eos_token_id"]:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
