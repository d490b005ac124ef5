"""A report's themes beside the eight scene categories of OSR's test photos, and beside k-means on their embeddings.

k-means is told that there are eight categories, and the themes are not. Photos with no theme count as one more group.
"""

import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score

from benchmarks.support.corpus import indexed
from benchmarks.support.harness import at_least, check, data_folder, finish, run_command
from benchmarks.support.partial_indexes import confident_scores, index_of_scores
from gpu_hcp import Index

KMEANS_SEEDS = 10


def main() -> None:
    index = Index.open(indexed("osr"), "cpu")
    images, scores = confident_scores(index)
    table = index.to_arrow(["image", "embedding"]).read_all().sort_by("image")
    embeddings = np.array(table["embedding"].to_pylist(), np.float32)
    test = {image["file_name"] for image in json.loads((data_folder() / "osr/test.json").read_text())["images"]}
    chosen = np.array([Path(image).name in test for image in images])
    images, scores, embeddings = images[chosen], scores[chosen], embeddings[chosen]
    categories = np.array([Path(image).name.partition("_")[0] for image in images])

    groups, themes = np.full(len(images), -1), {}
    with TemporaryDirectory() as home:
        folder = Path(home, "test.idx")
        for number, theme in enumerate(index_of_scores(folder, index.model, images, scores).report()["themes"]):
            members = np.isin(
                images, run_command("report", folder, "--theme", theme["theme"], "--paths").out.split("\n")
            )
            check(members.sum() == theme["images"], "a theme's command to list its photos")
            groups[members] = number
            themes[theme["name"]] = dict(Counter(categories[members].tolist()).most_common())

    def by_kmeans(clusters: int) -> list[float]:
        runs = (KMeans(clusters, n_init=10, random_state=seed).fit_predict(embeddings) for seed in range(KMEANS_SEEDS))
        return [normalized_mutual_info_score(categories, labels) for labels in runs]

    ours, peer = normalized_mutual_info_score(categories, groups), by_kmeans(len(set(categories)))
    figures = {
        "photos": len(images),
        "themes_nmi": ours,
        "kmeans_nmi": {"mean": np.mean(peer), "min": min(peer), "max": max(peer)},
        "kmeans_nmi_with_as_many_clusters_as_themes": np.mean(by_kmeans(len(themes))),
        "without_theme": np.count_nonzero(groups < 0),
        "categories_by_theme": themes,
    }
    finish("themes", figures, [at_least("NMI less that of k-means", ours - np.mean(peer), -0.05)], ("scikit-learn",))


if __name__ == "__main__":
    main()
