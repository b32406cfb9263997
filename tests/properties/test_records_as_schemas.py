"""A named record that can be written as bincode reads that bincode, whatever it looks like."""

import io

import numpy as np
import support
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

import burnstore

ids = st.from_regex(r"[0-9a-v]{12}[02468a]|[0-9a-v]{10}|[ -~]{1,40}", fullmatch=True)
fields = st.sampled_from(["a", "b", "c", "mask", "note"])


def arrays(rank, dtypes=("f4", "i4", "bool")):
    """Small ones, and often all zeros, which a scan cannot tell from constants."""
    shapes = numpy_strategies.array_shapes(min_dims=rank, max_dims=rank, min_side=0, max_side=3)
    return numpy_strategies.arrays(st.sampled_from(dtypes).map(np.dtype), shapes)


def spelled(array, version):
    if version.startswith("0.13"):
        return {"value": np.nan_to_num(array).ravel().tolist(), "shape": list(array.shape)}
    return support.tensor(array)


@st.composite
def records(draw):
    version = draw(st.sampled_from(["0.13.2", "0.14.1", "0.16.1", "0.20.1"]))

    def tensors(*arguments):
        return arrays(*arguments).map(lambda array: spelled(array, version))

    def params(rank):
        return st.builds(support.param, tensors(rank, ["f4"]), ids)

    bare = st.sampled_from([1, 2, 3, 9]).flatmap(tensors)
    leaves = st.one_of(
        bare,
        st.builds(support.param, bare, ids),
        st.fixed_dictionaries({"weight": params(2), "bias": st.none() | params(1)}),
        st.none() | st.booleans() | ids | st.text(max_size=8),
    )
    trees = st.recursive(leaves, lambda inner: st.dictionaries(fields, inner), max_leaves=6)
    return support.mpk(draw(bare | st.dictionaries(fields, trees, min_size=1)), version=version)


@settings(max_examples=max(300, settings().max_examples))
@given(records())
def test_a_record_names_its_own_bincode(source):
    with support.ignoring_notices():
        burnstore.convert(source, out := io.BytesIO(), to="bin", accept="plain-fields")
        with burnstore.open(source) as meant, burnstore.open(out.getvalue(), schema=source) as back:
            assert list(back) == list(meant)
            for name, tensor in meant.items():
                assert (back[name].stored_id, back[name].shape) == (tensor.stored_id, tensor.shape)
                support.assert_same({name: back[name].numpy()}, {name: tensor.numpy()})
