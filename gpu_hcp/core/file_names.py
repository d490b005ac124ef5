"""Represents file names that are not valid UTF-8, for formats that allow only valid text."""


def spellings(name: str | None) -> tuple[str | None, bytes | None]:
    """Return the name as valid text, and also its exact bytes if that text had to escape any of them."""
    if name is None:
        return None, None
    exact = name.encode(errors="surrogateescape")
    text = exact.decode(errors="backslashreplace")
    return text, None if text == name else exact
