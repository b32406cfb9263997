"""all-MiniLM-L6-v2, the model on which quantizing is measured."""

import numpy as np
import pytest

import burnstore

# To the fields of v0_22/src/bin/minilm_0_22.rs.
RENAMES = [
    (r"^(embeddings|encoder)\.", ""),
    (r"attention\.self\.", ""),
    (r"attention\.output", "attention"),
    (r"(intermediate|pooler)\.dense", r"\1"),
    ("LayerNorm", "norm"),
]


def download(name="model.safetensors"):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", name)
    except Exception as error:  # each transport has errors of its own
        pytest.skip(f"cannot download MiniLM from Hugging Face: {type(error).__name__}")


def convert(path, **options):
    burnstore.convert(download(), path, from_pytorch=True, rename=RENAMES, **options)
    return path


def with_plain_scales(matrix, width):
    """Codes and scales where each block of 32 is divided by its largest magnitude."""
    blocks = matrix.reshape(-1, 32)
    scales = np.abs(blocks).max(1, keepdims=True) / np.float32({"q8": 127, "q4": 7}[width])
    return np.rint(blocks / np.where(scales, scales, 1)).astype(np.int8), scales


def error_against_plain_scales(exact, restored, width):
    """The root-mean-square error over all matrices, as a share of that of plain scales."""
    ours = plain = 0.0
    for name, matrix in exact.items():
        if matrix.ndim == 2:
            codes, scales = with_plain_scales(matrix, width)
            plain += np.square(matrix.ravel() - (codes * scales).ravel()).sum(dtype="f8")
            ours += np.square(matrix - restored[name]).sum(dtype="f8")
    return float(np.sqrt(ours / plain))
