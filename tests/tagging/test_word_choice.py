"""The default tags, ``--drop``, and bringing an index's words up to date."""

from dataclasses import replace

import numpy as np
import pytest

import gpu_hcp
from gpu_hcp import Index, InputError, Model
from gpu_hcp.labels import Vocabulary
from gpu_hcp.tagging.everyday import SENSITIVE, default_words, everyday
from gpu_hcp.training.from_words import WordChanges, with_words


def zero_shot(**options):
    return gpu_hcp.train(method="zero-shot", device="cpu", **options)


def written(folder, name, text):
    (folder / name).write_text(text, "utf-8")
    return folder / name


@pytest.fixture
def earlier_default(backbone):
    """A model as format 2 made it of the built-in words and one more: with the guesses, and no record of the choice."""
    model = zero_shot(features=backbone, vocabulary=everyday().joined(Vocabulary(["zorb"], {"toy": ["zorb"]})))
    return Model(
        replace(model.record, word_choice=None, thresholds=np.where(np.isin(model.concepts, TAGS), 0, 2).astype("f4")),
        "cpu",
    )


TAGS = ["person", "woman", "monk", "smile", "gorilla", "dog", "zorb"]


def test_guesses_about_people_are_evidence_but_tags_only_on_request():
    default, asked = zero_shot(), zero_shot(add=["woman"])
    assert not SENSITIVE & set(default.concepts)
    assert everyday().concepts.index("woman") in default.record.lexicon.members_of(default.concepts.index("person"))
    assert SENSITIVE & set(asked.concepts) == {"woman"}
    with pytest.raises(InputError, match="--add"):
        default.check_scores([[1]], ["women"])


@pytest.mark.parametrize("name", ["dog", "Dogs", "Hund", "犬"])
def test_drop_leaves_out_a_concept_and_its_kinds_by_any_name(name, backbone):
    gone = set(default_words().concepts) - set(zero_shot(features=backbone, drop=[name], add=["chien"]).concepts)
    assert gone == {"dog", *everyday().descendants("dog")}
    assert zero_shot(features=backbone, vocabulary=["beagle", "chien", "cat"], drop=[name]).concepts == ["cat"]


def test_drop_takes_headings_synonyms_and_one_sense():
    kept = set(zero_shot(drop=["furniture", "sidewalk", "mouse", "beagle"]).concepts)
    assert not {"sofa", "armchair", "pavement", "mouse", "beagle"} & kept
    assert {"computer mouse", "dog"} <= kept


def test_a_dropped_sense_does_not_pass_to_its_namesake():
    assert zero_shot(drop=["moped", "ceiling fan"]).info()["matched"] == []


def test_english_words_are_dropped_beside_words_of_another_language():
    concepts = set(zero_shot(add=["Hund"], drop=["wall", "Hut"], language="de").concepts)
    assert {"hund", "hut", "wall", "hat"} & concepts == {"hund", "hut"}


def test_what_was_added_back_outlasts_a_later_drop():
    model = with_words(zero_shot(drop=["animal"]), WordChanges.read(["beagle"], None, None), False)
    assert {"beagle", "dog", "car"} & set(with_words(model, WordChanges.read(None, ["car"], None), False).concepts) == {
        "beagle"
    }


def test_a_correction_goes_with_its_dropped_concept(animals_model, photos, tmp_path):
    index = Index.create(tmp_path / "i", animals_model)
    index.update(photos)
    index.teach("dog", yes=photos / "0.jpg")
    model = with_words(index.model, WordChanges.read(None, ["animal"], None), False)
    assert ("dog" in model.concepts, model.scores(photos)[1].shape) == (False, (6, 20))


def test_an_earlier_models_pruned_list_stays_the_users_own(backbone):
    pruned = zero_shot(features=backbone, vocabulary=everyday().without({"gorilla"}))
    earlier = Model(replace(pruned.record, word_choice=None), "cpu")
    assert with_words(earlier, WordChanges(), False).concepts == pruned.concepts


def test_drop_names_an_unknown_word_and_refuses_to_leave_nothing(backbone, caplog):
    assert zero_shot(features=backbone, vocabulary=["dog"], drop=["dgo", "woman"]).concepts == ["dog"]
    assert caplog.messages == ["gpu-hcp: there is no concept 'dgo' to drop. Check its spelling"]
    with pytest.raises(InputError, match="leaves no concept"):
        zero_shot(vocabulary=["beagle"], drop=["animal"])


def test_a_trained_concept_is_dropped_in_training_and_not_after(backbone, scenes, linear_path, photos, tmp_path, run):
    drop = written(tmp_path, "drop.txt", "sky\nanimal\n")
    model = gpu_hcp.train(scenes / "train.csv", features=backbone, drop=drop, add=["dog", "zorb"])
    assert model.concepts == [*(name for name in Model.load(linear_path).concepts if name != "sky"), "zorb"]
    assert "Train again" in run("annotate", photos, "--model", linear_path, "--drop", drop, code=2).err


def test_an_index_remembers_what_was_added_and_dropped(backbone, photos, tmp_path, run, decoded):
    index, drop = tmp_path / "i", written(tmp_path, "drop.txt", "Tiere\n")
    zero_shot(features=backbone).save(tmp_path / "m.h5")
    command = ["index", photos, "--out", index, "--model", tmp_path / "m.h5", "--drop", drop]
    assert [run(*command).fields["indexed"] for _ in range(2)] == [6, 0]
    decoded.clear()
    run("rescore", index, "--add", written(tmp_path, "add.txt", "beagle\nBoot\n"))
    generation = Index.open(index).generation
    run("rescore", index)
    assert (Index.open(index).generation, decoded) == (generation, [])
    assert {"beagle", "dog", "cat"} & set(Index.open(index).model.concepts) == {"beagle"}
    assert "dropped words" in run(*command[:4], "--drop", written(tmp_path, "more.txt", "car\n"), code=1).err
    assert "language" in run(*command[:4], "--add", tmp_path / "add.txt", "--language", "de", code=1).err
    run("rescore", index, "--language", "de")
    assert {"concept": "boot", "built_in": ["boat"]} in run("info", index).fields["model"]["matched"]


def test_a_bare_rescore_gives_todays_words_and_keeps_the_users(earlier_default, photos, tmp_path, run, decoded):
    index = Index.create(tmp_path / "i", earlier_default)
    index.update(photos)
    index.tag("woman", yes=photos / "0.jpg")
    index.teach("our boat", yes=photos / "1.jpg")
    decoded.clear()
    run("rescore", tmp_path / "i")
    index.refresh()
    assert (index.model.concepts, decoded) == ([*default_words().concepts, "zorb", "our boat"], [])
    assert index.model.concepts.index("zorb") in index.model.hierarchy.narrower(index.model.concepts.index("toy"))
    assert [hit.path for hit in index.search(with_concepts="woman")] == ["0.jpg"]


def test_a_bare_rescore_leaves_a_trained_model_alone(index):
    generation = index.generation
    index.rescore()
    assert index.generation == generation


def test_sidecars_of_an_earlier_index_hold_no_guess_that_the_user_did_not_ask_for(
    earlier_default, photos, tmp_path, run
):
    def keywords(number):
        return [word for word in TAGS if f"|{word}<" in (photos / f"{number}.jpg.xmp").read_text()]

    index = Index.create(tmp_path / "i", earlier_default)
    index.update(photos)
    index.tag("woman", yes=photos / "0.jpg")
    run("export", tmp_path / "i", "--xmp")
    assert (keywords(0), keywords(1)) == (["person", "woman", "dog", "zorb"], ["person", "dog", "zorb"])
    asked = zero_shot(features=earlier_default.record.features, vocabulary=["woman"])
    index.rescore(Model(replace(asked.record, word_choice=None, thresholds=np.zeros(1, "f4")), "cpu"))
    run("export", tmp_path / "i", "--xmp")
    assert keywords(1) == ["woman"]
