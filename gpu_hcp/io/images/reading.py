"""How photos are to be read, as every call that reads some hands it down."""

from typing import NamedTuple


class Reading(NamedTuple):
    """What is None suits the device."""

    batch_size: int | None = None
    workers: int | None = None
    progress: bool = False
    wary: int = 0
    """This many of the first photos are kept from a card's decoder, which runs in this process."""


QUIETLY = Reading()
