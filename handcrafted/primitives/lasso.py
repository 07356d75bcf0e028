"""Sparse coding of many short vectors over one small dictionary, for DSR."""

import numpy as np

from unsal.handcrafted.primitives.numerics import compile_kernel

MAX_ITERATIONS = 32
MIN_PIVOT = 1e-10  # keeps the active system solvable when its atoms are linearly dependent


@compile_kernel
def compute_lasso_errors(points: np.ndarray, atoms: np.ndarray, penalty: float) -> np.ndarray:
    """Return |x - Da|^2 for each row x of `points` (n, d), where a minimises |x - Da|^2 / 2 + penalty |a|_1.

    D is `atoms` (d, m). The atoms are too correlated for coordinate descent, so this is Lawson and Hanson's active-set
    method. Each active atom is stored with the sign that makes its coefficient positive.
    """
    feature_count, atom_count = atoms.shape
    max_active = feature_count + 1
    errors, residual, correlations = np.empty(len(points)), np.empty(feature_count), np.empty(atom_count)
    active, coefficients = np.empty((max_active, feature_count)), np.empty(max_active)
    cholesky, optimum = np.empty((max_active, max_active)), np.empty(max_active)
    for index in range(len(points)):
        active_count = factored_count = 0
        for _ in range(MAX_ITERATIONS):
            error = 0.0
            for feature in range(feature_count):
                value = points[index, feature]
                for k in range(active_count):
                    value -= coefficients[k] * active[k, feature]
                residual[feature] = value
                error += value * value
            errors[index] = error

            correlations.fill(0)
            for feature in range(feature_count):
                value = residual[feature]
                for atom in range(atom_count):
                    correlations[atom] += value * atoms[feature, atom]
            best_atom, max_correlation = -1, penalty * (1 + 1e-4)
            for atom in range(atom_count):
                if abs(correlations[atom]) > max_correlation:
                    best_atom, max_correlation = atom, abs(correlations[atom])
            if best_atom < 0 or active_count == max_active:
                break

            for feature in range(feature_count):
                active[active_count, feature] = np.sign(correlations[best_atom]) * atoms[feature, best_atom]
            coefficients[active_count] = 0.0
            active_count += 1
            while True:
                _update_cholesky(cholesky, active, factored_count, active_count)
                _solve_active_set(points[index], active, penalty, cholesky, optimum[:active_count])
                factored_count = _step_towards_optimum(coefficients, optimum, active, active_count)
                if factored_count == active_count:
                    break
                active_count -= 1
    return errors


@compile_kernel
def _update_cholesky(cholesky: np.ndarray, active: np.ndarray, start_row: int, stop_row: int) -> None:
    """Recompute rows `start_row:stop_row` of the Cholesky factor of the Gram matrix of the `active` atoms."""
    for i in range(start_row, stop_row):
        for j in range(i + 1):
            value = 0.0
            for feature in range(active.shape[1]):
                value += active[i, feature] * active[j, feature]
            for k in range(j):
                value -= cholesky[i, k] * cholesky[j, k]
            cholesky[i, j] = value / cholesky[j, j] if j < i else np.sqrt(max(value, MIN_PIVOT))


@compile_kernel
def _solve_active_set(x: np.ndarray, active: np.ndarray, penalty: float, cholesky: np.ndarray, out: np.ndarray) -> None:
    """Write to `out` the unconstrained optimal coefficients of the first `len(out)` `active` atoms for point `x`."""
    for i in range(len(out)):
        value = -penalty
        for feature in range(active.shape[1]):
            value += active[i, feature] * x[feature]
        for k in range(i):
            value -= cholesky[i, k] * out[k]
        out[i] = value / cholesky[i, i]
    for i in range(len(out) - 1, -1, -1):
        out[i] /= cholesky[i, i]
        for k in range(i):
            out[k] -= cholesky[i, k] * out[i]


@compile_kernel
def _step_towards_optimum(coefficients: np.ndarray, optimum: np.ndarray, active: np.ndarray, active_count: int) -> int:
    """Move `coefficients` towards `optimum` until one is zero, and remove that atom from `active`.

    Return its index, or `active_count` if the optimum was reached.
    """
    removed_index, step = active_count, 1.0
    for k in range(active_count):
        if optimum[k] < 0 and coefficients[k] < step * (coefficients[k] - optimum[k]):
            removed_index, step = k, coefficients[k] / (coefficients[k] - optimum[k])
    for k in range(active_count):
        coefficients[k] += step * (optimum[k] - coefficients[k])
    for k in range(removed_index, active_count - 1):
        coefficients[k] = coefficients[k + 1]
        for feature in range(active.shape[1]):
            active[k, feature] = active[k + 1, feature]
    return removed_index
