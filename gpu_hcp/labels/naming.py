"""Gives a concept's name, or an error that says where the name stands."""

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.words import name_in


def name_at(value: object, item: object) -> str:
    """Empty unless ``value`` is text or a whole number."""
    try:
        return name_in(value)
    except InputError as error:
        raise InputError(f"{item}: {error}") from error
