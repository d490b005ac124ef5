"""Every public call has an example in its docstring, and the examples run."""

import doctest
import shutil

import numpy as np
import pytest

import gpu_hcp
from gpu_hcp.backbones import spec
from write_released import public_calls

CALLS = public_calls()


@pytest.fixture
def home(scenes, backbone, linear_path, photos, tmp_path, monkeypatch):
    tiny = spec.ModelSpec.named(backbone)
    for table, name in ((spec.BUILT_IN, "siglip2"), (spec.PRESETS, "balanced"), (spec.PRESETS, "fast")):
        monkeypatch.setitem(table, name, tiny)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").symlink_to(scenes / "images")
    shutil.copy(scenes / "train.json", "labels.json")
    gpu_hcp.Index.create("photos.idx", gpu_hcp.Model.load(shutil.copy(linear_path, "scenes.h5"))).update(photos)


@pytest.mark.parametrize("name", CALLS)
def test_the_example_of_a_public_call(name, home):
    text = CALLS[name].__doc__
    example = doctest.DocTestParser().get_doctest(text, {"gpu_hcp": gpu_hcp, "np": np}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert (failed, attempted > 0) == (0, True)
