"""SmolLM2-135M on each engine: a prompt of 128 tokens, and 200 tokens of decoding."""

import importlib.util
import json
import runpy
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, DECODED = 128, 200


class GeneratorCase(NamedTuple):
    """Every engine gets the same tokens, and gives the logits after the last."""

    phase: str
    precision: str
    group = "generator"

    @property
    def name(self):
        return f"{self.precision} {self.phase} of {PROMPT if self.phase == 'prompt' else DECODED}"

    def calls(self):
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        text = " ".join((Path(__file__).parents[1] / "LICENSE").read_text().split())
        ids = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).encode(text).ids
        return [ids[:PROMPT]] if self.phase == "prompt" else [[i] for i in ids[:DECODED]]


def generator_cases(seed):
    precisions = ("f32", "int8", "int8x16")
    return [GeneratorCase(phase, p) for p in precisions for phase in ("decoding", "prompt")]


@cache
def _dnnlpy_model(precision):
    example = Path(__file__).parents[1] / "examples" / "14_text_generator.py"
    return runpy.run_path(str(example))["load"](precision)[0]


def dnnlpy_ways(case, threads):
    import dnnlpy as dn

    model, calls = _dnnlpy_model(case.precision), case.calls()

    def run():
        if case.phase == "decoding":
            dn.cache_clear()
        cache, start = model.new_cache(DECODED), 0
        for ids in calls:
            logits, start = model.extend(ids, start, cache), start + len(ids)
        return logits

    return [run]


def transformers_ways(case, threads):
    import torch
    import transformers

    if case.precision != "f32":
        return []
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(threads)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    calls = [torch.tensor([ids]) for ids in case.calls()]

    @torch.inference_mode()
    def run():
        past = None
        for ids in calls:
            result = model(ids, past_key_values=past, use_cache=True, logits_to_keep=1)
            past = result.past_key_values
        return result.logits[0]

    return [run]


@cache
def _q8_0_file():
    """The model in llama.cpp's format, with its matrices in Q8_0 and no tokenizer."""
    import gguf
    import ml_dtypes  # noqa: F401 (it gives NumPy the file's bfloat16)
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    path = Path("build/benchmark/smollm2-q8_0.gguf")
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, "llama")
    width = config["hidden_size"] // config["num_attention_heads"]
    writer.add_tokenizer_model("none")
    writer.add_rope_dimension_count(width)
    for key, name in {
        "vocab_size": "vocab_size",
        "context_length": "max_position_embeddings",
        "embedding_length": "hidden_size",
        "block_count": "num_hidden_layers",
        "feed_forward_length": "intermediate_size",
        "head_count": "num_attention_heads",
        "head_count_kv": "num_key_value_heads",
        "layer_norm_rms_eps": "rms_norm_eps",
        "rope_freq_base": "rope_theta",
    }.items():
        getattr(writer, f"add_{key}")(config[name])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        tensor, kind = tensor.astype(np.float32), None
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring pairs
            tensor = (
                tensor.reshape(-1, 2, width // 2, tensor.shape[1])
                .swapaxes(1, 2)
                .reshape(tensor.shape)
            )
        if tensor.ndim == 2:
            tensor = gguf.quantize(tensor, kind := gguf.GGMLQuantizationType.Q8_0)
        writer.add_tensor(names.get_name(name, [".weight"]), tensor, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(path)


def llama_cpp_ways(case, threads):
    if case.precision == "f32" or not importlib.util.find_spec("llama_cpp"):
        return []
    import llama_cpp

    calls = case.calls()

    def way(flash_attention):
        options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": flash_attention}
        model = llama_cpp.Llama(_q8_0_file(), n_ctx=256, verbose=False, **options)

        def run():
            model.reset()
            for ids in calls:
                model.eval(ids)
            logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
            return np.ctypeslib.as_array(logits, (1, model.n_vocab())).copy()

        return run

    return [way(False), way(True)]


GENERATORS = {"dnnlpy": dnnlpy_ways, "PyTorch": transformers_ways, "llama.cpp": llama_cpp_ways}
