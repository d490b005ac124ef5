"""Finds a backbone's files, on Hugging Face's hub or in a folder, and pins them. No code is taken from them."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from gpu_hcp.core.errors import InputError

BUILT_IN = {
    "siglip": ("google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"),
    "dinov2": ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
}
_OF_FOLDER = "sha256:"


class Checkpoint(NamedTuple):
    """A name on the hub and a commit, or an absolute folder and the checksum of its weights."""

    name: str
    revision: str

    @classmethod
    def named(cls, features: str) -> "Checkpoint":
        """``features`` is a built-in name or ``hf:NAME_OR_FOLDER``."""
        if features in BUILT_IN:
            return cls(*BUILT_IN[features])
        name = os.path.expanduser(features.removeprefix("hf:"))
        if os.path.isdir(name) or name.startswith((".", "/")):
            return cls(os.path.abspath(name), _checksum(name))
        from huggingface_hub import hf_hub_download

        with _fetching(name):
            return cls(name, Path(hf_hub_download(name, "config.json")).parent.name)

    @property
    def is_folder(self) -> bool:
        return self.revision.startswith(_OF_FOLDER)

    @property
    def space(self) -> str:
        """The same for a copy of a folder."""
        return self.revision if self.is_folder else f"{self.name}@{self.revision}"

    def settings(self, file: str) -> dict[str, Any]:
        """One of its JSON files."""
        from huggingface_hub import hf_hub_download

        with _fetching(self.name):
            if self.is_folder:
                return json.loads(Path(self.name, file).read_bytes())
            return json.loads(Path(hf_hub_download(self.name, file, revision=self.revision)).read_bytes())

    def network(self) -> Any:
        """On the CPU, in float32. Pickled weights are refused, as they can run code."""
        import torch
        from transformers import AutoModel

        if self.is_folder and _checksum(self.name) != self.revision:
            raise InputError(
                f"the weights in {self.name} are not those that this model was made with. "
                "Restore them, or train the model again"
            )
        return self._load(AutoModel.from_pretrained, use_safetensors=True, dtype=torch.float32).eval()

    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return self._load(AutoTokenizer.from_pretrained)

    def _load(self, load: Callable[..., Any], **options: Any) -> Any:
        options |= {"trust_remote_code": False, "revision": None if self.is_folder else self.revision}
        with _fetching(self.name), _silenced():
            try:
                return load(self.name, local_files_only=True, **options)
            except (OSError, ValueError, TypeError):  # A missing tokenizer file raises any of these.
                return load(self.name, **options)


def _checksum(folder: str) -> str:
    files, digest = sorted(Path(folder).glob("*.safetensors")), hashlib.sha256()
    if not files:
        raise InputError(f"there is no .safetensors file in {folder}. Give a folder made by save_pretrained")
    for file in files:
        with _fetching(folder), file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return _OF_FOLDER + digest.hexdigest()


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub, its HTTP client and transformers share no base class.
        cause = " ".join(str(error).split())[:300].rstrip(".")
        advice = (
            "Give a folder made by save_pretrained, with its preprocessor_config.json"
            if os.path.isdir(name)
            else "Check the name and the network. To work offline, run once with a network, and copy the "
            "Hugging Face cache (HF_HOME) over"
        )
        raise InputError(f"cannot load the backbone {name}: {cause}. {advice}") from error


@contextmanager
def _silenced() -> Iterator[None]:
    """Transformers reports on every load. The host program's settings are put back."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
