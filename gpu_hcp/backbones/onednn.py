"""Speeds up a bfloat16 network on the CPU with the oneDNN calls that ``torch.compile`` would choose.

Eager torch repacks a linear layer's weights on every call, and makes a second pass over the output for GELU.
"""

from functools import partial

import torch
from torch import Tensor, nn

_MLP_CLASSES = ("SiglipMLP", "Dinov2MLP")
"""Modules that are known to be ``fc2(activation_fn(fc1(x)))``."""
_GELUS = {"GELUActivation": "none", "GELUTanh": "tanh"}
_BATCH_SIZE_HINT = 1024


def has_bfloat16() -> bool:
    """Return whether oneDNN can multiply in bfloat16 on this CPU."""
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def packed(weight: Tensor) -> Tensor:
    """Return a linear layer's weight in the layout that ``linear`` multiplies fastest."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _BATCH_SIZE_HINT)


def linear(weight: Tensor, bias: Tensor | None, gelu: str | None, values: Tensor) -> Tensor:
    """Apply a linear layer with a ``packed`` weight, and then any ``gelu``, which names its approximation."""
    return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "gelu" if gelu else "none", [], gelu or "")


@torch.no_grad()
def pack_linear_layers(network: nn.Module) -> None:
    """Prepack the linear layers and fuse their GELUs, in place and for inference only.

    The original weights stay, as some modules use them directly.
    """
    if not has_bfloat16():
        return
    for parent in list(network.modules()):
        gelu = _GELUS.get(type(getattr(parent, "activation_fn", None)).__name__)
        for name, layer in list(parent.named_children()):
            if type(layer) is nn.Linear:
                fused = gelu if name == "fc1" and type(parent).__name__ in _MLP_CLASSES else None
                layer.forward = partial(linear, packed(layer.weight), layer.bias, fused)  # type: ignore[method-assign]
                if fused:
                    parent.activation_fn = nn.Identity()
