"""Every operation's value and gradient against NumPy. A new backend is done when this passes."""

import numpy as np
import pytest

from seqport.backends import on_host
from seqport.backends.base import AdamWStep, Span
from tests.backends import formulas

INDICES = np.array([2, 0, 2, 1])
LABELS = np.array([3, -100, 0, 6])
KEEP = np.random.default_rng(1).random((2, 2, 3, 5)) > 0.25
HEADS = [(2, 2, 3, 4), (2, 2, 5, 4), (2, 2, 5, 4)]
PACKED = [(8, 6), (14, 6), (14, 6), (1, 2, 3, 5)]


def spans(bias, dropout):
    return [
        (2, 3, 5, bias, KEEP if dropout else None),
        (1, 2, 4, None, KEEP[:1, :, :2, :4] if dropout else None),
    ]


def packed_case(rate):
    return (
        PACKED,
        lambda b, q, k, v, bias: b.packed_attention(q, k, v, 2, [Span(*s) for s in spans(bias, rate)], 0.5, rate),
        lambda q, k, v, bias: formulas.packed_attention(q, k, v, 2, spans(bias, rate), 0.5, rate),
    )


# name: (the shapes of the inputs, the call on a backend, the same in NumPy)
CASES = {
    "operators": (
        [(3, 4), (4,)],
        lambda b, x, y: (x * y - x / 2.0 + y) ** 2,
        lambda x, y: (x * y - x / 2 + y) ** 2,
    ),
    "add": ([(3, 4), (3, 4)], lambda b, x, y: b.add(x, y), np.add),
    "add broadcast": ([(2, 3, 4), (2, 1, 4)], lambda b, x, y: b.add(x, y), np.add),
    "clone": ([(3, 4)], lambda b, x: b.clone(x), lambda x: x),
    "reshape": ([(3, 4)], lambda b, x: b.reshape(x, (np.int64(2), -1)), lambda x: x.reshape(2, 6)),
    "transpose": ([(2, 3, 4)], lambda b, x: b.transpose(x, (2, 0, 1)), lambda x: x.transpose(2, 0, 1)),
    "split_heads": ([(6, 4)], lambda b, x: b.split_heads(x, 2, 2), lambda x: x.reshape(2, 3, 2, 2).swapaxes(1, 2)),
    "merge_heads": ([(2, 2, 3, 2)], lambda b, x: b.merge_heads(x), lambda x: x.swapaxes(1, 2).reshape(6, 4)),
    "concat": ([(2, 3), (2, 1)], lambda b, x, y: b.concat([x, y], 1), lambda x, y: np.hstack([x, y])),
    "split": ([(6, 2)], lambda b, x: b.split(x, [1, 3, 2])[1], lambda x: x[1:4]),
    "take rows": ([(3, 4)], lambda b, x: b.take(x, INDICES), lambda x: x[INDICES]),
    "take columns": ([(2, 3)], lambda b, x: b.take(x, INDICES, 1), lambda x: x[:, INDICES]),
    "matmul": ([(3, 4), (4, 2)], lambda b, x, y: b.matmul(x, y), np.matmul),
    "matmul batch": (
        [(2, 3, 4), (2, 5, 4)],
        lambda b, x, y: b.matmul(x, y, transpose_b=True),
        lambda x, y: x @ y.transpose(0, 2, 1),
    ),
    "sum": ([(3, 4)], lambda b, x: b.sum(x), np.sum),
    "sum axis": ([(3, 4)], lambda b, x: b.sum(x, 0), lambda x: x.sum(0, keepdims=True)),
    "mean": ([(3, 4)], lambda b, x: b.mean(x, -1), lambda x: x.mean(-1, keepdims=True)),
    "sqrt": ([(3, 4)], lambda b, x: b.sqrt(x * x + 1.0), lambda x: np.sqrt(x * x + 1)),
    "maximum": ([(3, 4)], lambda b, x: b.maximum(x, 0.3), lambda x: np.maximum(x, 0.3)),
    "softmax": ([(2, 3, 4)], lambda b, x: b.softmax(x), formulas.softmax),
    "log_softmax": ([(3, 7)], lambda b, x: b.log_softmax(x), lambda x: np.log(formulas.softmax(x))),
    "linear": ([(3, 4), (5, 4)], lambda b, x, w: b.linear(x, w), lambda x, w: x @ w.T),
    "linear bias": ([(3, 4), (5, 4), (5,)], lambda b, *xs: b.linear(*xs), lambda x, w, c: x @ w.T + c),
    "layer_norm": (
        [(3, 6), (6,), (6,)],
        lambda b, *xs: b.layer_norm(*xs, 5e-4),
        lambda *xs: formulas.layer_norm(*xs, 5e-4),
    ),
    "rms_norm": (
        [(3, 6), (6,)],
        lambda b, *xs: b.rms_norm(*xs, 0.01),
        lambda *xs: formulas.rms_norm(*xs, 0.01),
    ),
    "dropout": ([(3, 5)], lambda b, x: b.dropout(x, 0.25, KEEP[0, 0]), lambda x: x * KEEP[0, 0] / 0.75),
    "attention": (HEADS, lambda b, *xs: b.attention(*xs, 0.5), lambda *xs: formulas.attention(*xs, 0.5)),
    "attention bias": (
        [*HEADS, (1, 2, 3, 5)],
        lambda b, q, k, v, bias: b.attention(q, k, v, 1.0, bias),
        lambda q, k, v, bias: formulas.attention(q, k, v, 1.0, bias),
    ),
    "attention dropout": (
        [*HEADS, (2, 1, 1, 5)],
        lambda b, q, k, v, bias: b.attention(q, k, v, 0.5, bias, 0.25, KEEP),
        lambda q, k, v, bias: formulas.attention(q, k, v, 0.5, bias, 0.25, KEEP),
    ),
    "packed_attention": packed_case(0.0),
    "packed_attention dropout": packed_case(0.25),
    "recompute": (
        [(3, 4), (4, 4)],
        lambda b, x, w: b.recompute(lambda y: b.softmax(b.linear(y, w)), x * 2.0),
        lambda x, w: formulas.softmax(x * 2 @ w.T),
    ),
}
for kind, formula in formulas.ACTIVATIONS.items():
    CASES[kind] = ([(4, 5)], lambda b, x, kind=kind: b.activation(x, kind), formula)
for smoothing in (0.0, 0.1):
    CASES[f"cross_entropy {smoothing}"] = (
        [(4, 7)],
        lambda b, x, smoothing=smoothing: b.cross_entropy(x, LABELS, smoothing),
        lambda x, smoothing=smoothing: formulas.cross_entropy(x, LABELS, smoothing),
    )


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def inputs_of(case):
    return [normal(*shape, seed=seed).astype(np.float64) for seed, shape in enumerate(CASES[case][0])]


def assert_close(backend, tensor, expected):
    assert tuple(tensor.shape) == np.shape(expected)
    np.testing.assert_allclose(backend.to_numpy(tensor), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_value(backend, case):
    _, operation, formula = CASES[case]
    arrays = inputs_of(case)
    tensors = [backend.parameter(array) for array in arrays]
    with backend.no_grad():
        assert_close(backend, operation(backend, *tensors), formula(*arrays))
    for tensor, array in zip(tensors, arrays, strict=True):
        assert_close(backend, tensor, array)


@pytest.mark.parametrize("case", CASES)
def test_gradient(backend, case):
    _, operation, formula = CASES[case]
    arrays = inputs_of(case)
    weights = normal(*np.shape(formula(*arrays)), seed=99)
    tensors = [backend.parameter(array) for array in arrays]

    value, gradients = backend.value_and_grad(
        lambda: backend.sum(operation(backend, *tensors) * backend.asarray(np.asarray(weights))), tensors
    )

    assert_close(backend, value, np.sum(formula(*arrays) * weights))
    for place, gradient in enumerate(gradients):

        def total(varied, place=place):
            return np.sum(formula(*arrays[:place], varied, *arrays[place + 1 :]) * weights)

        assert_close(backend, gradient, formulas.numerical_gradient(total, arrays[place]))


@pytest.mark.parametrize("kind", formulas.ACTIVATIONS)
def test_activations_hold_far_from_zero_and_over_many_values(backend, kind):
    array, formula = np.linspace(-40, 40, 80_000, dtype=np.float32).reshape(40, -1), formulas.ACTIVATIONS[kind]
    x, exact = backend.parameter(array), array.astype(np.float64)
    _, (slope,) = backend.value_and_grad(lambda: backend.sum(backend.activation(x, kind)), [x])
    assert_close(backend, backend.activation(x, kind), formula(exact))
    assert_close(backend, slope, (formula(exact + 1e-5) - formula(exact - 1e-5)) / 2e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64, np.bool_])
def test_arrays_round_trip_with_their_dtype_whatever_their_strides(backend, dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype).T
    for returned in (backend.to_numpy(backend.asarray(array)), on_host(backend.asarray(array))):
        assert returned.dtype == dtype
        np.testing.assert_array_equal(returned, array)


def test_a_product_keeps_the_widest_dtype_of_the_device(backend):
    array = normal(3, 3).astype(np.float64 if backend.device == "cpu" else np.float32)
    product = backend.matmul(backend.asarray(array), backend.asarray(array))
    assert backend.to_numpy(product).dtype == array.dtype
    assert_close(backend, product, array @ array)


def test_astype_converts(backend):
    converted = backend.to_numpy(backend.astype(backend.asarray(np.array([1, 2])), "float32"))
    assert converted.dtype == np.float32
    assert converted.tolist() == [1, 2]


def test_new_zeros_takes_the_dtype_of_its_model(backend):
    zeros = backend.to_numpy(backend.new_zeros(backend.asarray(np.array([7])), (2, np.int64(3))))
    assert zeros.dtype == np.int64
    assert zeros.tolist() == [[0, 0, 0], [0, 0, 0]]


def test_a_clone_and_a_parameter_own_their_memory(backend):
    array = np.ones(3, np.float32)
    parameter = backend.parameter(array)
    with backend.no_grad():
        clone = backend.clone(parameter)
    backend.assign(parameter, backend.asarray(np.full(3, 5, np.float32)))
    assert_close(backend, parameter, [5, 5, 5])
    assert_close(backend, clone, [1, 1, 1])
    assert array.tolist() == [1, 1, 1]


def test_write_at_fills_its_slots_alone(backend):
    expected, values = normal(2, 2, 6, 3), normal(2, 2, 2, 3, seed=1)
    cache = backend.write_at(backend.asarray(expected.copy()), 3, backend.asarray(values))
    expected[:, :, 3:5] = values
    assert_close(backend, cache, expected)


@pytest.mark.parametrize(("width", "k"), [(9, 1), (9, 4), (9, 9), (5003, 1), (5003, 11)])
def test_topk_finds_the_largest(backend, width, k):
    array = normal(3, width)
    array[0, -1] = 9
    values, columns = backend.topk(backend.asarray(array), k)
    np.testing.assert_array_equal(np.sort(columns), np.sort(np.argsort(-array)[:, :k]))
    np.testing.assert_array_equal(values, np.take_along_axis(array, columns, 1))


@pytest.mark.parametrize("rows", [1, 5])
def test_a_prepared_linear_is_a_linear(backend, rows):
    x, weight, bias = normal(rows, 4), normal(6, 4, seed=1), normal(6, seed=2)
    with backend.no_grad():
        linear = backend.prepare_linear(backend.parameter(weight), backend.parameter(bias))
        assert_close(backend, linear(backend.asarray(x)), x @ weight.T + bias)


def test_prepared_keys_and_values_attend_alike_after_rows_are_dropped(backend):
    query, key, value = (normal(*shape, seed=seed) for seed, shape in enumerate(HEADS))
    bias = np.tile(np.float32([0, 0, 0, -3e4, -3e4]), (2, 1, 1, 1))
    with backend.no_grad():
        prepared = backend.prepare_attention(backend.asarray(key), backend.asarray(value))
        pair = [backend.take(x, np.array([1])) for x in prepared]
        output = backend.prepared_attention(backend.asarray(query[1:]), pair, 0.5, backend.asarray(bias[1:]))
    assert_close(backend, output, formulas.attention(query, key, value, 0.5, bias)[1:])


def test_softmax_gives_masked_keys_no_weight_at_all(backend):
    weights = backend.to_numpy(backend.softmax(backend.asarray(np.array([[0, -3e4, 0]], np.float32))))
    np.testing.assert_allclose(weights, [[0.5, 0, 0.5]], atol=1e-20)


def test_gradients_skip_stopped_and_unused_parameters(backend):
    x, unused = backend.parameter(np.array([2.0, 3.0])), backend.parameter(np.ones(3))
    _, gradients = backend.value_and_grad(lambda: backend.sum(x * backend.stop_gradient(x)), [x, unused])
    assert_close(backend, gradients[0], [2, 3])
    assert_close(backend, gradients[1], [0, 0, 0])


def test_a_loss_that_raises_leaves_nothing_behind(backend):
    x, scale, shift = (backend.parameter(normal(*shape)) for shape in [(2, 4), (4,), (4,)])

    def loss(fails=False):
        total = backend.sum(backend.layer_norm(x, scale, shift, 1e-5))
        if fails:
            raise KeyError
        return total

    with pytest.raises(KeyError):
        backend.value_and_grad(lambda: loss(fails=True), [x, scale, shift])
    assert_close(backend, backend.value_and_grad(loss, [x, scale, shift])[1][2], [2, 2, 2, 2])
    assert_close(backend, backend.asarray(np.eye(2, dtype=np.float32))[0], [1, 0])


def test_gradients_pass_through_frozen_parameters_and_do_not_pile_up(backend):
    x, frozen = backend.parameter(normal(2, 3)), backend.parameter(normal(4, 3, seed=1))
    backend.set_trainable(frozen, False)
    for _ in range(2):
        _, (gradient,) = backend.value_and_grad(lambda: backend.sum(backend.linear(x, frozen)), [x])
        assert_close(backend, gradient, np.ones((2, 4)) @ normal(4, 3, seed=1))


def test_random_dropout_keeps_the_mean_and_follows_the_seed(backend):
    def draw(seed):
        backend.seed(seed)
        return backend.to_numpy(backend.dropout(backend.asarray(np.ones((100, 100), np.float32)), 0.2)).copy()

    first = draw(1)
    np.testing.assert_allclose(np.unique(first), [0, 1.25], rtol=1e-6)
    assert first.mean() == pytest.approx(1, abs=0.03)
    np.testing.assert_array_equal(draw(1), first)
    assert (draw(2) != first).any()


def test_global_norm(backend):
    arrays = [normal(300, 400), normal(5, seed=1)]
    expected = np.sqrt(sum((array.astype(np.float64) ** 2).sum() for array in arrays))
    assert backend.global_norm([backend.asarray(array) for array in arrays]) == pytest.approx(expected, rel=1e-5)


def test_adamw_follows_its_paper(backend):
    expected, mean, variance = normal(4, 3).astype(np.float64), 0, 0
    parameter, *moments = (backend.parameter(array) for array in (expected, expected * 0, expected * 0))
    for number in range(1, 5):
        gradient = normal(4, 3, seed=number)
        tensors = [(parameter, backend.asarray(gradient.copy()), *moments)]
        step = AdamWStep(tensors, number, 0.1, 0.8, 0.9, epsilon=0.01, weight_decay=0.3, gradient_scale=0.5)
        with backend.no_grad():
            backend.adamw(step)
        mean, variance = 0.8 * mean + 0.2 * gradient / 2, 0.9 * variance + 0.1 * (gradient / 2) ** 2
        direction = mean / (1 - 0.8**number) / (np.sqrt(variance / (1 - 0.9**number)) + 0.01)
        expected = expected - 0.1 * (direction + 0.3 * expected)
    for tensor, array in zip((parameter, *moments), (expected, mean, variance), strict=True):
        assert_close(backend, tensor, array)


def test_one_rank_reduces_to_itself(backend):
    assert (backend.ranks.rank, backend.ranks.size) == (0, 1)
    np.testing.assert_array_equal(backend.ranks.total(normal(3)), normal(3))


def test_the_operations_of_a_search(backend):
    x = np.array([[1, 5, 5, -np.inf], [2, 0, 7, 3]], np.float32)
    columns = np.array([[0, 0], [3, 1]], backend.index_dtype)
    tensor = backend.asarray(x)
    values, places = map(backend.to_numpy, backend.largest(tensor, 3))
    assert values.tolist() == np.take_along_axis(x, places, 1).tolist() == [[5, 5, 1], [7, 3, 2]]
    found = {
        "argmax": (backend.argmax(tensor), [[1], [2]]),
        "cumsum": (backend.cumsum(tensor), x.cumsum(1)),
        "fill": (backend.fill(tensor, tensor[:, :1] > 1, -np.inf), [x[0], [-np.inf] * 4]),
        "where": (backend.where((tensor > 1) & ~(tensor == 5), tensor, tensor[:, :1]), [[1] * 4, [2, 2, 7, 3]]),
        "add_at": (backend.add_at(tensor, backend.asarray(columns), tensor[:, 1:3]), [[11, *x[0, 1:]], [2, 7, 7, 3]]),
        "norm": (backend.norm([tensor[1], tensor[:, 0]]), 67**0.5),
    }
    for name, (result, expected) in found.items():
        np.testing.assert_allclose(backend.to_numpy(result), expected, rtol=1e-6, err_msg=name)
    table = backend.put(
        backend.asarray(np.zeros((2, 3, 4), np.float32)), backend.asarray(columns[1, 1:]), tensor[:, None]
    )
    np.testing.assert_array_equal(backend.to_numpy(table), np.stack([np.zeros((2, 4)), x, np.zeros((2, 4))], 1))
