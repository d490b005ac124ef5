"""Measures ``search --confident`` in Flickr8k's test photos, for their captions and for texts that none shows."""

import numpy as np

from benchmarks.support.flickr import flickr_captions, flickr_index
from benchmarks.support.harness import at_least, at_most, finish
from benchmarks.support.word_lists import word_list
from gpu_hcp.search.text_search import NAME_WORDS, word_count

FOREIGN_CAPTIONS = 200


def main() -> None:
    index, captions = flickr_index(), flickr_captions("test")

    def confident_hits(texts: list[str]) -> set[tuple[str, str]]:
        return {(hit.query, hit.image) for hit in index.search(text=texts, confident=True, top=None)}

    figures: dict = {"own_photo_is_confident": {}}
    for language in ("en", "de", "fr", "zh"):
        pairs = [(texts[language][0], photo) for photo, texts in captions.items() if texts.get(language)]
        pairs = pairs if language == "en" else pairs[:FOREIGN_CAPTIONS]
        hits = confident_hits([text for text, _ in pairs])
        figures["own_photo_is_confident"][language] = np.mean([pair in hits for pair in pairs])
    absent = [row["text"] for row in word_list("absent_texts", "test")]
    matched = {text for text, _ in confident_hits(absent)}
    figures["absent_texts"] = {
        "count": len(absent),
        "with_a_hit": len(matched) / len(absent),
        "names_with_a_hit": sorted(text for text in matched if word_count(text) <= NAME_WORDS),
        "sentences_with_a_hit": sorted(text for text in matched if word_count(text) > NAME_WORDS),
    }
    targets = [
        at_most("absent texts with a confident hit", figures["absent_texts"]["with_a_hit"], 0.05),
        at_least("captions whose own photo is confident", figures["own_photo_is_confident"]["en"], 0.85),
    ]
    finish("text_confidence", figures, targets, peers=("openvino",))


if __name__ == "__main__":
    main()
