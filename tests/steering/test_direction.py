import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dlm
from dlm.steering.boundary import first_crossing, interval, nll_boundary
from dlm.steering.direction import differences_of, shuffled_direction


def stack(seed, pairs=12, width=8):
    random = np.random.default_rng(seed)
    return 3 * np.eye(width)[0] + random.normal(size=(pairs, width))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(2, 30), st.sampled_from(["svd", "mean"]))
def test_swapping_sides_negates_and_order_and_size_change_nothing(seed, pairs, method):
    differences = stack(seed, pairs)
    direction = dlm.find_direction(differences, method).direction
    np.testing.assert_allclose(dlm.find_direction(-differences, method).direction, -direction, atol=1e-6)
    np.testing.assert_allclose(dlm.find_direction(1e200 * differences[::-1], method).direction, direction, atol=1e-6)


@pytest.mark.parametrize("pairs", [5, 40])
def test_it_is_the_first_singular_vector_of_the_uncentred_stack(pairs):
    _, values, vectors = np.linalg.svd(stack(0, pairs))
    found = dlm.find_direction(stack(0, pairs))
    assert found.direction.dtype == np.float32
    assert abs(found.direction @ vectors[0]) == pytest.approx(1)
    assert found.direction @ stack(0, pairs).mean(axis=0) > 0
    assert found.explained_variance == pytest.approx(values[0] ** 2 / np.sum(values**2))


def test_a_fixed_difference_is_recovered_where_centred_pca_finds_the_noise():
    differences = np.array([[3, noise] for noise in (1, -1, 0.5, -0.5)])
    assert dlm.find_direction(differences).direction.tolist() == pytest.approx([1, 0])


def test_one_pair_gives_its_own_difference():
    found = dlm.find_direction(np.array([[3.0, -4.0]]))
    assert (found.direction.tolist(), found.explained_variance) == (pytest.approx([0.6, -0.8]), 1.0)


def test_a_swapped_pair_is_the_one_that_disagrees():
    differences = stack(1)
    differences[4] *= -1
    assert np.flatnonzero(np.array(dlm.find_direction(differences).agreement) < 0).tolist() == [4]


@pytest.mark.parametrize(
    ("chosen", "rejected", "cause"),
    [
        (np.ones((2, 3)), np.ones((3, 3)), "shape"),
        (np.ones(3), np.zeros(3), "shape"),
        (np.ones((0, 3)), np.ones((0, 3)), "no pairs"),
        ([[1, np.nan]], [[0, 0]], "non-finite"),
        ([[1, 2]], [[1, 2]], "the same"),
        ([[1, 0], [-1, 0]], [[0, 0], [0, 0]], "unstable"),
        ([[9, 0.1], [-9, 0.1]], [[0, 0], [0, 0]], "unstable"),
    ],
)
def test_refusals(chosen, rejected, cause):
    with pytest.raises(dlm.DlmError, match=cause):
        dlm.find_direction(differences_of(np.array(chosen), np.array(rejected)))


def test_a_shuffled_control_keeps_the_coordinates():
    direction = np.arange(20.0)
    assert sorted(shuffled_direction(direction, 1)) == direction.tolist() != shuffled_direction(direction, 1).tolist()


def test_the_boundary_is_the_first_crossing_even_if_the_curve_falls_again():
    nll = 1 + np.log(2) * np.array([0, 0.5, 1.5, 0.2, 3])
    assert nll_boundary([0, 1, 2, 3, 4], nll, 2) == pytest.approx(1.5)


def test_no_crossing_is_beyond_the_range_and_stays_in_the_interval():
    assert first_crossing([0, 1], [-1, -0.5]) == np.inf
    assert interval(np.array([1.0] * 90 + [np.inf] * 10)) == (1.0, None)
