"""Validates callers' arrays for the kernels, which check nothing themselves."""

from typing import Any

import numpy as np

from gpu_hcp.core.errors import InputError


def as_array(name: str, values: Any) -> np.ndarray:
    """Convert an array-like or a torch tensor to a C-contiguous matrix of float32 or float64."""
    if hasattr(values, "detach") and not values.is_complex():
        values = values.detach().cpu().double()
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a matrix of real numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be a matrix of real numbers, not of {array.dtype}")
    if array.ndim != 2 or not array.shape[1]:
        advice = f"; pass a single row as [{name}]" if array.ndim == 1 else ""
        raise InputError(f"{name} must be a matrix with a column a concept, not {list(array.shape)}{advice}")
    return np.ascontiguousarray(array, np.float32 if array.dtype == np.float32 else np.float64)


def refuse_bad_rows(name: str, values: np.ndarray, first_row: int = 0) -> None:
    """Raise InputError unless each row is a distribution up to scale. Messages number the rows from ``first_row``."""
    peaks = refuse_bad_values(name, values, first_row)
    if not peaks.all():
        raise InputError(f"row {first_row + peaks.argmin()} of {name} is empty: it needs a value above zero")


def refuse_bad_values(name: str, values: np.ndarray, first_row: int = 0) -> np.ndarray:
    """Raise InputError unless all values are finite and non-negative. Return each row's largest value."""
    peaks = values.max(axis=1)
    if len(values) and not (values.min() >= 0 and peaks.max() < np.inf):
        row, column = np.argwhere(~np.isfinite(values) | (values < 0))[0]
        raise InputError(
            f"{name}[{first_row + row}, {column}] is {values[row, column]:g}: values must be finite and not negative"
        )
    return peaks


def as_cost(name: str, values: Any) -> np.ndarray:
    """Convert to a square float64 matrix, which must be finite and non-negative."""
    cost = as_array(name, values)
    if len(cost) != cost.shape[1]:
        raise InputError(f"{name} must be square, with a row and a column a concept, not {list(cost.shape)}")
    refuse_bad_values(name, cost)
    return np.abs(cost, dtype=np.float64)  # The kernels compare costs by their bits, so -0.0 must become 0.0.
