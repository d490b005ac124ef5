"""Our SigLIP image tower against transformers', with norms and biases that are not trivial, as trained ones are."""

from dataclasses import replace

import pytest
import torch
import transformers

from gpu_hcp.backbones.siglip_weights import FoldedTower
from gpu_hcp.backbones.spec import PRESETS
from gpu_hcp.backbones.torch_siglip import SiglipImageTower

MEAN, DEVIATION = (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)


def network(side, activation="gelu_pytorch_tanh"):
    torch.manual_seed(0)
    shape = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 3, "num_attention_heads": 3}
    config = transformers.SiglipVisionConfig(image_size=side, patch_size=8, hidden_act=activation, **shape)
    tower = transformers.SiglipVisionModel(config).eval().requires_grad_(False)
    for name, values in tower.named_parameters():
        if "norm" in name or name.endswith("bias"):
            values.normal_(float(name.endswith("weight")), 0.3)
    return getattr(tower, "vision_model", tower)


def both(tower, side, device, dtype, rotated=False):
    """Our embeddings and transformers', each [photos, 1 + patches, width]."""
    pixels = torch.randint(256, (5, side, side, 3), dtype=torch.uint8)
    output = tower(((pixels / 255 - torch.tensor(MEAN)) / torch.tensor(DEVIATION)).permute(0, 3, 1, 2))
    alone = tower.head(output.last_hidden_state.reshape(-1, 1, 48)).view(5, -1, 48)
    spec = replace(PRESETS["balanced"], input_side=side, grid=side // 8, image_mean=MEAN, image_std=DEVIATION)
    folded = FoldedTower.of_module(tower, rotated)
    whole, patches = SiglipImageTower(folded, spec, device, dtype)(pixels.to(device))
    ours = torch.cat([whole[:, None], patches], 1).float().cpu()
    if rotated:
        ours = ours @ torch.from_numpy(folded.rotation.weight)
    return ours, torch.cat([output.pooler_output[:, None], alone], 1)


@pytest.mark.parametrize(
    ("side", "activation", "rotated"),
    [(32, "gelu_pytorch_tanh", False), (32, "gelu_pytorch_tanh", True), (38, "quick_gelu", False)],
)
def test_it_gives_what_transformers_gives_for_the_photo_and_for_each_patch_alone(side, activation, rotated, device):
    ours, theirs = both(network(side, activation), side, device, torch.float32, rotated)
    torch.testing.assert_close(ours, theirs, atol=1e-4 if device == "cpu" else 3e-3, rtol=0)


def test_bfloat16_changes_little(device):
    ours, theirs = both(network(32), 32, device, torch.bfloat16)
    assert (ours - theirs).norm() < 0.05 * (theirs - theirs.mean((0, 1))).norm()
