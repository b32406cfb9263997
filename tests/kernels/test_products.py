"""The kernels that merge adapters and copy strided views, against NumPy."""

import itertools

import numpy as np
import pytest

from burnstore import _codec

both_paths = pytest.mark.parametrize("scalar", [False, True])


@both_paths
@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize(
    "rows,rank,columns", [(1, 1, 1), (4, 8, 16), (7, 3, 531), (64, 33, 48), (5, 600, 20)]
)
def test_adding_a_product(rows, rank, columns, dtype, scalar):
    random, wide = np.random.default_rng(0), f"float{dtype[1:]}"
    shapes = (rows, columns), (rows, rank), (rank, columns)
    # Small integers make every sum exact, in any order.
    values, left, right = (random.integers(-9, 9, shape).astype(wide) for shape in shapes)
    out = np.empty_like(values)
    _codec.add_product(values, left, right, out, rank, 0.25, dtype, scalar)
    assert np.array_equal(out, values + 0.25 * left @ right)


@pytest.mark.parametrize("sizes,rank", [((6, 4, 6, 5), 2), ((5, 4, 6, 5), 2), ((6, 4, 6, 6), 0)])
def test_a_product_of_other_sizes_is_refused(sizes, rank):
    with pytest.raises(ValueError, match="rank|shape"):
        _codec.add_product(*(np.zeros(size, "f4") for size in sizes), rank, 1.0, "f32")


@both_paths
@pytest.mark.parametrize("width", [1, 2, 4, 8])
@pytest.mark.parametrize("longest", [16, 300])
def test_copying_every_order_of_axes(longest, width, scalar):
    data = np.random.default_rng(0).bytes(3 * longest * 5 * 32 * width)
    array = np.frombuffer(data, f"u{width}").reshape(3, longest, 5, 32)
    for whole, order in itertools.product(
        (array, array[..., ::3]), itertools.permutations(range(4))
    ):
        view = whole.transpose(order)
        axes = [(size, step // width) for size, step in zip(view.shape, view.strides, strict=True)]
        out = bytearray(view.nbytes)
        _codec.copy_strided(data, out, axes, width, scalar)
        assert out == view.tobytes()


@pytest.mark.parametrize("axes", [[(2, 7), (2, 1)], [(3, 1)], [], [(2, -1), (2, 1)]])
def test_a_view_beyond_its_buffers_is_refused(axes):
    with pytest.raises((ValueError, OverflowError)):
        _codec.copy_strided(bytes(8), bytearray(4), axes, 1)
