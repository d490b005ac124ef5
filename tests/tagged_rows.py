"""Indexes of rows whose tags are drawn at random from a few subjects."""

import numpy as np

import gpu_hcp

SUBJECTS = [
    ["sea", "sand", "boat", "waves", "gull"],
    ["road", "car", "shop", "bus", "crowd"],
    ["forest", "moss", "fern", "deer", "path"],
]
WORDS = [*(word for words in SUBJECTS for word in words), *(f"thing {number}" for number in range(6))]


def words_model(backbone, folder):
    (folder / "words.txt").write_text("\n".join(WORDS))
    return gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=folder / "words.txt", device="cpu")


def subject_of(name):
    return int(name.split()[1]) % len(SUBJECTS)


def tagged(count, seed):
    """Each row's tags, by its name: four words of its subject, and now and then any other."""
    random, rows = np.random.default_rng(seed), {}
    for name in (f"row {number}" for number in range(count)):
        own = random.choice(SUBJECTS[subject_of(name)], 4, replace=False).tolist()
        rows[name] = {*own, *(word for word in WORDS if random.random() < 0.02)}
    return rows


def index_of(folder, model, rows):
    index = gpu_hcp.Index.create(folder, model)
    if rows:
        index.add_signatures(rows, [[float(word in tags) for word in WORDS] for tags in rows.values()], concepts=WORDS)
    return index
