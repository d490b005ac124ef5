"""Measures the default tags of each preset, as its commands give them, against the verdicts on the test photos."""

import re
import time
from tempfile import TemporaryDirectory

import numpy as np

import gpu_hcp
from benchmarks.support.embedded import embedded, file_of
from benchmarks.support.flickr import flickr_captions, flickr_index
from benchmarks.support.harness import at_least, at_most, check, data_folder, finish, race
from benchmarks.support.verdicts import NO, UNJUDGED, YES, Verdicts, given_records, own_records, verdicts
from gpu_hcp.core.arrays import one_blas_thread
from gpu_hcp.labels import read_labels
from gpu_hcp.tagging.calibrator import OwnWords
from gpu_hcp.tagging.everyday import PRIMATES, animal_words, default_words, everyday, senses
from gpu_hcp.tagging.zero_shot import ZeroShot

TARGETS = {"balanced": (0.90, 0.75), "accurate": (0.92, 0.82), "fast": (0.90, 0.65)}
"""The least precision and recall of the confident tags."""
BINS = 10
_SEVERAL = re.compile(r"\b(dogs|puppies|two|three|four|another|other|each)\b", re.IGNORECASE)
_PEOPLE = re.compile(r"\b(man|men|woman|women|boys?|girls?|child|children|kids?|people|person)\b", re.IGNORECASE)


def rates(tagged: np.ndarray, values: np.ndarray, first_values: np.ndarray) -> dict[str, float]:
    """Return the metrics of the tags, bool [photos, words], given all verdicts and those of the data folder alone."""
    right, wrong = ((tagged & (values == verdict)).sum() for verdict in (YES, NO))
    precision, recall = right / (right + wrong), tagged[first_values == YES].mean()
    return {
        "precision": precision,
        "recall": recall,
        "f1": 2 * precision * recall / (precision + recall),
        "recall_of_all_verdicts": tagged[values == YES].mean(),
        "tags_a_photo": tagged.sum(1).mean(),
        "photos_with_a_wrong_tag": (tagged & (values == NO)).any(1).mean(),
        "unjudged": (tagged & (values == UNJUDGED)).sum(),
    }


def calibration_error(scores: np.ndarray, truth: np.ndarray) -> float:
    """Return the expected calibration error over equally wide bins."""
    bins = (scores * BINS).astype(int).clip(max=BINS - 1)
    return np.abs(np.bincount(bins, scores - truth)).sum() / len(scores)


def measure(preset: str, judged: Verdicts, first_values: np.ndarray) -> dict:
    """Index the test photos, and measure their tags before and after a rescore from the stored regions."""
    model, files = gpu_hcp.train(method="zero-shot", preset=preset, device="cpu"), list(map(file_of, judged.photos))
    _, scores = model.scores(files)

    def tags_in(index: gpu_hcp.Index, **choice: bool) -> np.ndarray:
        tags = {photo.image: dict(photo.tags) for photo in index.annotations(**choice)}
        return np.array([[word in tags[str(file)] for word in model.concepts] for file in files])

    with TemporaryDirectory() as folder:
        index = gpu_hcp.Index.create(folder, model)
        index.update(files)
        confident, five = tags_in(index, confident=True), tags_in(index)
        index.rescore(gpu_hcp.train(method="zero-shot", preset=preset, vocabulary=["dog"], device="cpu"))
        index.rescore(model)
        rescored = tags_in(index, confident=True)
    is_judged = judged.values >= NO
    return {
        "threshold": np.median(model.thresholds),
        "confident": rates(confident, judged.values, first_values),
        "rescored": rates(rescored, judged.values, first_values),
        "five": rates(five, judged.values, first_values),
        "calibration_error": calibration_error(scores[is_judged], judged.values[is_judged] == YES),
    }


def dogs_and_people() -> dict[str, float]:
    """Count Flickr8k's test photos of one dog that get two breeds, and those of people that get a primate."""
    captions, index = {photo: " ".join(texts["en"]) for photo, texts in flickr_captions("test").items()}, flickr_index()
    breeds, animals = set(everyday().descendants("dog")) - {"puppy"}, animal_words()
    confident, five = (
        {each.image: set(dict(each.tags)) for each in index.annotations(confident=c)} for c in (True, False)
    )
    one_dog = [photo for photo, text in captions.items() if text.count(" dog") >= 4 and not _SEVERAL.search(text)]
    named = re.compile(rf"\b(animal|{'|'.join(animals)})", re.IGNORECASE)
    people = [photo for photo, text in captions.items() if _PEOPLE.search(text) and not named.search(text)]
    return {
        "photos_of_one_dog": len(one_dog),
        "two_breeds": np.mean([len(confident[photo] & breeds) > 1 for photo in one_dog]),
        "photos_of_people_alone": len(people),
        "with_an_animal_word": sum(bool((confident[photo] | five[photo]) & animals) for photo in people),
        "with_a_primate": sum(bool((confident[photo] | five[photo]) & PRIMATES) for photo in people),
    }


def second_stage_share(photos: list[str]) -> float:
    """Return the calibrator's time on one thread, as a fraction of the time that indexing takes on all."""
    model = gpu_hcp.train(method="zero-shot", device="cpu")
    scorer, batch = ZeroShot.from_state(model.record.scorer, "cpu"), embedded(photos[:8], "balanced")
    evidence, no_words = scorer.word_evidence(batch), OwnWords.of(scorer.lexicon.texts[:0], scorer.lexicon.texts)
    with one_blas_thread():
        seconds = race({"stage": lambda: scorer.calibrator.log_odds(evidence, batch.whole, no_words)}, rounds=25)
    with TemporaryDirectory() as folder:
        model.scores(file_of(photos[0]))
        start = time.perf_counter()
        gpu_hcp.Index.create(folder, model).update(list(map(file_of, photos)))
        indexing = (time.perf_counter() - start) / len(photos)
    return seconds["stage"]["median"] / len(batch) / indexing


def agreement() -> dict[str, float]:
    """Compare a second, independent look at some training photos with the first, where neither was unsure."""
    words = everyday().concepts
    first, second = verdicts(["train"], words), Verdicts.of(own_records("second-look"), words)
    ours, theirs = first.values[[first.photos.index(photo) for photo in second.photos]], second.values
    both = (ours >= NO) & (theirs >= NO)
    observed, yes_rates = (ours == theirs)[both].mean(), np.array([ours[both].mean(), theirs[both].mean()])
    by_chance = yes_rates.prod() + (1 - yes_rates).prod()
    return {
        "photos": len(second.photos),
        "pairs": both.sum(),
        "agreement": observed,
        "kappa": (observed - by_chance) / (1 - by_chance),
        "agreement_with_unsure": (ours == theirs)[theirs != UNJUDGED].mean(),
    }


def agreement_with_coco() -> dict[str, float]:
    """Compare the verdicts with the labels of COCO's crowd workers, for the words that both have."""
    labels = read_labels(data_folder() / "everyday/train.json")
    words = sorted(set(labels.concepts).intersection(everyday().concepts) - senses().keys())
    judged = verdicts(["train"], words)
    values = judged.values[[judged.photos.index(f"everyday/images/{image.path.name}") for image in labels.images]]
    truth = labels.matrix(words)
    return {
        "pairs": (values >= NO).sum(),
        "yes_is_labelled": truth[values == YES].mean(),
        "no_is_labelled": truth[values == NO].mean(),
    }


def main() -> None:
    words = default_words().concepts
    judged, first_values = verdicts(["test"], words), Verdicts.of(given_records("test"), words).values
    figures = {preset: measure(preset, judged, first_values) for preset in TARGETS}
    targets = []
    for preset, (precision, recall) in TARGETS.items():
        confident, rescored = figures[preset]["confident"], figures[preset]["rescored"]
        unjudged = sum(figures[preset][kind]["unjudged"] for kind in ("confident", "rescored", "five"))
        check(
            unjudged < len(judged.photos) / 10, f"nearly all of {preset}'s tags to have a verdict; {unjudged} lack one"
        )
        targets += [
            at_least(f"{preset}, precision", confident["precision"], precision),
            at_least(f"{preset}, recall", confident["recall"], recall),
            at_most(f"{preset}, F1 lost by a rescore", confident["f1"] - rescored["f1"], 0.02),
        ]
    figures |= {"flickr8k": dogs_and_people(), "second_look": agreement(), "coco": agreement_with_coco()}
    figures["second_stage_share"] = second_stage_share(judged.photos)
    targets += [
        at_least("precision of the five tags", figures["balanced"]["five"]["precision"], 0.95),
        at_most("expected calibration error", figures["balanced"]["calibration_error"], 0.03),
        at_most("photos of one dog with two breeds", figures["flickr8k"]["two_breeds"], 0.05),
        at_most("photos of people with a primate", figures["flickr8k"]["with_a_primate"], 0),
        at_most("the second stage's share of indexing", figures["second_stage_share"], 0.05),
    ]
    finish("default_tags", figures, targets, peers=("openvino",))


if __name__ == "__main__":
    main()
