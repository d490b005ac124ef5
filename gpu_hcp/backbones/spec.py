"""The full specification of a backbone: its weights, and how photos and texts are preprocessed for it."""

from dataclasses import asdict, dataclass
from typing import Any

from PIL.Image import Resampling

from gpu_hcp.backbones import registry
from gpu_hcp.backbones.checkpoint import Checkpoint
from gpu_hcp.backbones.registry import SIGLIP_2, BackboneInfo
from gpu_hcp.core.errors import InputError
from gpu_hcp.core.hdf5 import Tree

Colour = tuple[float, ...]


@dataclass(frozen=True)
class ModelSpec:
    """A backbone as a model file stores it. The defaults are those of model format 1, which lacks those fields."""

    name: str
    revision: str
    input_side: int
    image_mean: Colour
    image_std: Colour
    """Like ``image_mean``, it applies to pixel values from 0 to 1."""
    reads_text: bool
    resample: int = int(Resampling.BILINEAR)
    """Pillow's number of the filter that resizes a photo to a square."""
    grid: int = 0
    """The number of patches along each side, or 0 if the backbone gives no patch embeddings."""
    resized: bool = False
    """Whether ``input_side`` differs from the checkpoint's, so that the position embeddings are resized."""
    lower_case: bool = False
    text_masks: bool = False
    """Whether the text tower gets an attention mask, if its tokenizer makes one."""
    managed: bool = False
    """Whether photos' colour profiles are applied."""

    @classmethod
    def named(cls, features: str, preset: str | None = None) -> "ModelSpec":
        """Return the spec of ``preset`` if given, else of ``features``: a built-in name or ``hf:NAME_OR_FOLDER``."""
        if preset is not None:
            return PRESETS[preset]
        return BUILT_IN.get(features) or cls.read(Checkpoint.named(features.removeprefix("hf:")))

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> "ModelSpec":
        """Build the spec from the checkpoint's own configuration files."""
        config, settings = checkpoint.settings("config.json"), checkpoint.image_settings()
        side, siglip = _input_side(settings, checkpoint.name), config.get("model_type") == "siglip"
        normalised = settings.get("do_normalize", True) and "image_mean" in settings
        white = round(255 * settings.get("rescale_factor", 1 / 255), 9) if settings.get("do_rescale", True) else 255
        mean, deviation = (settings["image_mean"], settings["image_std"]) if normalised else (0.0, 1.0)
        vision = config.get("vision_config") or {}
        grid = side // vision.get("patch_size", 16) if siglip and vision.get("vision_use_head", True) else 0
        return cls(
            *checkpoint,
            input_side=side,
            image_mean=_colour(mean, white),
            image_std=_colour(deviation, white),
            reads_text="text_config" in config,
            resample=int(settings.get("resample", cls.resample)),
            grid=grid if grid > 1 else 0,
            lower_case=siglip,
            text_masks=True,
            managed=True,
        )

    @classmethod
    def from_state(cls, tree: Tree) -> "ModelSpec":
        fields = {name: tree[name] for name in cls.__dataclass_fields__ if name in tree}
        fields.update((name, tuple(tree[name])) for name in ("image_mean", "image_std"))
        fields.setdefault("managed", "resample" in tree)
        return cls(**fields)

    def state(self) -> Tree:
        return asdict(self)

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.name, self.revision)

    @property
    def space(self) -> str:
        """The name of the embedding space. Embeddings compare only if weights and preprocessing are the same."""
        marks = []
        if self.resample != Resampling.BILINEAR:
            marks.append(Resampling(self.resample).name.lower())
        if self.resized:
            marks.append(f"{self.input_side}px")
        # The bare name is that of format 1, which ignores profiles, and also that of the default preset.
        if self.managed and not marks and self.checkpoint != (SIGLIP_2.checkpoint, SIGLIP_2.revision):
            marks = ["srgb"]
        return "/".join([self.checkpoint.space, *marks])

    @property
    def preset(self) -> str | None:
        """The name of the preset that equals this spec, if any."""
        return next((name for name, spec in PRESETS.items() if spec == self), None)


def _colour(value: Any, white: float) -> Colour:
    """Return a mean or deviation for each of three channels, rescaled to pixel values from 0 to 1."""
    return tuple(part / white for part in (value if isinstance(value, list) else [value] * 3))


def _input_side(settings: Tree, name: str) -> int:
    size = settings.get("crop_size") if settings.get("do_center_crop") else settings.get("size")
    side = size.get("height", size.get("shortest_edge")) if isinstance(size, dict) else size
    if not isinstance(side, int):
        raise InputError(f"{name} does not state a fixed picture size. Give a backbone that does")
    return side


def _registered(backbone: BackboneInfo, input_side: int) -> ModelSpec:
    return ModelSpec(
        backbone.checkpoint,
        backbone.revision,
        input_side,
        backbone.image_mean,
        backbone.image_std,
        backbone.reads_text,
        backbone.resample,
        grid=input_side // backbone.patch_size if backbone.patch_size else 0,
        resized=input_side != backbone.input_side,
        lower_case=backbone.lower_case,
        text_masks=True,
        managed=True,
    )


BUILT_IN = {name: _registered(info, info.input_side) for name, info in registry.BACKBONES.items()}
PRESETS = {name: _registered(preset.backbone, preset.input_side) for name, preset in registry.PRESETS.items()}
