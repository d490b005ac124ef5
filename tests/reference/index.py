"""Reads an index from the description in docs/index-format.md alone."""

import hashlib
import json
import os
from itertools import islice

import h5py
import numpy as np


def read_rows(folder):
    """Every live row as a dict, in stored order."""
    manifest = json.loads((folder / "manifest.json").read_text())
    checksum = manifest.pop("checksum")
    text = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    assert hashlib.sha256(text.encode()).hexdigest() == checksum
    assert (manifest["format"], manifest["format_version"]) == ("gpu-hcp-index", 2)
    rows = []
    for entry in manifest["shards"]:
        file = folder / entry["file"]["name"]
        assert hashlib.sha256(file.read_bytes()).hexdigest() == entry["file"]["sha256"]
        with h5py.File(file) as shard:
            columns = {name: shard[name][...] for name in shard}
            reasons = json.loads(shard.attrs["reasons"])
        if entry["embeddings"]:
            file = folder / entry["embeddings"]["name"]
            assert hashlib.sha256(file.read_bytes()).hexdigest() == entry["embeddings"]["sha256"]
            with h5py.File(file) as stored:
                columns["embedding"] = stored["embedding"][...]
        paths = bytes(columns["path"]).split(b"\0")
        start = 0
        for number in range(entry["images"] + entry["failures"]):
            row = {
                "image": os.path.join(entry["roots"][columns["root"][number]] or "", os.fsdecode(paths[number])),
                "size": int(columns["size"][number]),
                "mtime_ns": int(columns["mtime_ns"][number]),
            }
            if number < entry["images"]:
                end = start + int(columns["score_count"][number])
                row["content_hash"] = bytes(columns["content_hash"][number]).hex()
                row["concepts"] = columns["concept"][start:end].tolist()
                row["scores"] = columns["score"][start:end].tolist()
                start = end
                if entry["embeddings"]:
                    row["embedding"] = columns["embedding"][number].tolist()
            else:
                row["reason"] = reasons[number - entry["images"]]
            if number not in entry["dead"]:
                rows.append(row)
    return rows


def read_code(code, regions, cells, width):
    """Embeddings [cells, width] and totals [cells], from a photo's code."""
    scales, rest = np.frombuffer(code, "<f2", 3 + 2 * regions), iter(code[2 * (3 + 2 * regions) :].tolist())

    def levels(planes, rows, columns):
        total = np.zeros(rows * columns)
        for plane in range(planes):
            bits = [byte >> bit & 1 for byte in islice(rest, -(-len(total) // 8)) for bit in range(8)]
            total += 2**plane * np.array(bits[: len(total)])
        return total.reshape(rows, columns)

    mean, vectors = scales[0] * (levels(4, 1, width) - 7.5), (levels(2, regions, width) - 1.5) / width
    shares = scales[3 : 3 + regions, None] + scales[3 + regions :, None] * levels(3, regions, cells)
    return mean + shares.T @ vectors, scales[1] + scales[2] * levels(8, 1, cells)[0]
