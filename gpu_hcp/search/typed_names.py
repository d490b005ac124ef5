"""Works out which concept or folder a user means by a name that they typed."""

import os
import unicodedata
from typing import NamedTuple

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.urls import is_url
from gpu_hcp.index.columns import PLACE
from gpu_hcp.labels import concept_name
from gpu_hcp.model.external_scores import nearest_names
from gpu_hcp.model.model import Model
from gpu_hcp.readers.containers import split_member_path
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.filtering import select
from gpu_hcp.search.query import Query
from gpu_hcp.tagging.everyday import SENSITIVE, built_in_name

MAX_FOLDERS = 20


class Meaning(NamedTuple):
    """What a typed name means: a ``concept`` of the model, or else None, with the reason and some suggestions."""

    name: str
    """The name in its normal form, which a new concept would get."""
    concept: str | None
    problem: str | None = None
    suggestions: tuple[str, ...] = ()


def meaning_of(typed: str, model: Model) -> Meaning:
    """Return the concept that has this name, or has it as a synonym or a plural. A similar name is only suggested."""
    name, vocabulary = concept_name(typed), model.record.vocabulary
    synonyms, built_in = vocabulary.synonyms if vocabulary else {}, built_in_name(name)
    by_synonym = [concept for concept in model.concepts if name in synonyms.get(concept, ())]
    for candidate in (name, by_synonym[0] if len(by_synonym) == 1 else None, None if by_synonym else built_in):
        if candidate in model.concepts:
            return Meaning(name, candidate)
    if built_in in SENSITIVE:
        problem = f"There is no concept “{name}”, as no default tag guesses that of a person."
        return Meaning(name, None, problem, ("person",) if "person" in model.concepts else ())
    suggestions = tuple(nearest_names(name, model.concepts, synonyms))
    return Meaning(name, None, f"There is no concept “{name}”.", suggestions)


def folders_named(typed: str, catalogue: Catalogue, model: Model) -> list[str]:
    """Return the folders and containers whose paths end in ``typed``, in any case, and which hold indexed photos.

    Raise InputError if there are none, or too many.
    """
    name = os.path.expanduser(typed.strip())
    if (os.path.isabs(name) or is_url(name)) and select(Query.of(under=name), catalogue, model).allowed.any():
        return [name]
    holders = {folder_of(image) for _, rows in catalogue.scan(PLACE, catalogue.usable) for image in rows.images()}
    wanted, found = _folded(name).replace("\\", "/").strip("/").split("/"), set()
    for parts in (holder.split("/") for holder in holders):
        folded = list(map(_folded, parts))
        ends = (end for end in range(len(wanted), len(parts) + 1) if folded[end - len(wanted) : end] == wanted)
        if end := next(ends, None):
            found.add("/".join(parts[:end]) or "/")
    if not found:
        raise InputError(f"The index has no photo in a folder named “{typed}”.")
    if len(found) > MAX_FOLDERS:
        raise InputError(f"{len(found):,} folders are named “{typed}”, such as {min(found)}. Type more of the path.")
    return sorted(found)


def folder_of(image: str) -> str:
    """Return the folder that holds a photo, or the tar shard, table or video if it is in one."""
    return member[0] if (member := split_member_path(image)) else image.rpartition("/")[0]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
