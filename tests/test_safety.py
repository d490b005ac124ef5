"""Random nights in the life of an archive, beside a plain model of what must hold.

No answer is lost, no last copy of a picture is offered for deletion, and nothing that a user wrote leaves a sidecar.
"""

import os
import random
import shutil
from dataclasses import dataclass, field, replace

import pytest

import gpu_hcp
from gpu_hcp import Index
from gpu_hcp.cli import main
from index_checks import flip_a_bit
from sidecar_files import edit, listed, sidecar_of, tags, texts, write_photo

CONCEPTS = "thing 1", "thing 2", "ours"
NIGHTS, STEPS_A_DAY = 6, 5


@dataclass(frozen=True)
class Photo:
    picture: int
    rating: int | None = None
    """Inside the file."""
    keywords: frozenset = field(default_factory=frozenset)
    """What the user has added to its sidecar."""


class Archive:
    """The real folder and index, and what the test knows them to hold."""

    def __init__(self, home, models, seed):
        self.home, self.models, self.random = home, models, random.Random(seed)
        self.root, self.folder, self.names = home / "photos", home / "0.idx", iter(range(1, 10**6))
        self.photos, self.answers, self.links = {}, {}, []
        for folder in "ab":
            (self.root / folder).mkdir(parents=True)
            (self.root / folder / "notes.txt").write_text("so that it never looks like a bare mount point")
        for _ in range(5):
            self.add()
        Index.create(self.folder, models[0])
        self.night()

    def new_path(self):
        return self.root / self.random.choice("ab") / f"{next(self.names)}.jpg"

    def any_photo(self):
        return self.random.choice(sorted(self.photos))

    def write(self, path, photo):
        """The file is replaced, as editors do, so that a hard link keeps the old content."""
        rating = "" if photo.rating is None else f'xmp:Rating="{photo.rating}"'
        write_photo(self.home / "new.jpg", rating, listed("dc:creator", "Me", container="Seq"), photo.picture)
        (self.home / "new.jpg").replace(path)
        self.photos[path] = photo

    def add(self):
        self.write(self.new_path(), Photo(next(self.names)))

    def rate(self):
        path = self.any_photo()
        self.write(path, replace(self.photos[path], rating=self.random.randint(1, 5)))

    def overwrite(self):
        path = self.any_photo()
        self.write(path, replace(self.photos[path], picture=next(self.names), rating=None))

    def move(self):
        old, new = self.any_photo(), self.new_path()
        self.photos[old.rename(new)] = self.photos.pop(old)
        if sidecar_of(old).exists():
            sidecar_of(old).rename(sidecar_of(new))

    def copy(self):
        old, new = self.any_photo(), self.new_path()
        self.random.choice([shutil.copy, shutil.copy2, os.link])(old, new)
        self.photos[new] = replace(self.photos[old], keywords=frozenset())

    def link(self):
        (self.home / "links").mkdir(exist_ok=True)
        self.links.append(self.home / "links" / f"{next(self.names)}.jpg")
        self.links[-1].symlink_to(self.any_photo())
        Index.open(self.folder, verify=False).update(self.home / "links")

    def delete(self, path=None):
        if path or len(self.photos) > 3:
            path = path or self.any_photo()
            path.unlink()
            sidecar_of(path).unlink(missing_ok=True)
            self.photos.pop(path, None)

    def add_keyword(self):
        if sidecar_of(path := self.any_photo()).exists():
            edit(sidecar_of(path), "dc:subject", add=(keyword := f"mine {next(self.names)}"))
            self.photos[path] = replace(self.photos[path], keywords=self.photos[path].keywords | {keyword})

    def answer(self):
        path, concept, yes = self.any_photo(), self.random.choice(CONCEPTS), self.random.random() < 0.6
        index = self.updated()
        can_teach = yes or concept != "ours"
        give = index.teach if can_teach and self.random.random() < 0.3 else index.tag
        give(concept, **{"yes" if yes else "no": path})
        self.answers[self.photos[path].picture, concept] = yes

    def undo(self):
        path = self.any_photo()
        for concept in CONCEPTS:
            if self.answers.pop((self.photos[path].picture, concept), None) is not None:
                self.updated().tag(concept, undo=path)

    def merge(self):
        part = Index.create(self.home / f"{next(self.names)}.idx", self.updated().model.untaught)
        part.update(self.root / "a")
        parts, self.folder = [self.folder, part._folder], self.home / f"{next(self.names)}.idx"
        Index.merge(self.random.sample(parts, 2), self.folder)

    def rescore(self):
        self.updated().rescore(self.random.choice(self.models))

    def damage(self):
        self.updated()
        flip_a_bit(self.random.choice(sorted(path for path in self.folder.iterdir() if path.stat().st_size > 100)))

    def delete_duplicates(self):
        def worth_keeping():
            photos = self.photos.values()
            ratings = {(photo.picture, photo.rating) for photo in photos if photo.rating}
            return {photo.picture for photo in photos}, ratings, set().union(*(photo.keywords for photo in photos))

        # The index may be stale here, as it is when a script runs in the middle of the day.
        before = worth_keeping()
        for row in Index.open(self.folder, verify=False).duplicates():
            if row.keep is False:
                self.delete(type(self.root)(row.image))
        assert worth_keeping() == before

    def updated(self):
        index = Index.open(self.folder, verify=False)
        index.update(self.root, prune=True, max_prune=1)
        return index

    def night(self):
        index = self.updated()
        main(["export", str(self.folder), "--xmp", "--top", "3", "--under", str(self.root), "--quiet"])
        rows = {row.image: dict(row.tags) for row in index.annotations(confident=True, under=self.root)}
        assert rows.keys() == set(map(str, self.photos))
        assert sorted(answer.answer == "yes" for answer in index.answers()) == sorted(self.answers.values())
        for path, photo in self.photos.items():
            for concept in CONCEPTS:
                if (yes := self.answers.get((photo.picture, concept))) is not None:
                    assert (concept in rows[str(path)], concept in tags(sidecar_of(path))) == (yes, yes)
            assert photo.keywords <= set(texts(sidecar_of(path), "dc:subject"))
            assert texts(sidecar_of(path), "xmp:Rating") == ([str(photo.rating)] if photo.rating else [])
            assert texts(sidecar_of(path), "dc:creator") == ["Me"]


STEPS = {
    Archive.add: 1,
    Archive.rate: 3,
    Archive.overwrite: 1,
    Archive.move: 2,
    Archive.copy: 4,
    Archive.link: 1,
    Archive.delete: 1,
    Archive.add_keyword: 2,
    Archive.answer: 4,
    Archive.undo: 1,
    Archive.merge: 1,
    Archive.rescore: 1,
    Archive.damage: 1,
    Archive.delete_duplicates: 2,
}


@pytest.fixture(scope="module")
def models(animals_model, backbone):
    words = [f"thing {number}" for number in range(8)]
    return animals_model, gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=words, device="cpu")


@pytest.mark.parametrize("seed", range(int(os.environ.get("GPU_HCP_TEST_SEEDS", "6"))))
def test_nothing_is_lost_in_random_nights(models, tmp_path, seed):
    archive = Archive(tmp_path, models, seed)
    for _ in range(NIGHTS):
        for step in archive.random.choices(list(STEPS), list(STEPS.values()), k=STEPS_A_DAY):
            print(step.__name__)  # A failure then shows the steps that led to it.
            step(archive)
        archive.night()
    archive.delete_duplicates()
    # Equal files stay only for the work in their sidecars, or because another path leads to them.
    linked = {link.resolve() for link in archive.links}
    plain = (path for path, photo in archive.photos.items() if not photo.keywords and path not in linked)
    files = [path.read_bytes() for path in plain if path.stat().st_nlink == 1]
    assert len(set(files)) == len(files)
