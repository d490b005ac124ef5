"""What tests need from outside Python. They skip without it, unless GPU_HCP_REQUIRE_ALL is set."""

import importlib
import os
import shutil

import pytest


def lacking(reason):
    (pytest.fail if os.environ.get("GPU_HCP_REQUIRE_ALL") else pytest.skip)(reason)


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or lacking(f"{names[0]} is not installed")


def module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return lacking(f"{name} is not installed")
