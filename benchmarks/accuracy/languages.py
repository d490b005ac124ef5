"""Measures vocabularies in other languages: their tags beside the English ones, and which words are matched."""

import numpy as np

import gpu_hcp
from benchmarks.accuracy.zero_shot import judged
from benchmarks.support.embedded import embedded
from benchmarks.support.harness import at_most, data_folder, finish
from benchmarks.support.word_lists import word_list
from gpu_hcp.labels import read_labels
from gpu_hcp.tagging.everyday.languages import TRANSLATED
from gpu_hcp.tagging.zero_shot import ZeroShot


def model_of(words: list[str]) -> gpu_hcp.Model:
    """Build a model as a user would who gives no ``--language``."""
    return gpu_hcp.train(method="zero-shot", vocabulary=words, device="cpu")


def tags_by_language() -> dict[str, dict[str, float]]:
    """Return the metrics of the 80 words of ``everyday/`` in each language, on its test photos."""
    labels, rows = read_labels(data_folder() / "everyday/test.json"), word_list("everyday")
    features = embedded([f"everyday/images/{image.path.name}" for image in labels.images], "balanced")
    truth, figures = labels.matrix([row["en"] for row in rows]), {}
    for language in rows[0]:
        model = model_of([row[language] for row in rows])
        scores = ZeroShot.from_state(model.record.scorer, "cpu").score(features)
        figures[language] = judged(scores, model.thresholds, truth)
    return figures


def matching() -> dict[str, float]:
    """Match each language's test words, some of which are built-in concepts and some only near one."""
    rows, outcomes = word_list("names", "test"), []
    for language in dict.fromkeys(row["language"] for row in rows):
        listed = [row for row in rows if row["language"] == language]
        model = model_of([row["word"] for row in listed])
        matched = {each["concept"]: each["built_in"] for each in model.info()["matched"]}
        for row, name in zip(listed, model.concepts, strict=True):
            outcomes.append(
                (language == "en", bool(row["concept"]), name in matched, row["concept"] in matched.get(name, ()))
            )
    is_english, is_same, is_matched, is_right = np.array(outcomes).T
    return {
        "translations_matched_rightly": is_right[is_same].mean(),
        "translations_matched_wrongly": (is_matched & ~is_right)[is_same].mean(),
        "near_foreign_words_matched": is_matched[~is_same & ~is_english].mean(),
        "near_english_words_matched": is_matched[~is_same & is_english].mean(),
    }


def main() -> None:
    tags = tags_by_language()
    with_tables = [language for language in tags if language in TRANSLATED]
    targets = [at_most(f"{each}, F1 below English", tags["en"]["f1"] - tags[each]["f1"], 0.05) for each in with_tables]
    finish("languages", {"tags": tags, "matching": matching()}, targets, peers=("openvino",))


if __name__ == "__main__":
    main()
