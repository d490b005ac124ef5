"""Measures reading from an S3 server that adds 50 ms to each request. Server, proxy and client share the CPU."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path

import s3fs

import gpu_hcp
from benchmarks.support import object_store, stand_ins
from benchmarks.support.harness import at_least, at_most, check, data_folder, finish, race, run_command
from gpu_hcp.index.locks import is_locked
from gpu_hcp.readers import Finder, Sources
from gpu_hcp.readers.batch import Rebatcher
from gpu_hcp.readers.examining import hash_files
from gpu_hcp.workers import WorkerPool
from gpu_hcp_kernels.threads import thread_count

INDEXED, MANY, BATCH = 256, 20_000, 512
AT_ONCE = 64, 128, 256


def ours(url: str) -> list[bytes]:
    """List, fetch and hash the objects as the data loader's workers do, with a GPU's batch size."""
    portions = Rebatcher(Finder(url).runs())
    with closing(WorkerPool(thread_count())) as pool:
        pieces = iter(lambda: portions.take(BATCH // thread_count()).sources.runs, [])
        jobs = [pool.submit(hash_files, Sources(runs)) for runs in pieces]
        return [file.hashes.content for file in chain.from_iterable(map(pool.result, jobs))]


def script(url: str, at_once: int) -> list[bytes]:
    """Do the same with s3fs, with one connection for each request in flight and no request for an object's size."""
    files = s3fs.S3FileSystem(
        config_kwargs={"max_pool_connections": at_once}, max_concurrency=1, use_listings_cache=False
    )
    keys = files.find(url)
    contents = files.cat_ranges(keys, None, None, batch_size=at_once)
    return [hashlib.sha256(each).digest()[:16] for each in contents]


def with_a_restart(store: object_store.Store, url: str, model: Path, out: Path) -> dict:
    """Run ``index``, stop the server for 5 s a tenth of the way through, and return the command's summary."""
    command = [sys.executable, "-m", "gpu_hcp", "index", url, "--model", model, "--out", out, "--quiet"]
    store.requests()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        fetched = 0
        while (fetched := fetched + store.requests()["GET"]) < MANY // 10:
            time.sleep(0.1)
        store.stop()
        time.sleep(5)
        check(is_locked(out), "the job to be under way")
        store.start()
        return json.loads(job.communicate()[0])


def main() -> None:
    with tempfile.TemporaryDirectory() as name, object_store.running(folder := Path(name)) as store:
        everyday, small = (
            sorted((data_folder() / "everyday/images").iterdir()),
            sorted((data_folder() / "corel5k/images").iterdir()),
        )
        (folder / "few").mkdir()
        store.files.mkdir("photos")
        store.files.pipe(
            {
                f"photos/few/{Path(shutil.copy(each, folder / 'few')).name}": each.read_bytes()
                for each in everyday[:INDEXED]
            }
        )
        store.files.pipe(
            {f"photos/many/{n // 1000:02}/{n:05}.jpg": small[n % len(small)].read_bytes() for n in range(MANY)},
            batch_size=16,
        )
        store.files.pipe(
            {f"photos/read/{n:04}.jpg": everyday[n % len(everyday)].read_bytes() for n in range(4096)}, batch_size=16
        )

        def index(images: object, out: Path) -> None:
            shutil.rmtree(out, ignore_errors=True)
            run_command("index", images, "--out", out)

        places = {"disk": folder / "few", "store": "s3://photos/few"}
        indexing = race({what: partial(index, images, folder / what) for what, images in places.items()}, rounds=2)
        rows = [
            [(p.path, p.content_hash, p.tags) for p in gpu_hcp.Index.open(folder / what).annotations()]
            for what in places
        ]
        check(rows[0] == rows[1], "the same rows")

        readers = {"ours": partial(ours, "s3://photos/read")} | {
            f"s3fs, {n}": partial(script, "photos/read", n) for n in AT_ONCE
        }
        check(readers["ours"]() == readers["s3fs, 64"](), "the same contents")
        reading = {what: 4096 / times["median"] for what, times in race(readers, rounds=3).items()}

        features = stand_ins.write_backbone(folder / "backbone", "tiny siglip")
        gpu_hcp.train(method="zero-shot", features=features, vocabulary=["sea", "sky"]).save(folder / "tiny.h5")
        restarted = with_a_restart(store, "s3://photos/many", folder / "tiny.h5", folder / "many")
        store.requests()
        rerun = run_command("index", "s3://photos/many", "--out", folder / "many")
        requests = store.requests()
        check(json.loads(rerun.out)["unchanged"] == MANY, "every object to be unchanged")
    targets = [
        at_least("indexing, beside the disk", indexing["disk"]["median"] / indexing["store"]["median"], 0.85),
        at_least(
            "reading, beside s3fs", reading["ours"] / max(rate for what, rate in reading.items() if what != "ours"), 0.9
        ),
        at_most("a rerun's other requests than listings", requests.total() - requests["LIST"], 0),
        at_most("photos lost or failed in a restart", MANY - restarted["indexed"], 0),
    ]
    figures = {
        "indexing_seconds": indexing,
        "objects_per_second": reading,
        "rerun": {"seconds": rerun.seconds, **requests},
    }
    finish("stores", figures, targets, ("s3fs",))


if __name__ == "__main__":
    main()
