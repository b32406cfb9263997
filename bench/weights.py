"""Any arrays as the model of `weights.rs`, so that every format and Burn itself can hold them."""

from pathlib import Path

from support import raw_bpk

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


def quantized_burnpack(values, scales, tile):
    """One tensor `w` of i8 values with an f32 scale for each tile, as Burn 0.22 stores it."""
    size = {"storage": [*tile, *[1] * (5 - len(tile))], "len": len(tile)}
    scheme = {"value": "Q8S", "store": "Native", "mode": "Symmetric", "tensor": None}
    scheme["block"] = {"size": size, "dtype": "F32"}
    data = values.tobytes() + scales.tobytes()
    entry = {"dtype": {"QFloat": scheme}, "shape": values.shape, "data_offsets": [0, len(data)]}
    return raw_bpk({"tensors": {"w": entry}}, data)
