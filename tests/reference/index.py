"""Reads an index from the description in docs/index-format.md alone."""

import hashlib
import json
import os
import struct
from itertools import islice

import numpy as np
import xxhash


def read_manifest(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    checksum = manifest.pop("checksum")
    text = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    assert hashlib.sha256(text.encode()).hexdigest() == checksum
    assert (manifest["format"], manifest["format_version"]) == ("gpu-hcp-index", 3)
    return manifest


def read_directory(content):
    """With the start of the data."""
    magic, length, checksum = struct.unpack_from("<16sQQ", content)
    text = content[32 : 32 + length]
    assert (magic, xxhash.xxh3_64_intdigest(text)) == (b"gpu-hcp columns\n", checksum)
    assert content.endswith(text + content[:32])
    return json.loads(text), -(-(32 + length) // 64) * 64


def read_columns(path):
    """Each column as a list of its rows' arrays."""
    content = path.read_bytes()
    (directory, start), columns = read_directory(content), {}
    count = directory["rows"]
    for name, column in directory["columns"].items():
        ragged, at, rows = column["lengths_offset"] is not None, start + column["offset"], []
        lengths = np.frombuffer(content, "<u4", count, start + column["lengths_offset"]) if ragged else None
        for row in range(count):
            shape = [int(lengths[row])] if ragged else column["shape"]
            rows.append(np.frombuffer(content, column["dtype"], int(np.prod(shape)), at).reshape(shape))
            at += rows[-1].nbytes
        step, checksums = column["block_rows"], np.frombuffer(bytes.fromhex(column["checksums"]), "<u8")
        for first, checksum in zip(range(0, count, step), checksums, strict=True):
            seed = xxhash.xxh3_64_intdigest(lengths[first : first + step].tobytes()) if ragged else 0
            assert xxhash.xxh3_64_intdigest(b"".join(r.tobytes() for r in rows[first : first + step]), seed) == checksum
        columns[name] = rows
    return columns


def read_rows(folder, kinds=("photos", "failures")):
    """Every live row as a dict, in stored order."""
    rows = []
    for entry in (entry for entry in read_manifest(folder)["segments"] if entry["kind"] in kinds):
        columns = {}
        for file in entry["files"].values():
            content = (folder / file["name"]).read_bytes()
            assert (len(content), xxhash.xxh3_64_hexdigest(content)) == (file["size"], file["checksum"])
            columns |= read_columns(folder / file["name"])
        for number in (n for n in range(entry["rows"]) if not int(entry["dead"], 16) >> n & 1):
            row = {name: column[number].tolist() for name, column in columns.items()}
            row["image"] = os.path.join(entry["roots"][row.pop("root")] or "", os.fsdecode(bytes(row.pop("path")[:-1])))
            row["generation"] = row["generation"] or entry["generation"]
            if "score" in row:
                row["concepts"] = row.pop("concept") + row.pop("more_concept")
                row["scores"] = row.pop("score") + row.pop("more_score")
            if "content_hash" in row:
                row["content_hash"] = bytes(row["content_hash"]).hex()
            if "position" in row:
                row["position"] = None if np.isnan(row["position"][0]) else row["position"]
            if "sharpness" in row:
                row["sharpness"] = None if np.isnan(row["sharpness"]) else row["sharpness"]
            if "reason" in row:
                row["reason"] = bytes(row["reason"][:-1]).decode()
            rows.append(row)
    return rows


def changes_since(folder, generation):
    """The photos that were added, updated and removed after it."""
    manifest = read_manifest(folder)
    generation -= manifest["generation_offset"] if generation else 0
    assert manifest["oldest_generation"] <= generation <= manifest["generation"]
    now = {row["image"]: row["generation"] for row in read_rows(folder, ["photos"])}
    gone = {row["image"] for row in read_rows(folder, ["removals"]) if row["generation"] <= generation < row["removed"]}
    added = {image for image, born in now.items() if born > generation and image not in gone}
    updated = {image for image, born in now.items() if max(born, manifest["rescored"]) > generation} - added
    return added, updated, gone - set(now)


def spot_of(folder, column, row=0):
    """The file of the first segment that has the column, and the offset there of a byte in the row's block."""
    for entry in read_manifest(folder)["segments"]:
        for path in (folder / file["name"] for file in entry["files"].values()):
            directory, start = read_directory(path.read_bytes())
            if column in directory["columns"]:
                before = sum(values.nbytes for values in read_columns(path)[column][:row])
                return path, start + directory["columns"][column]["offset"] + before
    raise KeyError(column)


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
