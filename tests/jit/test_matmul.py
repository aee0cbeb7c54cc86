"""The compiled matrix product against NumPy's, in every layout and across its block boundaries."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from hdpbench.jit.kernels import kernel
from hdpbench.jit.matmul import matmul

MARGIN = 20


@kernel
def multiply(left, right, addend, out):
    matmul(left, right, addend, out)


def create_view(rng, shape, transposed=False):
    """Small integers, whose products are exact, inside an array of NaNs."""
    shape = shape[::-1] if transposed else shape
    parent = np.full((shape[0] + 2 * MARGIN, shape[1] + 2 * MARGIN), np.nan, np.float32)
    view = parent[MARGIN:-MARGIN, MARGIN:-MARGIN]
    view[:] = rng.integers(-4, 5, shape)
    return view.T if transposed else view


@given(
    shape=st.tuples(st.integers(2, 40), st.integers(2, 600), st.integers(2, 50)),
    transposed=st.tuples(st.booleans(), st.booleans()),
    addend_kind=st.sampled_from(["none", "row", "out"]),
)
@example(shape=(1, 1, 1), transposed=(False, False), addend_kind="out")
@example(shape=(25, 513, 33), transposed=(False, False), addend_kind="row")
@example(shape=(7, 0, 17), transposed=(False, False), addend_kind="row")
def test_the_product_is_numpys_and_nothing_else_is_written(shape, transposed, addend_kind):
    rng, (rows, inner, columns) = np.random.default_rng(0), shape
    left, right = (
        create_view(rng, (rows, inner), transposed[0]),
        create_view(rng, (inner, columns), transposed[1]),
    )
    out = create_view(rng, (rows, columns))
    addend = {"none": None, "row": out[0].copy(), "out": out}[addend_kind]
    expected = left @ right + (0 if addend is None else addend)
    multiply(left, right, addend, out)
    np.testing.assert_array_equal(out, expected)
    assert np.count_nonzero(~np.isnan(out.base)) == out.size
