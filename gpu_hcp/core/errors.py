"""The errors that users can cause. Each message names the file, the cause and what to do."""


class GpuHcpError(Exception):
    """Base of every error that the command line prints as one message, without a traceback."""

    exit_code = 1


class InputError(GpuHcpError, ValueError):
    """Labels, photos or arrays that cannot be used."""


class TransientError(InputError):
    """A photo that cannot be read just now, through no fault of its content."""


class UsageError(InputError):
    """An option with an unknown value, or options that do not go together."""

    exit_code = 2


class StorageError(GpuHcpError):
    """A model, index or output file that cannot be read or written."""


class IndexLockedError(StorageError):
    """Another process is writing to the index."""

    exit_code = 4


class DeviceError(GpuHcpError):
    """The device asked for cannot be used."""


def cause_of(error: Exception) -> str:
    """Of a library's error, in one short line. Some state the cause first, and some last."""
    text = " ".join(str(error).split()).rstrip(".")
    return (text if len(text) <= 300 else f"{text[:150]} ... {text[-150:]}") or type(error).__name__
