"""The manual's commands run, with a tiny backbone as the presets', and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

import gpu_hcp
from gpu_hcp.backbones import spec
from gpu_hcp.cli.entry import build_parser
from tables import write_table

TOP = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(TOP)): path.read_text() for path in [*sorted(TOP.glob("*.md")), *sorted(TOP.glob("docs/*.md"))]
}
# Other tests run these, with what they need: a store, Ray, a browser, the real backbone.
ELSEWHERE = re.compile(r"s3://|--executor ray|^serve|^info --verify|\$")
OWN_TESTS = "docs/walkthrough.md", "docs/recipes.md", "docs/clean-split.md"


def commands_in(text):
    """Up to any pipe, redirection or comment."""
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    command = re.compile(r"""(?:^|')gpu-hcp ((?:"[^"\n]*"|.)*?)(?= [|>#]|'\)?$|$)""", re.MULTILINE)
    found = map(command.findall, blocks)
    return [commands for commands in found if commands]


@pytest.fixture(scope="module")
def home(scenes, backbone, tmp_path_factory):
    home, tiny = tmp_path_factory.mktemp("manual"), spec.ModelSpec.named(backbone)
    with pytest.MonkeyPatch.context() as patch:
        for table, name in ((spec.BUILT_IN, "siglip2"), *((spec.PRESETS, name) for name in spec.PRESETS)):
            patch.setitem(table, name, tiny)
        patch.chdir(home)
        originals = sorted(shutil.copytree(scenes / "images", home / "photos").iterdir())
        (home / "more-vans").mkdir()
        loose = (
            "beach van-1 van-2 more-vans/a photos/beach photos/other-van photos/fox photos/cat photos/wedding street"
        )
        for number, name in enumerate(loose.split()):
            Image.open(originals[number]).resize((640, 480)).save(f"{name}.jpg")
        (home / "images").symlink_to(scenes / "images")
        for name, source in {"labels.json": "train.json", "test.json": "test.json", "test.csv": "test.csv"}.items():
            shutil.copy(scenes / source, name)
        for name in ("words", "birds", "our-words"):
            Path(f"{name}.txt").write_text("sea\nboat\nsky\nperson\ndog\nsnow\n")
        (home / "data").mkdir()
        write_table("data/train.parquet", image=[photo.read_bytes() for photo in originals[:3]])
        write_table("crawl.parquet", link=list(map(str, originals[:3])), uid=list("abc"))
        Path("unwanted.txt").write_text("snow\n")
        Path("tiere.txt").write_text("Hund\nKatze\n")
        Path("tags.txt").write_text("sea, boat\nsea, sky\n")
        gpu_hcp.train("labels.json").save("scenes.h5")
        gpu_hcp.train(method="zero-shot", vocabulary="words.txt").save("words.h5")
        gpu_hcp.Index.create("photos.idx", gpu_hcp.Model.load("words.h5")).update(home / "photos")
        shutil.copytree("photos.idx", "old.idx")
        yield home


BLOCKS = [(page, block) for page, text in PAGES.items() for block in commands_in(text)]


@pytest.mark.parametrize(("page", "block"), BLOCKS, ids=[f"{page} {block[0][:30]}" for page, block in BLOCKS])
def test_a_block_of_commands(page, block, home, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for each in home.iterdir():
        shutil.copytree(each, each.name) if each.suffix == ".idx" else Path(each.name).symlink_to(each)
    for command in block:
        since = f"--since {gpu_hcp.Index.open('photos.idx').generation}"
        words = shlex.split(re.sub(r'"?\$\w+"?', "0", re.sub(r"--since \d+", since, command)).replace("/data/", ""))
        build_parser().parse_args(words)
        if page in OWN_TESTS or ELSEWHERE.search(command) or "part-*" in command:
            continue
        if words[0] == "index" and "--model" in words:
            shutil.rmtree("photos.idx")
        if "mine.jsonl" in words:
            run("annotate", "images", "--model", "scenes.h5", "--out", "mine.jsonl")
        run(*words)


def test_every_link_leads_to_a_file_and_a_heading():
    for page, text in PAGES.items():
        for file, _, heading in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", text)):
            target = (TOP / page).parent / file if file else TOP / page
            assert target.exists(), f"{page}: {file}"
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if heading else [""]
            assert heading in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                f"{page}: {file}#{heading}"
            )


def test_every_command_and_option_is_in_the_manual():
    manual = "\n".join(PAGES.values())
    for name, parser in build_parser()._subparsers._group_actions[0].choices.items():
        flags = {flag for flag in parser._option_string_actions if flag.startswith("--")}
        assert [word for word in (f"`{name}", *flags) if not re.search(rf"{word}(?![\w-])", manual)] == []
