"""The errors that users can cause. Each message names the file, the cause and what to do."""


class GpuHcpError(Exception):
    """The base class of all of gpu-hcp's errors.

    The command line prints one as a single message, without a traceback, and exits with its ``exit_code``.

    Example:
        >>> try:
        ...     gpu_hcp.Model.load("missing.h5")
        ... except gpu_hcp.GpuHcpError as error:
        ...     print(type(error).__name__)
        StorageError
    """

    exit_code = 1


class InputError(GpuHcpError, ValueError):
    """Labels, photos or arrays cannot be used. It is also a ``ValueError``."""


class TransientError(InputError):
    """A photo cannot be read at the moment, as after an I/O error, though its content may be intact."""


class UsageError(InputError):
    """An option has an unknown value, or options that do not go together were given."""

    exit_code = 2


class StorageError(GpuHcpError):
    """A model, index or output file cannot be read or written."""


class IndexLockedError(StorageError):
    """Another process is writing to the index."""

    exit_code = 4


class DeviceError(GpuHcpError):
    """The requested device is missing, fails its self-check, or has too little memory."""


def cause_of(error: Exception) -> str:
    """Return a library's error as one short line. A long one loses its middle, as the cause may be at either end."""
    text = " ".join(str(error).split()).rstrip(".")
    return (text if len(text) <= 300 else f"{text[:150]} ... {text[-150:]}") or type(error).__name__
