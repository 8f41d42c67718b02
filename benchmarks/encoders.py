"""all-MiniLM-L6-v2 on each engine, from token ids to unit-length embeddings."""

import runpy
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from engines import as_peers_run, onnx_session

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
STREAM_LENGTH = 200


class EncoderCase(NamedTuple):
    shape: tuple | None  # (batch, tokens), or None for the stream
    precision: str
    seed: int
    group = "encoder"

    @property
    def name(self):
        what = f"stream of {STREAM_LENGTH}" if self.shape is None else "{}×{}".format(*self.shape)
        return f"{self.precision} {what}"

    def batches(self):
        """Token ids. The stream has one sentence a call, of 4 to 128 tokens with a median of 20."""
        rng = np.random.default_rng(self.seed)
        lengths = rng.lognormal(np.log(20), 0.6, STREAM_LENGTH).clip(4, 128).astype(int)
        shapes = [(1, length) for length in lengths] if self.shape is None else [self.shape]
        return [rng.integers(2000, 8000, shape) for shape in shapes]


def encoder_cases(seed):
    shapes = ((1, 16), (1, 128), (8, 128), None)
    return [EncoderCase(shape, p, seed) for p in ("f32", "bf16", "int8") for shape in shapes]


def pooled(hidden, mask):
    total = (mask.astype(np.float32)[:, None] @ hidden)[:, 0]
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def over_batches(case, encode, reset=None):
    batches = [(ids, np.ones_like(ids)) for ids in case.batches()]

    def run():
        if reset and case.shape is None:
            reset()
        return np.concatenate([encode(*batch) for batch in batches])

    return [run]


@cache
def _dnnlpy_model(precision):
    example = Path(__file__).parents[1] / "examples" / "10_sentence_encoder.py"
    return runpy.run_path(str(example))["load"](precision)[0]


def dnnlpy_ways(case, threads):
    import dnnlpy as dn

    dn.set_num_threads(threads)
    return over_batches(case, _dnnlpy_model(case.precision), reset=dn.cache_clear)


def torch_ways(case, threads):
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(threads)
    case = as_peers_run(case)
    dtype = torch.bfloat16 if case.precision == "bf16" else torch.float32
    model = transformers.AutoModel.from_pretrained(MODEL, dtype=dtype, add_pooling_layer=False)
    if case.precision == "int8":
        model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})

    @torch.inference_mode()
    def encode(ids, mask):
        hidden = model(torch.from_numpy(ids), torch.from_numpy(mask)).last_hidden_state
        return pooled(hidden.float().numpy(), mask)

    return over_batches(case, encode)


def onnxruntime_ways(case, threads):
    from huggingface_hub import hf_hub_download

    files = {"f32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
    if case.precision not in files:
        return []
    session = onnx_session(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", files[case.precision]), threads
    )

    def encode(ids, mask):
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return pooled(session.run(None, feeds)[0], mask)

    return over_batches(case, encode)


ENCODERS = {"dnnlpy": dnnlpy_ways, "PyTorch": torch_ways, "ONNX Runtime": onnxruntime_ways}
