"""Reproduces Tan and Ngo's Tables 1 to 3 on their blobs, and also runs Apriori on the Corel5k photos themselves."""

import matplotlib.pyplot as plt
import numpy as np

import gpu_hcp
from benchmarks.papers.comparators import blobs as comparators
from benchmarks.support import corpus, intervals
from benchmarks.support.harness import RESULTS, at_least, data_folder, finish, show_table
from gpu_hcp.core.metrics import annotation_metrics, concept_precision_recall
from gpu_hcp.labels.arff import read_arff
from gpu_hcp.papers.tan_ngo.apriori import blobset_levels

COLUMNS = ("recall", "precision", "best 49: recall", "best 49: precision", "words recalled")
PRINTED = {
    "CO": (0.02, 0.03, None, None, 19),
    "MT": (0.04, 0.06, 0.34, 0.20, 49),
    "CMRM": (0.09, 0.10, 0.48, 0.40, 66),
    "APR_DD": (0.11, 0.07, 0.50, 0.26, 75),
    "APR_CF": (0.11, 0.07, 0.50, 0.27, 76),
    "APR_DD, no levels": (0.04, 0.03, 0.32, 0.25, 38),
    "APR_CF, no levels": (0.06, 0.04, 0.47, 0.23, 60),
}
HEIGHT_COLUMNS = ("words", "share recalled", "recall", "precision")
PRINTED_BY_HEIGHT = {
    "APR_DD": [
        (34, 0, 0, 0),
        (50, 0.22, 0.05, 0.07),
        (99, 0.25, 0.08, 0.05),
        (54, 0.46, 0.16, 0.09),
        (23, 0.60, 0.40, 0.17),
    ],
    "APR_CF": [
        (34, 0, 0, 0),
        (50, 0.22, 0.05, 0.09),
        (99, 0.26, 0.08, 0.05),
        (54, 0.46, 0.16, 0.09),
        (23, 0.61, 0.41, 0.16),
    ],
}
METHODS = {"APR_DD": "apriori-dd", "APR_CF": "apriori-conf"}


def beside(ours, printed) -> list[str]:
    return [f"{a:.3g} ({'-' if b is None else b})" for a, b in zip(ours, printed, strict=True)]


def plot(rows: dict, heights: dict) -> None:
    figure, axes = plt.subplots(1, 4, figsize=(16, 3.6), layout="constrained")
    places = np.arange(len(rows))
    for axis, column in zip(axes, (0, 1, 4), strict=False):
        for shift, table, label in ((-0.2, rows, "here"), (0.2, PRINTED, "printed")):
            axis.barh(places + shift, [table[name][column] for name in rows], 0.4, label=label)
        axis.set(yticks=places, yticklabels=list(rows), title=f"Tables 1 and 3: {COLUMNS[column]}")
        axis.invert_yaxis()
    for table, label in ((heights, "here"), (PRINTED_BY_HEIGHT, "printed")):
        axes[3].plot(range(1, 6), [row[2] for row in table["APR_CF"]], "o-", label=label)
    axes[3].set(title="Table 2: APR_CF's recall", xlabel="height of the lattice", xticks=range(1, 6))
    axes[3].legend()
    figure.savefig(RESULTS / "tan_ngo.png", dpi=70)


def main() -> None:
    folder = data_folder() / "corel5k"
    files, names = [folder / f"blobs-{split}.arff" for split in ("train", "test")], folder / "blobs-labels.xml"
    train, test = (read_arff(file, names) for file in files)
    counted = train.truth.any(0) & test.truth.any(0)
    arrays = [part.astype(float) for part in (train.blobs, train.truth, test.blobs)]
    scores = {
        "CO": comparators.co_occurrence(*arrays),
        "MT": comparators.translation(*arrays),
        "CMRM": comparators.relevance_model(*arrays),
    }
    heights = {}
    for levels in (True, False):
        for name, method in METHODS.items():
            model = gpu_hcp.train(files[0], vocabulary=names, method=method, refine="none", levels=levels, device="cpu")
            label = name if levels else f"{name}, no levels"
            word_scores = scores[label] = model.score_embeddings(test.blobs)["scores"]
            if levels:
                lattice, height = model.record.scorer, np.ones(len(counted), int)
                np.maximum.at(height, lattice["word"], blobset_levels(lattice["blobsets"]))
                precision, recall = concept_precision_recall(word_scores, test.truth)
                groups = [counted & (height == level) for level in range(1, 6)]
                heights[name] = [(g.sum(), *(v[g].mean() for v in (recall > 0, recall, precision))) for g in groups]

    rows = {}
    for name, word_scores in scores.items():
        precision, recall = (values[counted] for values in concept_precision_recall(word_scores, test.truth))
        best = np.argsort(-recall, kind="stable")[:49]
        rows[name] = recall.mean(), precision.mean(), recall[best].mean(), precision[best].mean(), (recall > 0).sum()
    show_table("Tables 1 and 3: here (printed)", ("", *COLUMNS), ([n, *beside(rows[n], PRINTED[n])] for n in rows))
    for name, table in heights.items():
        lines = ([level + 1, *beside(row, PRINTED_BY_HEIGHT[name][level])] for level, row in enumerate(table))
        show_table(f"Table 2, {name}: here (printed)", ("height", *HEIGHT_COLUMNS), lines)
    by_word = {
        name: np.array(concept_precision_recall(word_scores, test.truth))[:, counted]
        for name, word_scores in scores.items()
    }
    gains = {
        f"{ours} over {theirs}": dict(
            zip(("precision", "recall"), map(intervals.mean_gain, by_word[ours] - by_word[theirs]), strict=True)
        )
        for ours, theirs in (("APR_CF", "CMRM"), *((name, f"{name}, no levels") for name in METHODS))
    }
    RESULTS.mkdir(exist_ok=True)
    plot(rows, heights)

    photos, word_f1, targets = corpus.examples("corel5k", "blobs", regional=True)[1], {}, []
    for name, method in METHODS.items():
        photo_scores = corpus.raw_scores(corpus.trained("corel5k", method, "blobs"), photos)
        word_f1[name] = {
            "photos": annotation_metrics(photo_scores, photos.truth.numpy())["word_f1"],
            "ready_made": annotation_metrics(scores[name], test.truth, words=counted)["word_f1"],
        }
        targets += [
            *(
                at_least(f"{name}: {COLUMNS[column]}", rows[name][column], least)
                for column, least in ((0, 0.105), (1, 0.06), (4, 75))
            ),
            at_least(f"{name}: word F1 from the photos", word_f1[name]["photos"], word_f1[name]["ready_made"]),
        ]
    figures = {"columns": COLUMNS, "rows": rows, "height_columns": HEIGHT_COLUMNS, "by_height": heights}
    finish("tan_ngo", figures | {"word_f1": word_f1, "gains_over_words": gains}, targets, quiet=True)


if __name__ == "__main__":
    main()
