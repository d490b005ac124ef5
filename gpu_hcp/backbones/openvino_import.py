"""Imports OpenVINO without its model converter, whose import reports usage over the network."""

import sys
from functools import cache
from importlib import import_module
from typing import Any

_CONVERTER = "openvino.tools.ovc"


@cache
def openvino() -> Any:
    """Return the ``openvino`` package."""
    if "openvino" in sys.modules:
        return import_module("openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]  # The package expects that this import can fail.
    try:
        package: Any = import_module("openvino")
    finally:
        del sys.modules[_CONVERTER]

    def convert_model(*arguments: Any, **options: Any) -> Any:
        """Import the converter on demand, for a host program that uses it."""
        return import_module(_CONVERTER).convert_model(*arguments, **options)

    package.convert_model = convert_model
    return package
