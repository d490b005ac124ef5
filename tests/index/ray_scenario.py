"""What ``test_ray.py`` runs inside a network namespace of its own: ``ray_scenario.py PHOTOS MODEL FOLDER``."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

import psutil
from ray.cluster_utils import Cluster

import stores
from tables import write_table

PHOTOS, MODEL, FOLDER = sys.argv[1], sys.argv[2], Path(sys.argv[3])
# Small jobs, and a pause after each commit, so that there is a middle to be killed in. It cannot fetch objects.
DRIVER = """
import sys, time
from gpu_hcp.cli import main
from gpu_hcp.core import remote
from gpu_hcp.index import ray_executor, writer
del remote.Remote.read
ray_executor.JOB_PHOTOS, change = dict.fromkeys(ray_executor.JOB_PHOTOS, 8), writer.Writer.change
writer.Writer.change = lambda *how: change(*how) or time.sleep(0.1)
sys.exit(main())
"""


def start(name, *options, photos=PHOTOS):
    command = ["index", photos, "--model", MODEL, "--out", FOLDER / name, "--executor", "ray", "--quiet", *options]
    return subprocess.Popen([sys.executable, "-c", DRIVER, *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def finish(driver):
    out, err = driver.communicate(timeout=600)
    return {"code": driver.returncode, "counts": json.loads(out or "{}"), "err": err.decode()}


def wait_for_a_commit(driver, name):
    manifest = FOLDER / name / "manifest.json"
    while not (manifest.exists() and json.loads(manifest.read_text())["segments"]):
        assert driver.poll() is None, finish(driver)
        time.sleep(0.01)


def workers():
    """The actors of this script's own cluster, with the raylet that each belongs to."""
    found = []
    for process in psutil.Process().children(recursive=True):
        try:
            if "MapWorker" in " ".join(process.cmdline()):
                found.append((process.pid, process.ppid()))
        except psutil.Error:
            continue
    return found


def filled_store():
    store = stores.S3()
    os.environ |= stores.environment(store.port)
    store.client.create_bucket(Bucket="photos")
    store.put("photos", {f"1/{path.name}": path for path in Path(PHOTOS, "1").iterdir()})
    images = [path.read_bytes() for path in sorted(Path(PHOTOS, "0").iterdir())[:20]]
    store.put("photos", {"table.parquet": write_table(FOLDER / "table.parquet", 6, image=images)})
    return store


def follow_the_recipe(address):
    """Runs the manual's ``map_batches`` on the photos of one folder, with actors that fit this cluster's nodes."""
    page = (Path(__file__).parents[2] / "docs/in-memory.md").read_text()
    recipe = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1].replace("CPUS = 4", "CPUS = 1")
    (home := FOLDER / "recipe").mkdir()
    (home / "photos").symlink_to(Path(PHOTOS, "1"))
    (home / "words.h5").symlink_to(MODEL)
    environment = os.environ | {"RAY_ADDRESS": address}
    return subprocess.run(
        [sys.executable, "-c", recipe], cwd=home, env=environment, capture_output=True, text=True
    ).stderr


def main():
    results, store = {"local": finish(start("local"))}, filled_store()
    node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 10**8}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        address = ("--ray-address", cluster.address)
        driver = start("worker killed", *address)
        wait_for_a_commit(driver, "worker killed")
        while len(actors := workers()) < 2:
            assert driver.poll() is None, finish(driver)
            time.sleep(0.01)
        os.kill(actors[0][0], signal.SIGKILL)
        results["worker killed"] = finish(driver) | {"nodes": len({raylet for _, raylet in actors})}

        driver = start("driver killed", *address)
        wait_for_a_commit(driver, "driver killed")
        driver.kill()
        driver.wait()
        results["driver killed"] = finish(start("driver killed", *address))
        results["store"] = finish(start("store", *address, photos="s3://photos"))
        results["recipe"] = follow_the_recipe(cluster.address)
        results["no gpu"] = finish(start("no gpu", *address, "--device", "cuda"))

        # Ray takes a node's word for its GPUs, and gives each actor the number of one.
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        cluster.add_node(**node | {"num_cpus": 2, "num_gpus": 2})
        results["two gpus"] = finish(start("two gpus", *address))
    finally:
        cluster.shutdown()
        store.stop()
    (FOLDER / "results.json").write_text(json.dumps(results))


main()
