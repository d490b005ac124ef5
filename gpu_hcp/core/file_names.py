"""File names where only valid text may stand."""


def spellings(name: str | None) -> tuple[str | None, bytes | None]:
    """The name as valid text, and its bytes if that text is not exact."""
    if name is None:
        return None, None
    exact = name.encode(errors="surrogateescape")
    text = exact.decode(errors="backslashreplace")
    return text, None if text == name else exact
