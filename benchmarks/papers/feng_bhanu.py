"""Reproduces Feng and Bhanu's Tables 4 to 8 and Figures 3, 4, 5 and 8 on OSR, and prints their figures beside ours.

All 2,686 photos are split at random, three times for each training fraction. Nothing is tuned on a split's test part.
The HCP rows use the paper's settings: the three measures mixed equally, and the walk at alpha 0.5.
"""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import torch

from benchmarks.papers import feng_bhanu_printed as printed
from benchmarks.papers.comparators import graphs, grounds
from benchmarks.support import corpus, intervals
from benchmarks.support.harness import RESULTS, data_folder, finish, show_table
from gpu_hcp.core import metrics
from gpu_hcp.core.transport import Ground
from gpu_hcp.evaluation.retrieval import neighbours
from gpu_hcp.features.extractor import Features
from gpu_hcp.features.names import scorer_class
from gpu_hcp.features.scorer import Boxes, Examples, Options
from gpu_hcp.labels import read_tag_corpus, read_text_corpus
from gpu_hcp.papers.feng_bhanu.context import Context, WalkSettings
from gpu_hcp.papers.feng_bhanu.context.learned import Learned
from gpu_hcp.search.distances import Points
from gpu_hcp.training.validation import cross_validate

SHARES, SPLITS, LENGTHS = (0.4, 0.6, 0.8), 3, range(1, 11)
ETAS = dict(zip(printed.MEASURES, ((1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1)), strict=True))
PAPER_WALK = WalkSettings(0.5, "similarity")
CLAIMS = {
    "annotation": [
        ("HCP-Gen", "Baseline-Gen"),
        *(("HCP-Dis", other) for other in ("Baseline-Dis", "CRF", "Context", "HCP-Gen")),
    ],
    "retrieval": [("HCP-IR", other) for other in ("Baseline-I", "Baseline-II", "SSG", "HSI", "HCP-IR, no walk")],
}


class Study:
    """All of OSR's photos, with the features and corpora that every split uses."""

    def __init__(self) -> None:
        first, second = corpus.examples("osr", "classic", regional=True)
        later = second.boxes._replace(owner=second.boxes.owner + len(first))
        boxes = Boxes(*map(torch.cat, zip(first.boxes, later, strict=True)))
        features, truth = Features.joined([first.features, second.features]), torch.cat([first.truth, second.truth])
        self.photos = Examples(first.concepts, features, truth, boxes, first.extractor)
        self.raw = np.concatenate([corpus.paper_features(split) for split in ("train", "test")])
        self.categories = np.concatenate([corpus.categories("osr", split) for split in ("train", "test")])
        self.corpora = {
            "tag_corpus": read_tag_corpus(data_folder() / "context/flickr-tags.txt"),
            "text_corpus": list(read_text_corpus(data_folder() / "context/wikipedia.txt")),
        }
        self.wordnet = grounds.wordnet(first.concepts)

    def networks(self, tags: np.ndarray) -> dict[str, Context]:
        """Return a context for each co-occurrence measure, fitted on bool ``tags`` [n, V]."""
        nothing = np.zeros((0, tags.shape[1])), tags[:0]
        fitted = (Context.fit(self.photos.concepts, tags, *nothing, eta=eta, **self.corpora) for eta in ETAS.values())
        return {name: context.with_walk(PAPER_WALK) for name, context in zip(ETAS, fitted, strict=True)}

    def split(self, share: float, seed: int) -> dict[str, dict[str, np.ndarray]]:
        """Train on a random ``share`` of the photos, and return each metric of each method on the others."""
        order = torch.randperm(len(self.photos), generator=torch.Generator().manual_seed(seed))
        rows, others = order.tensor_split([round(share * len(order))])
        train, test = self.photos[rows], self.photos[others]
        tags, truth = train.truth.numpy(), test.truth.numpy()
        networks = self.networks(tags)
        scores = {"Frequency prior": np.broadcast_to(tags.mean(0), truth.shape)}
        for name, method in (("Gen", "generative"), ("Dis", "exemplar-svm")):
            scorer, held = cross_validate(scorer_class(method), train, Options())
            baseline = scores[f"Baseline-{name}"] = scorer.score(test.features).numpy()
            scores[f"HCP-{name}"] = networks["Combined"].walk(baseline)
            learned, _ = Learned.fit(held.scores, tags[held.rows], networks["Combined"].hierarchy)
            scores[f"{name}, learned context"] = learned.apply(baseline, np)
        scores["CRF"] = graphs.pairwise_crf(held.scores, tags[held.rows], baseline)
        scores["Context"] = graphs.chow_liu(tags, baseline)

        def average_precisions(found: np.ndarray) -> list[float]:
            figures = metrics.retrieval_metrics(found, metrics.same_category(self.categories[others]))
            return [figures[f"map_at_{depth}"] for depth in metrics.MAP_DEPTHS]

        def search(values: np.ndarray, ground: Ground | np.ndarray) -> np.ndarray:
            return neighbours("emd", Points(values), Ground.of(ground))

        def among_all(values: np.ndarray) -> np.ndarray:
            """Place the test photos' ``values`` [k, test] in an array [k, all photos], with NaN elsewhere."""
            spread = np.full((len(values), len(self.photos)), np.nan)
            spread[:, others] = values
            return spread

        def at_each_length(values: np.ndarray) -> np.ndarray:
            return np.array([np.mean(metrics.image_precision_recall(values, truth, top), 1) for top in LENGTHS]).T

        by_measure = {name: search(network.walk(baseline), network.ground) for name, network in networks.items()}
        found = {
            "Baseline-I": corpus.euclidean_neighbours(self.raw[others]),
            "Baseline-II": search(baseline, 1 - np.eye(baseline.shape[1])),
            "SSG": search(baseline, grounds.latent_tree(tags)),
            "HSI": search(baseline, self.wordnet),
            "HCP-IR": by_measure["Combined"],
            "HCP-IR, no walk": search(baseline, networks["Combined"].ground),
        }
        return {
            "annotation": {name: among_all(metrics.image_precision_recall(s, truth)) for name, s in scores.items()},
            "retrieval": {
                name: among_all([intervals.precision_by_query(each, self.categories[others])])
                for name, each in found.items()
            },
            "precision": {
                name: at_each_length(network.walk(baseline))[0, [0, 2, 4, 9]] for name, network in networks.items()
            },
            "f05": {name: metrics.f_measure(*at_each_length(values)) for name, values in scores.items()},
            "recall": {name: metrics.concept_precision_recall(values, truth)[1] for name, values in scores.items()},
            "map_by_measure": {name: average_precisions(each) for name, each in by_measure.items()},
            "map": {name: average_precisions(each) for name, each in found.items()},
        }


def report(title: str, header: list[str], rows: dict[str, np.ndarray], paper: dict) -> dict:
    """Print a table beside the ``paper``'s, and return its means and deviations. Each row is [splits, columns]."""
    summary = {name: {"mean": np.mean(runs, 0), "deviation": np.std(runs, 0)} for name, runs in rows.items()}
    lines = (
        [name, *(f"{m:.3f} ±{d:.3f} ({p})" for m, d, p in zip(*row.values(), paper.get(name, "----"), strict=False))]
        for name, row in summary.items()
    )
    show_table(f"{title}: mean ± deviation here (printed)", ["", *header], lines)
    return summary


def gains(run: dict) -> dict:
    """Return each claim's gain over the three splits. A resampled photo counts in the splits that test it."""

    def gain(kind: str, pair: tuple[str, str], photos: np.ndarray) -> float:
        means = [np.nanmean(run[kind][name][..., photos], 2).T for name in pair]
        return np.subtract(*((metrics.f_measure(*each) if kind == "annotation" else each).mean() for each in means))

    count = run["retrieval"]["HCP-IR"].shape[2]
    return {
        " over ".join(pair): intervals.resampled(partial(gain, kind, pair), count)
        for kind, pairs in CLAIMS.items()
        for pair in pairs
    }


def plot(study: Study, levels: dict, means: dict) -> None:
    figure, grid = plt.subplots(2, 3, figsize=(17, 9), layout="constrained")
    by_level, by_count, recalls, lengths, depths, sizes = grid.flat
    for name, rows in levels.items():
        by_level.plot(range(2, 2 + len(rows)), [q for _, q in rows], "o-", label=name)
        by_count.plot(*zip(*rows, strict=True), "o-", label=name)
    by_level.plot(printed.BEST_LEVEL, printed.BEST_MODULARITY, "k*", label="printed best")
    by_level.set(title="Figure 3a: modularity", xlabel="level", xticks=range(2, 6))
    by_count.set(title="Figure 3b: modularity", xlabel="patterns")
    common = study.photos.truth.sum(0).argsort(descending=True)[:14].numpy()
    for shift, name in enumerate(("Baseline-Dis", "CRF", "Context", "HCP-Dis")):
        recalls.bar(np.arange(14) + shift / 5 - 0.3, means[0.8]["recall"][name][common], 0.2, label=name)
    recalls.set_xticks(range(14), np.array(study.photos.concepts)[common], rotation=60)
    recalls.set(title="Figure 4: recall at 5 tags, 80% training")
    curves = (lengths, "f05", LENGTHS, printed.TABLE_6, 5), (depths, "map", metrics.MAP_DEPTHS, printed.TABLE_8, 10)
    for axis, kind, steps, paper, at in curves:
        for name, values in means[0.8][kind].items():
            (line,) = axis.plot(steps, values, label=name)
            if name in paper:
                axis.plot(at, paper[name][2], "*", color=line.get_color())
    lengths.set(title="Figure 5: F0.5, 80% training (stars: printed)", xlabel="tags")
    depths.set(title="Figure 8: MAP, 80% training (stars: printed)", xlabel="photos retrieved")
    for name, paper in printed.TABLE_6.items():
        (line,) = sizes.plot(SHARES, [means[share]["f05"][name][4] for share in SHARES], label=name)
        sizes.plot(SHARES, paper, "*:", color=line.get_color())
    sizes.set(title="Table 6: F0.5 at 5 tags (dotted: printed)", xlabel="share for training", xticks=SHARES)
    for axis in grid.flat:
        axis.legend(fontsize=8)
    RESULTS.mkdir(exist_ok=True)
    figure.savefig(RESULTS / "feng_bhanu.png", dpi=70)


def main() -> None:
    study, runs = Study(), {}
    for share in SHARES:
        splits = [study.split(share, seed) for seed in range(SPLITS)]
        runs[share] = {
            k: {name: np.array([s[k][name] for s in splits]) for name in rows} for k, rows in splits[0].items()
        }

    def by_share(kind: str, column: int) -> dict[str, np.ndarray]:
        return {name: np.stack([runs[s][kind][name][:, column] for s in SHARES], 1) for name in runs[0.8][kind]}

    hierarchies = {name: network.hierarchy for name, network in study.networks(study.photos.truth.numpy()).items()}
    levels = {name: [(lv.primary.max() + 1, lv.modularity) for lv in h.levels] for name, h in hierarchies.items()}
    modularity = {name: [[np.mean([q for _, q in rows])]] for name, rows in levels.items()}
    shares, depths = [f"{share:.0%}" for share in SHARES], [f"@{depth}" for depth in metrics.MAP_DEPTHS]
    figures = {
        "patterns_and_modularity_by_level": levels,
        "gains_at_80_percent": gains(runs[0.8]),
        "table_4": report("Table 4, modularity over the levels", ["Q"], modularity, printed.TABLE_4),
        "table_5": report("Table 5, precision", ["@1", "@3", "@5", "@10"], runs[0.6]["precision"], printed.TABLE_5),
        "table_6": report("Table 6, F0.5 at 5 tags", shares, by_share("f05", 4), printed.TABLE_6),
        "table_7": report("Table 7, MAP", depths, runs[0.6]["map_by_measure"], printed.TABLE_7),
        "table_8": report("Table 8, MAP@10", shares, by_share("map", 1), printed.TABLE_8),
    }
    means = {s: {k: {n: v.mean(0) for n, v in rows.items()} for k, rows in run.items()} for s, run in runs.items()}
    plot(study, levels, means)
    finish("feng_bhanu", figures, [], quiet=True)


if __name__ == "__main__":
    main()
