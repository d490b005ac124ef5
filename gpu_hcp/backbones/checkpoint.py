"""Locates a backbone's files, on the Hugging Face Hub or in a folder, and pins their version.

No code from a checkpoint is ever run.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpu_hcp.core.errors import GpuHcpError, InputError

# The Hub's client reads this on import. Without it, the client reports which libraries are installed.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_CHECKSUM_PREFIX = "sha256:"
_UNUSED_WEIGHTS = ("pooler.", "mask_token", "num_batches_tracked")
"""Weights that may be missing: a classifier's checkpoint lacks them, and nothing here uses them."""
_MIN_VOCABULARY = 16
"""The fewest ordinary tokens of a real tokenizer. If its files are missing, transformers makes an almost empty one."""


class Checkpoint(NamedTuple):
    """A pinned checkpoint: a Hub repository and a commit, or an absolute folder and the checksum of its weights."""

    name: str
    revision: str

    @classmethod
    def named(cls, name: str) -> "Checkpoint":
        """Pin a folder to its present weights, or a Hub repository to its latest commit."""
        name = os.path.expanduser(name)
        if os.path.isdir(name) or name.startswith((".", "/")):
            return cls(os.path.abspath(name), _checksum(name))
        from huggingface_hub import hf_hub_download

        with cls(name, "main").fetching():
            return cls(name, Path(hf_hub_download(name, "config.json")).parent.name)

    @property
    def is_folder(self) -> bool:
        return self.revision.startswith(_CHECKSUM_PREFIX)

    @property
    def space(self) -> str:
        """The name of its embedding space. A copy of a folder has the same one."""
        return self.revision if self.is_folder else f"{self.name}@{self.revision}"

    @property
    def text_space(self) -> str:
        """The name of its space for texts. A folder's also hashes the tokenizer, which its checksum does not cover."""
        if not self.is_folder:
            return self.space
        with self.fetching():
            files = sorted(file for file in Path(self.name).iterdir() if file.suffix in (".json", ".model", ".txt"))
            return f"{self.space}+{_digest(files)}"

    def file(self, name: str) -> Path:
        """Return the local path of one of its files, downloading the file if necessary."""
        if self.is_folder:
            return Path(self.name, name)
        from huggingface_hub.constants import HF_HUB_CACHE

        # This is the cache's documented layout. Importing the Hub's client would take a twentieth of a search's time.
        cached = Path(HF_HUB_CACHE, f"models--{self.name.replace('/', '--')}", "snapshots", self.revision, name)
        if cached.exists():
            return cached
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(self.name, name, revision=self.revision))

    def settings(self, name: str) -> dict[str, Any]:
        """Return the content of one of its JSON files."""
        with self.fetching():
            return json.loads(self.file(name).read_bytes())

    def image_settings(self) -> dict[str, Any]:
        """Return the preprocessing settings. Those of a processor saved by transformers 5 take precedence."""
        try:
            return self.settings("processor_config.json")["image_processor"]
        except (InputError, KeyError):
            return self.settings("preprocessor_config.json")

    def weight(self, name: str) -> np.ndarray:
        """Return one weight tensor as float32."""
        with self._open_weights(name) as weights:
            return weights.get_tensor(name).astype(np.float32, copy=False)

    def rows(self, name: str, rows: Sequence[int]) -> np.ndarray:
        """Return some rows of a weight matrix as float32, without reading the others."""
        with self._open_weights(name) as weights:
            table = weights.get_slice(name)
            return np.concatenate([table[row : row + 1] for row in rows], dtype=np.float32)

    def check_unchanged(self) -> None:
        """Raise InputError if a folder's weights no longer match the pinned checksum."""
        if self.is_folder and _checksum(self.name) != self.revision:
            raise InputError(
                f"the weights in {self.name} are not those that this model was made with. "
                "Restore them, or train the model again"
            )

    def network(self) -> Any:
        """Load the transformers model on the CPU, in float32. Pickled weights are refused, as they can run code."""
        import torch
        from transformers import AutoModel

        self.check_unchanged()
        options = {"use_safetensors": True, "dtype": torch.float32, "output_loading_info": True}
        network, report = self._load(AutoModel.from_pretrained, **options)
        # transformers silently fills missing weights with random values.
        if missing := sorted(key for key in report["missing_keys"] if not any(part in key for part in _UNUSED_WEIGHTS)):
            raise self._missing_weights_error(missing)
        return network.eval()

    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        def load(name: str, **options: Any) -> Any:
            try:
                tokenizer = AutoTokenizer.from_pretrained(name, **options)
            except (OSError, ValueError, TypeError) as error:
                raise ValueError(f"its tokenizer is missing or unreadable ({str(error)[:200]})") from error
            if len(tokenizer) < len(tokenizer.all_special_ids) + _MIN_VOCABULARY:
                raise ValueError("its tokenizer's files are missing")
            return tokenizer

        return self._load(load)

    @contextmanager
    def fetching(self) -> Iterator[None]:
        """Turn any failure inside the block into an InputError that says what to do."""
        try:
            yield
        except GpuHcpError:
            raise
        except Exception as error:  # The hub, its HTTP client and transformers share no base class.
            cause = " ".join(str(error).split())[:300].rstrip(".")
            advice = (
                "Give a folder made by save_pretrained, with its processor's and its tokenizer's files"
                if self.is_folder
                else "Check the name, the network and the free space under HF_HOME, and run it again. To work "
                f"offline, run `hf download {self.name} --revision {self.revision}` on a machine with a network, "
                "and copy its Hugging Face cache (HF_HOME) over"
            )
            raise InputError(f"cannot load the backbone {self.name}: {cause}. {advice}") from error

    @contextmanager
    def _open_weights(self, name: str) -> Iterator[Any]:
        """Open the weights, which must include ``name``. Kept open, every page read would count as resident memory."""
        from safetensors import safe_open

        with self.fetching(), safe_open(self.file("model.safetensors"), "np") as weights:
            if name not in weights.keys():  # noqa: SIM118
                raise self._missing_weights_error([name])
            yield weights

    def _missing_weights_error(self, weights: Sequence[str]) -> InputError:
        more = f" and {len(weights) - 1} more" if len(weights) > 1 else ""
        return InputError(f"the backbone {self.name} lacks the weights {weights[0]}{more}. Give a complete checkpoint")

    def _load(self, load: Callable[..., Any], **options: Any) -> Any:
        """Call a ``from_pretrained`` function on the local files first, and with the network only if that fails."""
        options |= {"trust_remote_code": False, "revision": None if self.is_folder else self.revision}
        with self.fetching(), _silenced():
            try:
                return load(self.name, local_files_only=True, **options)
            except (OSError, ValueError, TypeError):  # A file that is not downloaded yet raises any of these.
                return load(self.name, **options)


def _checksum(folder: str) -> str:
    if not (files := sorted(Path(folder).glob("*.safetensors"))):
        raise InputError(f"there is no .safetensors file in {folder}. Give a folder made by save_pretrained")
    with Checkpoint(folder, _CHECKSUM_PREFIX).fetching():
        return _CHECKSUM_PREFIX + _digest(files)


def _digest(files: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


@contextmanager
def _silenced() -> Iterator[None]:
    """Silence transformers' loading reports and progress bars, and restore the host program's settings afterwards."""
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
