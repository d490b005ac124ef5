"""The commands as scripts and people meet them."""

import json
import os
import pty
import shlex
import shutil
import signal
import subprocess
import sys

import networkx as nx
import pytest

import gpu_hcp
from gpu_hcp.cli import entry
from gpu_hcp.cli import index as index_command

COMMAND = [sys.executable, "-m", "gpu_hcp"]


def modules_loaded_by(*words):
    script = (
        "import sys, atexit; atexit.register(lambda: print(*sys.modules)); import gpu_hcp.cli as c; sys.exit(c.main())"
    )
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


def test_from_labels_to_search(run, scenes, backbone, tmp_path):
    model, index, query = tmp_path / "m.h5", tmp_path / "i", scenes / "images/coast_060.jpg"
    trained = run("train", scenes / "train.json", "--features", backbone, "--out", model)
    assert all(row in trained.err for row in ("frequency prior", "without context", "with context", "<- kept"))
    assert (trained.fields["method"], len(trained.fields["by_concept"])) == ("linear", 9)
    assert run("evaluate", scenes / "test.json", "--model", model).fields["map"] > 0.8

    counts = run("index", scenes / "images", "--model", model, "--out", index).fields
    names = "found indexed metadata_only copies unchanged backfilled moved failed new_failed missing removed"
    names += " ignored seconds device generation dry_run"
    assert (list(counts), counts["found"], counts["indexed"]) == ([*names.split(), "removed_by_folder"], 84, 84)
    hits = run("search", index, "--like", query, "--with", "sea", "--top", 3).records
    assert [(hit["query"], hit["rank"]) for hit in hits] == [(str(query), rank) for rank in (1, 2, 3)]
    assert (hits[0]["image"], hits[0]["path"], len(hits[0]["content_hash"])) == (str(query), query.name, 32)
    assert len(run("search", index, "--text", "a boat", "--like", query).records) == 20
    confident = run("export", index, "--confident").records
    seas = {row["image"] for row in confident if "sea" in [tag["concept"] for tag in row["tags"]]}
    assert {hit["image"] for hit in run("search", index, "--with", "sea", "--all").records} == seas
    assert 24 <= len(seas) <= 32  # 28 photos show the sea
    assert run("search", index, "--with", "sea", "--with", "grass", "--with", "road").out == ""
    (tagged,) = run("annotate", query, "--model", model).records
    exported = next(row for row in run("export", index).records if row["image"] == str(query))
    assert [tag["concept"] for tag in exported["tags"]] == [tag["concept"] for tag in tagged["tags"]]

    (tmp_path / "words.txt").write_text("ship\nforest\n")
    refused = run("index", scenes / "images", "--vocabulary", tmp_path / "words.txt", "--out", index, code=1)
    assert "gpu-hcp rescore" in refused.err
    assert run("rescore", index, "--vocabulary", tmp_path / "words.txt").fields["concepts"] == 2
    assert "gpu-hcp rescore" in run("index", scenes / "images", "--model", model, "--out", index, code=1).err
    assert (
        run("index", scenes / "images", "--vocabulary", tmp_path / "words.txt", "--out", index).fields["unchanged"]
        == 84
    )
    described = run("info", index, "--verify").fields
    assert (described["images"], described["format_version"], described["calibrated"]) == (84, 3, False)


def test_a_broken_photo_is_named_and_the_rest_go_on(run, photos, model_path, tmp_path):
    (photos / "bad\x1b[2J.jpg").write_text("text")
    outcome = run("annotate", photos, "--model", model_path, "--quiet", code=3)
    assert len(outcome.records) == 6
    assert outcome.err.startswith(f"gpu-hcp: failed {photos}/bad\\x1b[2J.jpg: not a JPEG")
    assert outcome.err.count("\n") == 1
    command = "index", photos, "--model", model_path, "--out", tmp_path / "i"
    assert run(*command, code=3).fields["new_failed"] == 1
    assert run(*command).fields["failed"] == 1
    assert len(run("search", tmp_path / "i", "--like", photos, "--top", 1, code=3).records) == 6
    assert len(run("info", tmp_path / "i").fields["failed"]) == 1


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("anotate photos", 2, "Did you mean annotate?"),
        ("annotate photos --modle m.h5", 2, "Did you mean --model?"),
        ("annotate photos --model m.h5 --top 0", 2, "whole number"),
        ("annotate photos --model m.h5 --top 5 --confident", 2, "not allowed with"),
        ("annotate photos --model m.h5 --out tags.xlsx", 2, "does not end in"),
        ("annotate photos --model m.h5 --out no/tags.csv", 1, "there is no folder no"),
        ("annotate photos --model m.h5 --device cuda:99", 1, "--device cpu"),
        ("annotate photos --model m.h5 --device tpu", 2, "unknown device"),
        ("annotate photos --model photos/0.jpg --out t.csv", 1, "not a gpu-hcp model"),
        ("annotate nowhere --model m.h5 --out t.csv", 1, "no file or folder 'nowhere'"),
        ("annotate empty", 1, "no photos in empty"),
        ("annotate photos --vocabulary nowhere.txt", 1, "cannot read nowhere.txt"),
        ("index empty --model m.h5 --out new.idx", 1, "no photos in empty"),
        ("index photos --model m.h5 --out photos", 1, "holds other files"),
        ("index photos --out photos.idx --ray-address a:1", 2, "needs --executor ray"),
        ("index photos --out photos.idx --device cuda:99", 1, "--device cpu"),
        ("search photos --with sky", 1, "not an index"),
        ("search photos.idx", 2, "nothing to search for"),
        ("search photos.idx --with skye", 1, "Did you mean 'sky'?"),
        ("search photos.idx --text boat", 2, "needs embeddings"),
        ("search photos.idx --like bad.csv", 1, "cannot search with bad.csv"),
        ("export photos.idx --dry-run", 2, "need --xmp"),
        ("train bad.csv --out new.h5", 1, "bad.csv"),
        ("train bad.csv --out bad.csv", 2, "would overwrite"),
        ("train bad.csv --method svm --out new.h5", 2, "unknown method"),
        ("evaluate bad.csv", 2, "give --model"),
        ("patterns bad.csv", 1, "not a gpu-hcp model"),
    ],
)
def test_a_mistake_gives_one_message_and_writes_nothing(
    line, code, cause, run, index, model_path, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(model_path, "m.h5")
    os.mkdir("empty")
    (tmp_path / "bad.csv").write_text("just some words")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*") if path.is_file()}
    outcome = run(*line.split(), "--quiet", code=code)
    assert (outcome.out, outcome.err.count("\n")) == ("", 1)
    assert cause in outcome.err
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*") if path.is_file()} == before
    assert not os.path.exists("new.idx")


@pytest.mark.parametrize("command", entry.COMMANDS, ids=lambda command: command.__name__)
def test_every_example_in_the_help_parses(command, run):
    name = command.__name__.rpartition(".")[2]
    examples = [line for line in run(name, "--help").out.partition("examples:")[2].splitlines() if line]
    typed = [example.partition("gpu-hcp ")[2].partition(" |")[0].partition("   ")[0] for example in examples]
    runs = {entry.build_parser().parse_args(shlex.split(words)).run for words in typed}
    assert runs == ({command.run, index_command.run} if name == "merge" else {command.run})


def test_light_commands_do_not_wait_for_torch(index, photos, model_path, tmp_path):
    assert not modules_loaded_by("--help") & {"numpy", "torch"}
    folder = tmp_path / "photos.idx"
    for words in (
        ["info", folder],
        ["search", folder, "--with", "sky"],
        ["export", folder],
        ["index", photos, "--out", folder],
    ):
        assert not modules_loaded_by(*words) & {"torch", "numba"}


def test_a_closed_pipe_is_quiet(index, tmp_path):
    index.add_signatures(map(str, range(5000)), [[1] * 9] * 5000)
    with subprocess.Popen(
        [*COMMAND, "export", tmp_path / "photos.idx"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as job:
        job.stdout.readline()
        job.stdout.close()
        assert (job.stderr.read(), job.wait()) == (b"", 0)


def test_ctrl_c_leaves_no_traceback_and_no_half_file(model_path, photos, tmp_path):
    command = [*COMMAND, "annotate", "@-", "--model", model_path, "--out", tmp_path / "tags.csv"]
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), "text": True}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, **options) as job:
        seen = ""
        while "tagging" not in seen and job.poll() is None:
            seen += job.stderr.read(1)
        job.send_signal(signal.SIGINT)
        assert job.wait() == 130
        said = job.stderr.read()
    assert (said.endswith("gpu-hcp: interrupted\n"), "Traceback" in said) == (True, False)
    assert os.listdir(tmp_path) == ["photos"]


def test_a_terminal_gets_a_table(index, tmp_path):
    reader, terminal = pty.openpty()
    subprocess.run([*COMMAND, "search", tmp_path / "photos.idx", "--with", "sky"], stdout=terminal, check=True)
    lines = os.read(reader, 1 << 16).decode().splitlines()
    assert (lines[0].split(), len(lines)) == (["rank", "score", "image", "concepts"], 7)


def test_patterns(run, model_path, tmp_path):
    listed = run("patterns", model_path).records
    assert any({"sea", "boat", "sand"} <= set(row["concepts"]) and "car" not in row["concepts"] for row in listed)
    for name in ("p.json", "p.graphml"):
        run("patterns", model_path, "--out", tmp_path / name)
    assert json.loads((tmp_path / "p.json").read_text()) == listed
    graph = nx.read_graphml(tmp_path / "p.graphml")
    assert len(nx.descendants(graph, "root")) == len(listed) + 9


def test_bench(run, photos, model_path):
    figures = run("bench", photos, "--model", model_path, "--device", "cpu", "--limit", 4).fields
    assert (figures["images"], figures["device"], figures["dtype"]) == (4, "cpu", "float32")
    assert figures["runtime"] is None
    assert figures["megapixels"] == pytest.approx(128 * 96 / 1e6)
    assert figures["images_per_second"] == pytest.approx(4 / figures["seconds"])
    assert list(figures["stage_seconds"]) == ["decode", "features", "scorer", "context"]
    assert sum(figures["stage_seconds"].values()) <= figures["seconds"]
    assert figures["peak_memory_bytes"] > 10**8
    rates = figures["alone_per_second"]
    assert (list(rates), figures["limited_by"]) == (["reading", "decoding", "model"], min(rates, key=rates.get))


@pytest.mark.parametrize("installed", [True, False])
def test_info_tells_each_stages_path_and_what_to_install(run, installed, monkeypatch):
    from gpu_hcp.model import stage_report

    assert run("info", "--device", "cpu").fields["stages"]["EMD"] == "numba on cpu"
    monkeypatch.setenv("GPU_HCP_DTYPE", "bfloat16")
    monkeypatch.setattr("gpu_hcp.core.kernels._is_installed", lambda _: installed)
    stages = stage_report.stage_paths("cuda:0")
    for stage, path in (("mean shift", "CuPy on cuda:0"), ("EMD", "numba on cuda:0")):
        assert (stages[stage] == path) == installed != ("install gpu-hcp[cuda1" in stages[stage])


def test_info_names_the_presets_runtime_or_why_it_cannot_start(run, monkeypatch):
    from gpu_hcp.model import stage_report

    fields = run("info", "--device", "cpu").fields
    assert (fields["runtime"], fields["stages"]["presets"][:16]) == ("openvino", "OpenVINO in int8")
    monkeypatch.setattr(stage_report, "float_type", lambda: __import__("openvino_that_is_gone"))
    fields = run("info", "--device", "cpu").fields
    assert (fields["runtime"], "cannot start: No module" in fields["stages"]["presets"]) == ("torch", True)


def test_every_public_name_loads():
    assert all(callable(getattr(gpu_hcp, name)) for name in gpu_hcp.__all__)
