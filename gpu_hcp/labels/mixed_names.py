"""Finds the photos of a label file that mixes ways of naming them, like ``a.jpg`` and ``C:\\set\\images\\b.jpg``."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

Parts = tuple[str, ...]
Find = Callable[[Path, str], Path | None]
"""Takes a folder and a name in it, and returns the photo or None."""
_SAMPLE = 200


def completed(names: Sequence[Parts], found: list[Path | None], folders: list[Path], find: Find) -> list[Path | None]:
    """Look for the photos that are None in ``found`` by the endings of their names, in the best of ``folders``.

    Names with the same leading folders are accepted or refused together. Unless those folders agree with the real ones,
    they must not exist here, and none of the photos may have another name: ``b/1.jpg`` never becomes ``a/1.jpg``.
    """
    if all(found) or len({name[:-1] for name in names}) < 2:
        return found

    def by_ending(folder: Path, name: Parts) -> Path | None:
        return next(filter(None, (find(folder, "/".join(name[cut:])) for cut in range(len(name)))), None)

    sample = names[:: max(1, len(names) // _SAMPLE)]
    home = max(folders, key=lambda folder: sum(by_ending(folder, name) is not None for name in sample))
    guesses = [photo or by_ending(home, name) for name, photo in zip(names, found, strict=True)]
    owners: dict[Path | None, set[Parts]] = {}
    groups: dict[Parts, list[int]] = {}
    for row, (name, guess) in enumerate(zip(names, guesses, strict=True)):
        owners.setdefault(guess, set()).add(name[:-1])
        groups.setdefault(name[:-1], []).append(row)
    result = list(found)
    for written, rows in groups.items():
        new = {row: guess for row in rows if not found[row] and (guess := guesses[row])}
        shared = any(len(owners[guess]) > 1 for guess in new.values())
        is_here = bool(written) and any(os.path.isdir(top / written[-1]) for top in (home, home.parent))
        for row, guess in new.items():
            agrees = not written or written[-1].lower() == Path(os.path.abspath(guess)).parent.name.lower()
            if _one_place(owners[guess]) if agrees else not (shared or is_here or 2 * len(new) <= len(rows)):
                result[row] = guess
    return result


def _one_place(folders: set[Parts]) -> bool:
    """Tell whether several spellings can all be one folder: each relative one ends as the longest does."""
    relative = [parts for parts in folders if parts and parts[0] != "" and not parts[0].endswith(":")]
    longest = max(relative, key=len, default=())
    return all(longest[-len(parts) :] == parts for parts in relative)
