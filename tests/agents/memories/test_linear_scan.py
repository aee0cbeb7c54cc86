"""`linear_scan`, compiled and in torch, against a loop over the steps."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import hdpbench
from hdpbench.agents.memories.scans.diagonal import scan_in_torch

scans = pytest.mark.parametrize("scan", [hdpbench.linear_scan, scan_in_torch])


def scan_step_by_step(decay, inputs, state):
    states = []
    for step_decay, step_input in zip(decay.expand(inputs.shape), inputs, strict=True):
        states.append(state := step_decay * state + step_input)
    return torch.stack(states)


def assert_matches_the_loop(scan, arguments, tolerance=1e-4):
    outcomes = []
    for function in (scan, scan_step_by_step):
        states = function(*(argument.requires_grad_() for argument in arguments))
        weights = torch.randn(states.shape, dtype=states.dtype, generator=torch.Generator().manual_seed(1))
        outcomes.append((states, *torch.autograd.grad(states, arguments, weights)))
    torch.testing.assert_close(*outcomes, rtol=tolerance, atol=tolerance)


@st.composite
def draw_shapes(draw):
    """The shape of the inputs, and one that broadcasts to it."""
    shape = draw(st.integers(1, 19)), *draw(st.lists(st.integers(1, 9), max_size=3))
    return shape, [draw(st.sampled_from([size, 1])) for size in shape[draw(st.integers(0, len(shape))) :]]


@scans
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@given(shapes=draw_shapes())
@example(shapes=((5, 2, 3, 4), (5, 2, 3, 4)))
@example(shapes=((5, 2, 3, 4), (5, 1, 3, 1)))
@example(shapes=((5, 2, 3, 4), (2, 1, 4)))
@example(shapes=((5, 2, 37), (37,)))
@example(shapes=((5, 0, 3), (3,)))
@example(shapes=((5,), ()))
def test_states_and_gradients_match_a_loop(scan, dtype, shapes):
    torch.manual_seed(0)
    shape, decay_shape = shapes
    decay = 0.7 * torch.rand(decay_shape, dtype=dtype)
    assert_matches_the_loop(
        scan, (decay, torch.randn(shape, dtype=dtype), torch.randn(shape[1:], dtype=dtype))
    )


@pytest.mark.parametrize("complex_index", range(3))
@pytest.mark.parametrize("steps", [1, 6])
def test_real_and_complex_arguments_mix(complex_index, steps):
    torch.manual_seed(0)
    dtypes = [torch.complex64 if index == complex_index else torch.float32 for index in range(3)]
    shapes = (3,), (steps, 2, 3), (2, 3)
    arguments = [torch.rand(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
    assert_matches_the_loop(hdpbench.linear_scan, arguments)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_double_precision_gradients_match_finite_differences(dtype):
    torch.manual_seed(0)
    arguments = [
        torch.rand(shape, dtype=dtype, requires_grad=True) for shape in ((4, 1, 3), (4, 2, 3), (2, 3))
    ]
    assert torch.autograd.gradcheck(hdpbench.linear_scan, arguments)


def test_strided_and_conjugated_views_are_read_by_value():
    torch.manual_seed(0)
    decay, inputs, state = (torch.rand(shape, dtype=torch.complex64) for shape in ((6,), (3, 2, 5), (3, 2)))
    assert_matches_the_loop(
        hdpbench.linear_scan, (decay[::2].conj(), inputs.permute(2, 1, 0), state.T.conj())
    )


@scans
def test_a_long_sequence_with_decays_of_0_and_1_is_accurate(scan):
    torch.manual_seed(0)
    decay = torch.tensor([0, 1, 0.5, 0.999]).repeat(1501, 1)
    decay[700] = 0
    assert_matches_the_loop(scan, (decay, torch.randn(1501, 4), torch.randn(4)), tolerance=2e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_vanishing_states_and_gradients_are_never_subnormal(dtype):
    inputs = torch.zeros(400, 1, dtype=dtype, requires_grad=True)
    decay = torch.tensor([0.5 + 0.5j if dtype.is_complex else 0.7], dtype=dtype)
    states = hdpbench.linear_scan(decay, inputs, torch.ones(1, dtype=dtype))
    (gradient,) = torch.autograd.grad(states[-1].real.sum(), inputs)
    for sequence in (states.detach(), gradient):
        magnitudes = np.abs(sequence.numpy().view(np.float32))
        assert np.finfo(np.float32).tiny < magnitudes[magnitudes > 0].min() < 1e-18


@scans
def test_nan_reaches_every_later_state(scan):
    inputs = torch.tensor([1, torch.nan, 1, 1])
    assert scan(torch.tensor(0.5), inputs, torch.tensor(0.0)).isnan().tolist() == [False, True, True, True]


def test_overwriting_the_states_before_the_backward_pass_is_an_error():
    states = hdpbench.linear_scan(torch.rand(3, requires_grad=True), torch.rand(4, 3), torch.rand(3))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        states.relu_().sum().backward()


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        ({"decay": 0.5}, "must be torch tensors, not float, Tensor, Tensor"),
        (
            {"decay": torch.ones(4)},
            r"decay has shape \(4,\), which does not broadcast to \(5, 2, 3\)",
        ),
        ({"decay": torch.ones(1, 5, 2, 3)}, "does not broadcast"),
        ({"state": torch.ones(3)}, r"state has shape \(3,\); expected \(2, 3\)"),
        ({"inputs": torch.ones(0, 2, 3)}, r"inputs has shape \(0, 2, 3\)"),
        ({"inputs": torch.ones(())}, r"inputs has shape \(\)"),
        ({"inputs": torch.ones(5, 2, 3).long()}, "inputs is torch.int64; expected one of torch.float32"),
        ({"state": torch.ones(2, 3).half()}, "state is torch.float16"),
        ({"state": torch.ones(2, 3, device="meta")}, "must be on one device, not cpu, cpu, meta"),
    ],
)
def test_invalid_arguments_are_named(replacement, message):
    arguments = {"decay": torch.ones(3), "inputs": torch.ones(5, 2, 3), "state": torch.ones(2, 3)}
    with pytest.raises(hdpbench.UserError, match=message):
        hdpbench.linear_scan(**arguments | replacement)
