"""attention_pool as a torch operator: registration, autograd, layouts and refusals."""

import math

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

from mipl_ext._pooling_choice import force_pooling
from mipl_ext.ops import attention_pool
from tests.cpp_ext.pooling_reference import random_inputs, reference_pool

SIZES = [3, 0, 1, 20]


def differentiable_inputs(shape=(5,), sizes=SIZES, **options):
    values, scores, offsets = random_inputs(sizes, shape, **options)
    return values.requires_grad_(), scores.requires_grad_(), offsets


@pytest.mark.parametrize(
    ("shape", "dtype", "on_tensor"), [((5,), torch.float32, False), ((3, 2), torch.bfloat16, True)]
)
def test_opcheck(device, shape, dtype, on_tensor):
    inputs = differentiable_inputs(shape, dtype=dtype, device=device, padding=1)
    options = (torch.tensor(0.5, device=device) if on_tensor else None, 0.7, True)
    torch.library.opcheck(torch.ops.mipl.attention_pool.default, (*inputs, *options))

    inputs = [tensor.detach() for tensor in inputs]
    pooled, weights = torch.ops.mipl.attention_pool(*inputs, *options)
    torch.library.opcheck(
        torch.ops.mipl.attention_pool_backward.default, (pooled, None, weights, *inputs, *options)
    )


def test_compiles_as_one_graph_for_any_sizes(device):
    def loss(values, scores, offsets, temperature):
        pooled, weights = attention_pool(
            values * 2, scores, offsets, temperature=temperature, return_weights=True
        )
        return pooled.square().sum() + weights.square().sum()

    # aot_eager traces both passes as Inductor does, without the half minute of compiling C++.
    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, sizes, temperature in [
        ("default", SIZES, 0.5),
        ("fail_on_recompile", [2, 40, 6, 1, 1, 9], 2.0),
    ]:
        inputs = (
            *differentiable_inputs((8,), sizes, device=device),
            torch.tensor(temperature, device=device),
        )
        with torch.compiler.set_stance(stance):
            actual, expected = compiled(*inputs), loss(*inputs)
        assert_close(actual, expected)
        assert_close(torch.autograd.grad(actual, inputs[:2]), torch.autograd.grad(expected, inputs[:2]))


def test_a_tracer_records_the_operator(device):
    graph = make_fx(lambda *inputs: attention_pool(*inputs))(*random_inputs(SIZES, (5,), device=device))
    other = random_inputs(SIZES, (5,), device=device, seed=1)
    assert_close(graph(*other), reference_pool(*other)[0])


@pytest.mark.parametrize("output", [0, 1], ids=["pooled", "weights"])
def test_either_result_alone_has_a_gradient(device, output):
    inputs = differentiable_inputs(device=device)
    gradients = [
        torch.autograd.grad(results[output].square().sum(), inputs[:2], materialize_grads=True)
        for results in (attention_pool(*inputs, return_weights=True), reference_pool(*inputs))
    ]
    assert_close(*gradients)


def test_second_derivatives_are_refused(device):
    inputs = differentiable_inputs(device=device)
    (gradient,) = torch.autograd.grad(attention_pool(*inputs).square().sum(), inputs[1], create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.sum().backward()


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_forward_mode_is_refused(device):
    values, scores, offsets = random_inputs(SIZES, (5,), device=device)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda values: attention_pool(values, scores, offsets), (values,), (values,))
    with forward_ad.dual_level():
        with pytest.raises(NotImplementedError, match="forward-mode"):
            attention_pool(values, forward_ad.make_dual(scores, scores), offsets)
        assert_close(attention_pool(values, scores, offsets), reference_pool(values, scores, offsets)[0])


class Wrapper(torch.Tensor):
    """Has no memory of its own, like the results of torch's collectives."""

    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=inner.device
        )
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments, options=None):
        arguments, options = tree_map_only(cls, lambda wrapper: wrapper.inner, (arguments, options or {}))
        return function(*arguments, **options)


@pytest.mark.parametrize("name", ["values", "scores", "offsets", "temperature"])
def test_any_input_may_be_a_wrapper(device, name):
    inputs = dict(
        zip(("values", "scores", "offsets"), random_inputs(SIZES, (5,), device=device), strict=True)
    )
    inputs["temperature"] = torch.tensor(0.5, device=device)
    leaf = inputs["scores" if name == "values" else "values"].requires_grad_()
    actual, expected = attention_pool(**inputs | {name: Wrapper(inputs[name])}), reference_pool(**inputs)[0]
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(pooled.square().sum(), leaf) for pooled in (actual, expected)))


def test_the_weights_gradient_may_be_a_wrapper(device):
    inputs = differentiable_inputs(device=device)
    upstream = inputs[1].detach()
    assert_close(
        torch.autograd.grad(attention_pool(*inputs, return_weights=True)[1], inputs[1], Wrapper(upstream)),
        torch.autograd.grad(reference_pool(*inputs)[1], inputs[1], upstream),
    )


def test_a_gradient_of_zero_that_has_no_memory(device):
    values, scores, offsets = differentiable_inputs(device=device)
    attention_pool(values, scores, offsets).sgn().sum().backward()
    assert values.grad.tolist() == [[0] * 5] * 24
    assert scores.grad.tolist() == [0] * 24


def test_a_lazily_negated_view(device):
    values = torch.tensor([[1 + 2j]], device=device).conj().imag
    assert attention_pool(values, torch.zeros(1, device=device), torch.tensor([0, 1])).tolist() == [[-2]]


def test_the_lowest_temperature_picks_the_top_score(device):
    values = torch.tensor([[1.0], [2], [3], [4]], device=device)
    scores = torch.tensor([0.0, 1, 5, 2], device=device)
    assert attention_pool(values, scores, torch.tensor([0, 1, 4]), temperature=1e-36).tolist() == [[1], [3]]


def test_strided_inputs_and_gradients(device):
    values, scores, offsets = differentiable_inputs((4, 6), device=device)
    views = values.transpose(1, 2)[:, :2], scores[:, ::2], offsets.repeat_interleave(2)[::2]
    assert not any(view.is_contiguous() for view in views)
    actual, expected = attention_pool(*views), reference_pool(*views)[0]
    assert_close(actual, expected)
    # The gradient of a sum arrives expanded, with strides of zero.
    assert_close(*(torch.autograd.grad(pooled.sum(), (values, scores)) for pooled in (actual, expected)))


def test_half_scores_are_widened(device):
    values, scores, offsets = random_inputs(SIZES, (5,), device=device)
    scores = scores.bfloat16().requires_grad_()
    actual, expected = (
        attention_pool(values, scores, offsets),
        reference_pool(values, scores.float(), offsets)[0],
    )
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(pooled.sum(), scores) for pooled in (actual, expected)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_temperature_tensor_acts_as_its_number(device, dtype):
    inputs = differentiable_inputs(device=device)
    results = [
        attention_pool(*inputs, temperature=t)
        for t in (0.25, torch.tensor([0.25], dtype=dtype, device=device))
    ]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(pooled.sum(), inputs[:2]) for pooled in results))


@pytest.mark.parametrize("padding", [0, 2])
def test_no_bags(device, padding):
    values, scores, offsets = differentiable_inputs(sizes=[], device=device, padding=padding)
    pooled = attention_pool(values, scores, offsets)
    pooled.sum().backward()
    assert pooled.shape == (0, 5)
    assert values.grad.tolist() == [[0] * 5] * padding
    assert scores.grad.tolist() == [0] * padding


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": torch.zeros(4, 2, dtype=torch.float64)}, "values must be .* not torch.float64"),
        ({"values": torch.zeros(4)}, r"not \[4\] and \[4\]"),
        ({"values": torch.zeros(4, 0)}, "at least one head and one column"),
        ({"scores": torch.zeros(4, dtype=torch.float64)}, "scores must be .* not torch.float64"),
        ({"scores": torch.zeros(3)}, r"not \[4, 2\] and \[3\]"),
        ({"scores": torch.zeros(4, device="meta")}, "scores are on meta"),
        ({"offsets": torch.tensor([0.0, 4])}, "int32 or int64"),
        ({"offsets": torch.tensor([[0, 4]])}, r"shape \[B \+ 1\]"),
        ({"offsets": torch.tensor([], dtype=torch.int64)}, r"shape \[B \+ 1\]"),
        ({"offsets": torch.tensor([0, 4], device="meta")}, "offsets are on meta"),
        ({"offsets": torch.tensor([1, 4])}, "bag 0 starts at row 1"),
        ({"offsets": torch.tensor([0, 3, 2, 4])}, "bag 1 ends at row 2, before its start at 3"),
        ({"offsets": torch.tensor([0, 1, 2, 2**40])}, "bag 2 ends at row 1099511627776, but there are 4"),
        ({"temperature": 0}, "positive and finite"),
        ({"temperature": 2e-38}, "1e-36 at the least"),
        ({"temperature": math.nan}, "positive and finite"),
        ({"temperature": torch.tensor(-1.0)}, "positive and finite"),
        ({"temperature": torch.ones(2)}, "one element"),
        ({"temperature": torch.ones(1, requires_grad=True)}, "no gradient"),
    ],
)
@pytest.mark.parametrize("pooling", ["kernels", "torch"])
def test_bad_input_is_named(change, message, pooling):
    arguments = {"values": torch.zeros(4, 2), "scores": torch.zeros(4), "offsets": torch.tensor([0, 4])}
    with force_pooling(pooling), pytest.raises(ValueError, match=message):
        attention_pool(**arguments | change)


def test_the_backward_operator_checks_its_own_arguments():
    values, scores, offsets = random_inputs(SIZES, (5,))
    with pytest.raises(ValueError, match=r"grad_pooled must be torch.float32 of shape \[4, 5\]"):
        torch.ops.mipl.attention_pool_backward(
            torch.zeros(1), None, scores, values, scores, offsets, None, 1.0, True
        )
