"""Tensors with no values stand in for a GPU's: a stray CPU tensor, or a wait for the device, shows as an error."""

import warnings
from contextlib import contextmanager
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class HostTensors(TorchDispatchMode):
    """Lists the operations that touch a host array. Reading a meta tensor's values fails by itself."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        tensors = [leaf for leaf in tree_leaves((arguments, options, result)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.is_cpu and tensor.ndim for tensor in tensors):
            self.operations.append(operation)
        return result


@contextmanager
def fake_gpu():
    """Tensors can be made on ``cuda:0``, and keep its rules for types and devices."""

    def moved(module, device, dtype):
        """torch's own would swap each real weight's insides with a fake one's, which it cannot."""
        for part in module.modules():
            for name, weight in part._parameters.items():
                part._parameters[name] = None if weight is None else weight.detach().to(device, dtype)
            for name, buffer in part._buffers.items():
                part._buffers[name] = None if buffer is None else torch.empty_like(buffer, device=device)
        return module

    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        mock.patch.object(torch.nn.Module, "to", moved),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Accessing the data pointer")
        yield
