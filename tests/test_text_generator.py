"""The text generator computes Llama: a small random one, and with the network the real one."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from processes import output_of

import dnnlpy as dn

PATH = Path(__file__).parents[1] / "examples" / "14_text_generator.py"
EXAMPLE = runpy.run_path(PATH)
CONFIG = {
    **{"hidden_size": 48, "num_attention_heads": 6, "num_key_value_heads": 2},
    **{"num_hidden_layers": 2, "rms_norm_eps": 1e-5, "rope_theta": 100},
    "max_position_embeddings": 256,
}


@pytest.fixture(scope="module")
def tensors():
    shapes = {"embed_tokens": (90, 48), "norm": (48,)}
    for layer in ("layers.0", "layers.1"):
        rows = {"self_attn.q": 48, "self_attn.k": 16, "self_attn.v": 16, "self_attn.o": 48}
        rows |= {"mlp.gate": 70, "mlp.up": 70}
        shapes |= {f"{layer}.{name}_proj": (count, 48) for name, count in rows.items()}
        shapes[f"{layer}.mlp.down_proj"] = (48, 70)
        shapes |= {f"{layer}.{name}_layernorm": (48,) for name in ("input", "post_attention")}
    rng = np.random.default_rng(0)
    return {
        f"model.{name}.weight": rng.normal(len(shape) == 1, 0.15, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def llama(tensors, ids):
    """The logits of every token, in float64 and with no cache. Rotations are complex products."""
    t = {name[6:-7]: value.astype(float) for name, value in tensors.items()}
    turns = np.exp(1j * np.outer(np.arange(len(ids)), 100 ** -(np.arange(4) / 4)))

    def norm(name, x):
        return x / np.sqrt((x * x).mean(1)[:, None] + 1e-5) * t[name]

    def attend(q, k, v):
        q, k = ((x[:, :4] + 1j * x[:, 4:]) * turns for x in (q, k))
        weights = np.tril(np.exp((q @ k.conj().T).real / np.sqrt(8)))
        return weights / weights.sum(1)[:, None] @ v

    x = t["embed_tokens"][ids]
    for layer in ("layers.0", "layers.1"):
        h = norm(f"{layer}.input_layernorm", x)
        q, k, v = ((h @ t[f"{layer}.self_attn.{n}_proj"].T).reshape(len(x), -1, 8) for n in "qkv")
        heads = [attend(q[:, head], k[:, head // 3], v[:, head // 3]) for head in range(6)]
        x = x + np.hstack(heads) @ t[f"{layer}.self_attn.o_proj"].T
        h = norm(f"{layer}.post_attention_layernorm", x)
        gate, up = (h @ t[f"{layer}.mlp.{name}_proj"].T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ t[f"{layer}.mlp.down_proj"].T
    return norm("norm", x) @ t["embed_tokens"].T


@pytest.mark.parametrize(
    "dtype, error", [("f32", 1e-5), ("bf16", 0.03), ("int8", 0.06), ("int8x16", 0.04)]
)
def test_a_prompt_and_then_single_tokens(tensors, dtype, error):
    model, ids = EXAMPLE["Llama"](tensors.get, CONFIG, dtype), np.arange(40) * 7 % 90
    cache = model.new_cache(40)
    logits = [model.forward(ids[:30], np.arange(30), cache, 30)]
    logits += [model.forward(ids[i : i + 1], np.array([i]), cache) for i in range(30, 40)]
    expected = llama(tensors, ids)
    assert np.linalg.norm(np.vstack(logits) - expected) < error * np.linalg.norm(expected)


def test_generating_past_the_end_of_a_part_of_the_cache(tensors):
    model, ids = EXAMPLE["Llama"](tensors.get, CONFIG), [5, 80, 3]
    ids += model.generate(ids.copy(), 130)
    assert ids[3:] == llama(tensors, ids)[2:-1].argmax(1).tolist()
    step = dn.explain(model.forward, np.array([1]), np.array([0]), model.new_cache(64))
    assert step.count("plan:") == 1 and "break" not in step


@pytest.fixture(scope="module")
def real_logits():
    """Of a text of 1,024 tokens: the licence, which every checkout has."""
    found = {}
    for dtype in ("f32", "int8", "int8x16"):
        model, tokenizer = EXAMPLE["load"](dtype)
        text = " ".join((PATH.parents[1] / "LICENSE").read_text().split())
        ids = np.array(tokenizer.encode(text).ids[:1024])
        found[dtype] = model.forward(ids, np.arange(1024), model.new_cache(1024), 1024)
    return ids, found


@pytest.mark.network
def test_float32_matches_transformers(real_logits):
    import torch
    import transformers

    ids, logits = real_logits
    model = transformers.AutoModelForCausalLM.from_pretrained(EXAMPLE["MODEL"], dtype=torch.float32)
    with torch.inference_mode():
        expected = model(torch.from_numpy(ids[None, :256])).logits[0].numpy()
    np.testing.assert_allclose(logits["f32"][:256], expected, rtol=0, atol=1e-3)


@pytest.mark.network
def test_16_bit_activations_keep_the_models_quality(real_logits):
    from scipy.special import log_softmax

    ids, logits = real_logits
    perplexity, agreement = {}, {}
    for dtype, values in logits.items():
        perplexity[dtype] = np.exp(-log_softmax(values, 1)[np.arange(1023), ids[1:]].mean())
        agreement[dtype] = (values.argmax(1) == logits["f32"].argmax(1)).mean()
    print(perplexity, agreement)
    assert abs(perplexity["int8x16"] / perplexity["f32"] - 1) < 0.01
    assert agreement["int8x16"] >= 0.94


@pytest.mark.network
def test_the_int8_model_holds_under_350_megabytes():
    code = f"""
        import runpy
        model, tokenizer = runpy.run_path({str(PATH)!r})["load"]("int8")
        print(open("/proc/self/status").read().split("VmRSS:")[1].split()[0])
    """
    print(kilobytes := int(output_of(code, timeout=300)))
    assert kilobytes * 1024 < 350e6
