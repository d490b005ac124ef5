"""An object that VOC calls difficult is not learned as absent."""

import json
import shutil

import numpy as np
import pytest
import torch

import gpu_hcp
from gpu_hcp.core.heads import Priors, fit_heads


def test_a_head_is_as_if_its_unsure_photos_were_not_there():
    generator = torch.Generator().manual_seed(0)
    inputs, evidence = torch.randn(300, 5, generator=generator), torch.randn(1, 300, 1, generator=generator)
    shown = inputs[:, :1] + evidence[0] + torch.randn(300, 1, generator=generator) > 0
    unsure = shown & (torch.arange(300)[:, None] % 2 == 0)
    kept, priors = ~unsure[:, 0], Priors(weight=0.5, bias=100, trust=100)
    found = fit_heads(inputs, evidence, shown & ~unsure, priors, unsure)
    for ours, expected in zip(found, fit_heads(inputs[kept], evidence[:, kept], shown[kept], priors), strict=True):
        assert torch.allclose(ours, expected, atol=0.02)


@pytest.mark.parametrize("refine", ["none", "learned"])
@pytest.mark.parametrize("method", ["linear", "exemplar-svm"])
def test_a_concept_that_is_mostly_difficult_is_still_found(scenes, backbone, tmp_path, method, refine):
    coco = json.loads((scenes / "train.json").read_text())
    names = [each["name"] for each in coco["categories"]]
    shown = [{names[a["category_id"]] for a in coco["annotations"] if a["image_id"] == i["id"]} for i in coco["images"]]
    concept = min(names, key=lambda name: abs(sum(name in each for each in shown) - 20))
    holders = [number for number, each in enumerate(shown) if concept in each]
    hidden = set(holders) - set(holders[::3])

    def mean_score(folder, mark):
        folder.mkdir()
        photos = [shutil.copy(scenes / "images" / image["file_name"], folder) for image in coco["images"]]
        for number, (photo, own) in enumerate(zip(photos, shown, strict=True)):
            objects = [f"<object><name>{name}</name></object>" for name in sorted(own - {concept})]
            if concept in own:
                objects.append(mark if number in hidden else f"<object><name>{concept}</name></object>")
            (folder / photo).with_suffix(".xml").write_text(f"<annotation>{''.join(objects)}</annotation>")
        features = backbone if method == "linear" else "gist"
        model = gpu_hcp.train(folder, method=method, features=features, refine=refine, device="cpu")
        return np.mean(model.scores([photos[number] for number in sorted(hidden)])[1][:, model.concepts.index(concept)])

    difficult = mean_score(tmp_path / "difficult", f"<object><name>{concept}</name><difficult>1</difficult></object>")
    assert difficult > 0.5 > mean_score(tmp_path / "absent", "")
