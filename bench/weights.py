"""Any arrays as the model of `weights.rs`, so that every format and Burn itself can hold them."""

from pathlib import Path

SOURCE = Path(__file__).with_name("weights.rs")
SCHEMA = str(SOURCE)


def as_model(arrays):
    arrays = list(arrays)
    matrices = [array.reshape(-1, array.shape[-1]) for array in arrays if array.ndim > 1]
    vectors = [array for array in arrays if array.ndim == 1]
    return {f"matrices.{index}": array for index, array in enumerate(matrices)} | {
        f"vectors.{index}": array for index, array in enumerate(vectors)
    }


def first_bytes(weights, size):
    """Trained matrices only: the attention masks, all zeros and ones, would flatter gzip."""
    chosen = []
    for array in weights.values():
        if array.ndim == 2 and array.shape != (1024, 1024) and size >= array[0].nbytes:
            chosen.append(array[: min(len(array), size // array[0].nbytes, 4096)])
            size -= chosen[-1].nbytes
    return as_model(chosen)


def schema_for(extension):
    """Only bincode needs one. The Rust source is parsed anew by each call that is given it."""
    return {"schema": SCHEMA} if extension.startswith("bin") else {}
