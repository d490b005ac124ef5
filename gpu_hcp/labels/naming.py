"""Converts a value in a label file to a concept's name, with errors that give the value's location."""

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.words import name_in


def name_at(value: object, item: object) -> str:
    """Return the concept that ``value`` names, or an empty string unless it is text or a whole number.

    An InputError for an invalid name is prefixed with ``item``, the value's location.
    """
    try:
        return name_in(value)
    except InputError as error:
        raise InputError(f"{item}: {error}") from error
