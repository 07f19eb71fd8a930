import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor

from latpred.fusion.rules import Rules
from latpred.fusion.search import find_kernels
from latpred.graph.builder import GraphBuilder
from latpred.predictors.accuracy import accuracy_of, factor_for
from latpred.predictors.columns import Terms, as_matrix
from latpred.predictors.features import describe_kernels
from latpred.predictors.forest import Forests
from latpred.predictors.kernel_model import fit_kernel_model, fit_linear_part
from latpred.predictors.linear import fit_non_negative


def test_stored_forests_predict_what_scikit_learn_does():
    random = np.random.default_rng(0)
    features, queries = random.integers(0, 1000, (2, 300, 5)).astype(float)
    fitted = [
        RandomForestRegressor(4, random_state=0).fit(features, target)
        for target in (np.log1p(features[:, 0] * features[:, 1]), np.ones(300))
    ]
    forests, which = Forests.from_fitted(fitted), np.arange(300) % 2
    expected = np.where(which, fitted[1].predict(queries), fitted[0].predict(queries))
    np.testing.assert_allclose(forests.evaluate(which, queries), expected, atol=2e-3)
    assert forests.is_sound(2, 5)
    assert not forests.is_sound(2, 1)


@pytest.mark.parametrize("threshold", [-3e38, -2.5, -0.0, 0.0, 1.0, 3e38])
def test_a_value_goes_left_up_to_the_threshold_itself(threshold):
    number, own = np.float32([threshold, -1, 1]), np.float32(threshold)
    forests = Forests(*map(np.array, ([[0]], [1, 0, 0], [2, 1, 2], [1, 1, 2])), number)
    beside = [np.nextafter(own, np.float32(x)) for x in (-np.inf, np.inf)]
    values = np.array([-np.inf, -7, -0.0, 0.0, 7, np.inf, own, *beside])
    found = forests.evaluate(np.zeros(len(values), int), np.column_stack([-values, values]))
    assert found.tolist() == np.where(values <= own, 1, -1).tolist()


def test_a_linear_law_is_recovered_across_scales_with_no_negative_part():
    terms = np.random.default_rng(0).lognormal(0, 2, (200, 4)) * [1, 1e9, 1e3, 0]
    law = np.array([0.5, 2e-9, 0, 0])
    np.testing.assert_allclose(fit_non_negative(terms, terms @ law), law, rtol=1e-3, atol=1e-9)
    assert fit_non_negative(np.array([[1.0, 1], [1, 2]]), np.array([2.0, 1]))[1] == 0


def test_the_interval_holds_nine_in_ten_unseen_measurements():
    random, held = np.random.default_rng(0), []
    for _ in range(300):
        factor = accuracy_of([1.0] * 19, random.lognormal(0, 0.2, 19)).interval_factor
        held.append(np.mean(abs(random.normal(0, 0.2, 50)) <= np.log(factor)))
    assert np.mean(held) == pytest.approx(0.9, abs=0.02)


def test_a_miss_by_an_estimated_kernel_counts_as_error_but_widens_no_other_interval():
    predicted, measured = [1.0] * 10, [1.0] * 9 + [3.0]
    plain, excused = accuracy_of(predicted, measured), accuracy_of(predicted, measured, 1, [9])
    assert (plain.interval_factor, excused.interval_factor) == pytest.approx((3, 1.06))
    assert plain.mape == excused.mape


def test_an_unsure_network_has_a_wider_interval_and_its_miss_counts_for_less():
    spreads = [1.0] * 9 + [2.0]
    typical = accuracy_of([1.0] * 10, [1.0] * 9 + [4.0], spreads=spreads).interval_factor
    assert (typical, factor_for(2, typical, 1)) == pytest.approx((2, 4))
    assert factor_for(3, 1.2, drift=1.2) == pytest.approx(1.2)


def _described(graph):
    return describe_kernels(find_kernels(graph, Rules()))


def _product(op, rows, depth, width):
    b = GraphBuilder()
    x = b.input((rows, depth) if op == "Gemm" else (1, rows, depth))
    (kernel,) = _described(b.build(b.layer(op, x, b.weight(depth, width))))
    return kernel


def test_a_gemm_of_many_rows_is_predicted_like_the_same_matmul():
    def true_ms(kernel):  # one row is bound by reading the weights, and many by arithmetic
        return 2e-8 * kernel.terms.macs + 1e-7 * kernel.terms.weight_bytes

    sizes = np.random.default_rng(0).integers(64, 800, (60, 3)).tolist()
    kernels = [_product("Gemm", 1, *size[1:]) for size in sizes]
    kernels += [_product("MatMul", *size) for size in sizes]
    model = fit_kernel_model(kernels, np.array(list(map(true_ms, kernels))))
    asked = [_product(op, 197, 384, 700) for op in ("Gemm", "MatMul")]
    assert model.predict(asked)[0] == pytest.approx(true_ms(asked[0]), rel=0.05)


def test_a_kernel_is_cheap_where_the_runtime_leaves_it_out():
    def expansion(reader, side):
        b = GraphBuilder()
        wide = b.layer("Expand", b.input((1, 8, 1, 1)), b.constant([1, 8, side, side]))
        return _described(b.build(b.layer(reader, wide, b.input(wide.shape))))[0]

    kernels = [expansion(reader, side) for reader in ("MatMul", "Mul") for side in range(10, 60)]
    times_ms = np.array([1e-5 * kernel.terms.output_bytes for kernel in kernels])
    times_ms[50:] = 0
    copied, left_out = fit_kernel_model(kernels, times_ms).predict([kernels[25], kernels[75]])[0]
    assert copied == pytest.approx(times_ms[25], rel=0.2)
    assert left_out < copied / 5


@pytest.mark.parametrize("term", ["cold_weight_bytes", "bytes_over_1m", "weight_bytes"])
def test_a_term_that_the_samples_barely_have_is_not_extrapolated(term):
    """Small networks have a sliver of each, and here that happens to follow their noise."""
    noise, sizes = np.linspace(1, 1.3, 40), np.tile([1e5, 4e5, 1.1e6, 1.2e6], 10)
    rows = [
        Terms(activation_bytes=size, weight_bytes=64)._replace(**{term: 10 * (x - 1)})
        for size, x in zip(sizes, noise, strict=True)
    ]
    coefficients = fit_linear_part(as_matrix(rows), noise * sizes / 1e7)
    large = Terms(activation_bytes=4e6, weight_bytes=64)._replace(**{term: 3e6})
    assert coefficients @ large == pytest.approx(0.46, rel=0.3)
