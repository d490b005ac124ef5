"""Writes ``released/format-N/``: models and indexes of this format, and what this release makes of them.

Run it once for each new format version. ``test_released.py`` holds every later release to these files.
"""

import inspect
import io
import json
import os
import shutil
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import gpu_hcp
from gpu_hcp.backbones.checkpoint import Checkpoint
from gpu_hcp.cli.entry import build_parser
from gpu_hcp.core.store import Entry, Store
from gpu_hcp.index.manifest import FORMAT_VERSION
from gpu_hcp.index.relocation import Relocation
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.lookup import columns_at
from scenes import write_scenes

RELEASED = Path(__file__).with_name("released")
ROOT = "/photos"
METHODS = {
    "exemplar-svm": ("classic", "walk"),
    "generative": ("hf:backbone", "none"),
    "apriori-conf": ("blobs", "learned"),
    "apriori-dd": ("blobs", "none"),
    "linear": ("hf:backbone", "learned"),
    "zero-shot": ("hf:backbone", "walk"),
}
INDEXES = "apriori-conf", "linear", "words"
MEMBERS = {
    "Model": "load save annotate scores embed_text refine info patterns concept_report network",
    "Index": "create open update add_signatures search annotations rescore verify info "
    "duplicates to_arrow tag teach answers least_sure merge refresh report",
}


def model_facts(model):
    facts = {
        "concepts": model.concepts,
        "scores": model.scores("photos")[1].tolist(),
        "thresholds": model.thresholds.tolist(),
        "ground_distance": model.ground_distance.tolist(),
        "walked": model.refine(np.eye(len(model.concepts))[:2]).tolist(),
        "patterns": model.patterns(),
        "report": model.concept_report(),
        "info": model.info(),
    }
    if model.has_patches:
        catalogue = Catalogue(Snapshot.latest(Path("linear.idx")), 1)
        rows = columns_at(catalogue, ["embedding", "code"], np.flatnonzero(catalogue.embedded).tolist())
        facts["scores_of_codes"] = model.score_embeddings(rows.embedding, codes=rows.code)["scores"].tolist()
    return facts


def index_facts(index):
    hits = index.search(signature=np.linspace(0.1, 0.9, len(index.model.concepts)), top=None)
    if index.info()["model"]["embedding_space"]:
        hits += index.search(like="photos/0.png", metric="fused", top=3)
    facts = {
        "rows": [vars(row) | {"tags": list(map(list, row.tags))} for row in index.annotations(top=16)],
        "hits": list(map(vars, hits)),
        "info": index.info(),
    }
    if facts["info"]["regions"]:
        offset = index._snapshot.manifest.generation_offset
        facts["changes"] = [[row.image, row.change] for row in index.annotations(since=offset + 2)]
        facts["by_regions"] = list(map(vars, index.search(text="boat", top=3)))
    return facts


def public_calls():
    calls = {name: getattr(gpu_hcp, name) for name in gpu_hcp.__all__ if name.islower()}
    return calls | {
        f"{kind}.{n}": getattr(getattr(gpu_hcp, kind), n) for kind, ns in MEMBERS.items() for n in ns.split()
    }


def signatures():
    """Each public call's parameters in order, with their kinds and defaults."""
    return {
        name: {each.name: [each.kind.name, repr(each.default)] for each in inspect.signature(call).parameters.values()}
        for name, call in public_calls().items()
    }


def surface():
    """The public names with their parameters, and the commands with their options."""
    calls = public_calls()
    commands = build_parser()._subparsers._group_actions[0].choices
    return (
        {"gpu_hcp": gpu_hcp.__all__}
        | {name: list(inspect.signature(call).parameters) for name, call in calls.items()}
        | {f"gpu-hcp {name}": list(parser._option_string_actions) for name, parser in commands.items()}
    )


def write_models(scenes):
    from tiny_backbones import write_siglip

    write_siglip(Path("backbone"))
    for method, (features, refine) in METHODS.items():
        # Few axes keep the files small.
        with (
            mock.patch("gpu_hcp.papers.feng_bhanu.features.classic.AXES", 2),
            mock.patch("gpu_hcp.tagging.regional.AXES", 8),
        ):
            model = gpu_hcp.train(scenes / "train.json", method=method, features=features, refine=refine, device="cpu")
        model.save(f"{method}.h5")
    gpu_hcp.train(scenes / "train.json", features="hf:backbone", add=["kite"], device="cpu").save("added.h5")
    options = {"method": "zero-shot", "vocabulary": ["boat", "Sea", "sky", "kite"], "device": "cpu"}
    words = gpu_hcp.train(features="hf:backbone", **options)
    (index := gpu_hcp.Index.create(scenes / "words.idx", words)).update(scenes / "images")
    gpu_hcp.train(index=index, **options).save("own-tags.h5")
    words.save("words.h5")


def write_index(method):
    """With a failure, a replaced row, a removed one, a tar member and a row that has no file; one with lessons too."""
    index = gpu_hcp.Index.create(folder := Path(f"{method}.idx"), gpu_hcp.Model.load(f"{method}.h5", "cpu"))
    Path("photos/bad.jpg").write_text("no photo")
    shutil.copy("photos/2.png", "photos/gone.png")
    index.update("photos")
    os.utime("photos/1.png", (1, 1 + len(method)))
    os.remove("photos/gone.png")
    index.update("photos", prune=True)
    if method == "words":
        index.teach("our thing", yes=["photos/0.png", Image.open("photos/1.png").rotate(90)], no="photos/2.png")
        index.teach("boat", no="photos/3.png")
    index.add_signatures(["made elsewhere"], np.linspace(0.9, 0.1, len(index.model.concepts))[None])
    Path("photos/bad.jpg").unlink()
    del index  # Or its mark would keep the replaced files.
    with mock.patch.object(Store, "entry", return_value=Entry.FOLDER):
        Relocation(Snapshot.latest(folder), "photos", ROOT).commit()


def main():
    os.environ["GPU_HCP_DTYPE"] = "float32"
    # The files are made elsewhere, as an index remembers the paths that it had.
    with (
        tempfile.TemporaryDirectory() as scenes,
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        # Relative, so that it is found in any checkout.
        mock.patch.object(Checkpoint, "named", lambda name, named=Checkpoint.named: named(name)._replace(name=name)),
    ):
        os.mkdir("photos")
        write_scenes(Path(scenes), train=24, test=26)
        write_models(Path(scenes))
        for number, photo in enumerate(sorted(Path(scenes, "images").iterdir())[::10]):
            Image.open(photo).reduce(2).save(f"photos/{number}.png")
        with tarfile.open("photos/shard.tar", "w", format=tarfile.USTAR_FORMAT) as shard:
            member, content = tarfile.TarInfo("key.png"), Path("photos/4.png").read_bytes()
            member.size = len(content)
            shard.addfile(member, io.BytesIO(content))
        Path("photos/4.png").unlink()
        for method in INDEXES:
            write_index(method)
        expected = {path.name: model_facts(gpu_hcp.Model.load(path, "cpu")) for path in Path().glob("*.h5")}
        expected |= {path.name: index_facts(gpu_hcp.Index.open(path, "cpu")) for path in Path().glob("*.idx")}
        Path("expected.json").write_text(json.dumps(expected | {"surface": surface()}, sort_keys=True) + "\n")
        Path("signatures.json").write_text(json.dumps(signatures()) + "\n")
        shutil.copytree(folder, RELEASED / f"format-{FORMAT_VERSION}")


if __name__ == "__main__":
    main()
