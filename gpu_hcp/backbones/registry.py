"""The registry of backbones and presets. CONTRIBUTING.md shows how to add one.

It imports nothing heavy, as ``--help`` lists its names.
"""

from dataclasses import dataclass

_BILINEAR, _BICUBIC = 2, 3  # Pillow's resampling filters.


@dataclass(frozen=True)
class BackboneInfo:
    """A checkpoint that ``--features`` knows by name, and how photos and texts are prepared for it.

    These facts are written out, so that a run whose weights are converted already needs nothing from the hub's
    library. A test compares them with the checkpoint's own files. The defaults are those of SigLIP.
    """

    name: str
    checkpoint: str
    """A repository on the Hugging Face Hub, or a folder."""
    revision: str
    input_side: int = 224
    patch_size: int | None = 16
    """None if the backbone has no attention-pooling head, which is what gives each patch an embedding of its own."""
    image_mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    image_std: tuple[float, ...] = (0.5, 0.5, 0.5)
    resample: int = _BILINEAR
    reads_text: bool = True
    lower_case: bool = True
    runs_in_int8: bool = False
    """Whether its accuracy on the int8 CPU runtime has been measured, so that it runs there by default."""


@dataclass(frozen=True)
class TextLimits:
    """The largest distances at which a photo likely shows a text. docs/methods.md says how they were chosen."""

    name: float
    sentence: float
    """These two are for the metric ``regions``."""
    cosine: float


@dataclass(frozen=True)
class Preset:
    """A value of ``--preset``: a backbone at one resolution, with the calibration of its zero-shot scores."""

    name: str
    backbone: BackboneInfo
    input_side: int
    score_offset: float
    """The constant term of a concept's log-odds in the first stage. docs/tagging.md says how it is fitted."""
    text_limits: TextLimits | None = None


SIGLIP_2 = BackboneInfo(
    "siglip2", "google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", runs_in_int8=True
)
SIGLIP_2_384 = BackboneInfo(
    "siglip2-384",
    "google/siglip2-base-patch16-384",
    "f775b65a79762255128c981547af89addcfe0f88",
    input_side=384,
    runs_in_int8=True,
)
SIGLIP = BackboneInfo(
    "siglip", "google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed", resample=_BICUBIC
)
DINO_V2 = BackboneInfo(
    "dinov2",
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    patch_size=None,
    image_mean=(0.485, 0.456, 0.406),
    image_std=(0.229, 0.224, 0.225),
    resample=_BICUBIC,
    reads_text=False,
    lower_case=False,
)

_PRESETS = (
    Preset("balanced", SIGLIP_2, input_side=224, score_offset=5.0, text_limits=TextLimits(0.955, 0.89, 0.885)),
    Preset("fast", SIGLIP_2, input_side=160, score_offset=5.4, text_limits=TextLimits(0.955, 0.89, 0.885)),
    Preset("accurate", SIGLIP_2_384, input_side=384, score_offset=5.0, text_limits=TextLimits(0.955, 0.89, 0.885)),
)
DEFAULT_PRESET = "balanced"
PRESETS = {preset.name: preset for preset in _PRESETS}
BACKBONES = {backbone.name: backbone for backbone in (*(preset.backbone for preset in _PRESETS), SIGLIP, DINO_V2)}
