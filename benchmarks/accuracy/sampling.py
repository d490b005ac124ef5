"""Counts the rare concepts, by the data sets' own labels, that ``export --sample`` covers with 5% of the photos.

A sample is the same every time, so each figure is a mean over collections that hold a random 80% of a data set. The
method was chosen on the training splits, so the targets are for the test splits.
"""

from typing import Any

import numpy as np
from scipy.stats import hypergeom

from benchmarks.support.corpus import FILES, indexed, labels
from benchmarks.support.harness import at_least, check, finish, show_table
from gpu_hcp import Index
from gpu_hcp.index.tags import TAG_COLUMNS, all_tags
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.sampling import sample_rows

SAMPLED, KEPT, COLLECTIONS = 0.05, 0.8, 50
RARE_BELOW = 20
"""A concept with fewer photos is expected less than once in a random sample."""


def labelled_rows(catalogue: Catalogue, name: str, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the row numbers of the split's photos, by file name, and which concepts they have, bool [photos, V]."""
    concepts_of = {str(image.path): image.concepts for image in labels(name, split).images}
    row_of, concepts = catalogue.rows_at(concepts_of), sorted(set().union(*concepts_of.values()))
    check(len(row_of) == len(concepts_of), f"all photos of {name} in its index")
    images = sorted(concepts_of)
    truth = np.array([np.isin(concepts, concepts_of[image]) for image in images])
    return np.array([row_of[image] for image in images]), truth


def score_sums(catalogue: Catalogue) -> np.ndarray:
    """Return each row's sum of stored scores, which is high for a photo that shows many things."""
    sums = np.zeros(len(catalogue))
    for numbers, rows in catalogue.scan(TAG_COLUMNS, catalogue.usable):
        owners, _, scores = all_tags(rows)
        sums[numbers] = np.bincount(owners, scores)
    return sums


def coverage(catalogue: Catalogue, name: str, split: str) -> dict[str, Any]:
    """Return the mean numbers of rare concepts that each choice covers. A random sample has its expected number."""
    all_rows, all_truth = labelled_rows(catalogue, name, split)
    sums, size = score_sums(catalogue), round(KEPT * len(all_rows))
    count, results = round(SAMPLED * size), []
    for seed in range(COLLECTIONS):
        kept = np.random.default_rng(seed).permutation(len(all_rows))[:size]
        rows, truth = all_rows[kept], all_truth[kept]
        truth = truth[:, (truth.sum(0) > 0) & (truth.sum(0) < RARE_BELOW)]
        chosen = sample_rows(catalogue, np.isin(np.arange(len(catalogue)), rows), count)[rows]
        check(chosen.sum() == count, f"a sample of {count}")
        by_chance = hypergeom.sf(0, size, truth.sum(0), count).sum()
        most_tags = np.argsort(-sums[rows])[:count]
        results.append((truth.shape[1], truth[chosen].any(0).sum(), by_chance, truth[most_tags].any(0).sum()))
    rare, ours, by_chance, most_tags = np.array(results).T
    return {
        "photos": size,
        "rare": rare.mean(),
        "sample": ours.mean(),
        "random": by_chance.mean(),
        "most_tags": most_tags.mean(),
        "ratio": ours.mean() / by_chance.mean(),
        "ratio_deviation": (ours / by_chance).std(),
    }


def main() -> None:
    figures = {}
    for name in FILES:
        catalogue = Index.open(indexed(name), "cpu").ask(lambda catalogue, _: catalogue)
        figures |= {f"{name} {split}": coverage(catalogue, name, split) for split in ("train", "test")}
    rows = [[part, *row.values()] for part, row in figures.items()]
    show_table("Rare concepts in a sample of 5%", ["", *figures["osr test"]], rows)
    targets = [
        at_least(f"{part}: rare concepts covered, as a multiple of a random sample's", row["ratio"], 1.3)
        for part, row in figures.items()
        if part.endswith("test")
    ]
    finish("sampling", figures, targets, quiet=True)


if __name__ == "__main__":
    main()
