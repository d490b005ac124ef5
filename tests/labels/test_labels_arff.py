import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels import arff
from gpu_hcp.labels.arff import is_arff, read_arff

HEADER = """% Three photos
@relation coast
@attribute Cluster1 {0,1}
@attribute Cluster2 {0,1}
@attribute Cluster3 numeric
@attribute Sky {0,1}
@attribute 'sea lion' {0,1}
@data
"""
SPARSE = HEADER + "{0 1,2 1,3 1}\n{1 1,3 1,4 1}\n{}\n"
DENSE = HEADER + "1,0,1,1,0\n0,1,0,1,1\n0,0,0,0,0\n"
XML = '<labels xmlns="urn:mulan"><label name="sky"><label name="Sea Lion"/></label></labels>'
BLOBS = ["Cluster1", "Cluster2", "Cluster3"]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arff")

    def write_and_read(text, words="sky\nsea lion\n", blobs=None, encoding="utf-8"):
        (folder / "labels").write_bytes(text.encode(encoding))
        (folder / "words").write_text(words or "")
        return read_arff(folder / "labels", words and folder / "words", blobs)

    return write_and_read


@pytest.mark.parametrize("words", ["Sky\r\nsea lion \r\n", XML])
@pytest.mark.parametrize(
    "text",
    [
        SPARSE,
        DENSE,
        "\ufeff" + SPARSE.replace("\n", " \r\n\r\n"),
        SPARSE.replace("@attribute ", "@ATTRIBUTE\t").replace("@data", "@DATA").replace(",", " , "),
        HEADER + "'1', 0, 3.0, 1, 0 % a count\n% between rows\n0\t1\t0\t1\t1\n{ }",
        DENSE.replace("Sky {0,1}", "Sky{no,yes}").replace("1,1,0\n", "1,yes,0\n"),
        # A sparse row omits an attribute's first value, which need not be 0.
        HEADER.replace("Sky {0,1}", "Sky {1,0}") + "{0 1,2 1}\n{1 1,4 1}\n{3 0}\n",
    ],
)
def test_every_spelling_gives_the_same_table(read, text, words):
    table = read(text, words)
    assert (table.concepts, table.blob_names, table.skipped) == (["sky", "sea lion"], BLOBS, [])
    assert table.truth.tolist() == [[1, 0], [1, 1], [0, 0]]
    assert table.blobs.tolist() == [[1, 0, 1], [0, 1, 0], [0, 0, 0]]


def test_a_models_blobs_are_found_by_name(read):
    table = read(SPARSE, words=None, blobs=BLOBS[::-1])
    assert table.concepts == ["sky", "sea lion"]
    assert table.blobs.tolist() == [[1, 0, 1], [0, 1, 0], [0, 0, 0]]
    assert read(SPARSE, None, ["Cluster2", "Cluster1", "Cluster3"]).blobs[0].tolist() == [0, 1, 1]
    with pytest.raises(InputError, match="lacks 1 of the model's blobs, such as 'Cluster4'"):
        read(SPARSE, None, [*BLOBS, "Cluster4"])


def test_a_word_that_the_list_leaves_out_is_no_blob(read):
    assert read(SPARSE, "sea lion").blob_names == read(SPARSE, "sky").blob_names == BLOBS
    words_first = "".join(f"@attribute {name} {{0,1}}\n" for name in ("sky", "sea", "b1", "b2"))
    assert read(words_first + "@data\n1,1,1,1", "sky").blob_names == ["b1", "b2"]
    assert read(SPARSE, '<labels><label name="sky"/></labels>').blob_names == [*BLOBS, "sea lion"]


def test_words_that_differ_in_case_are_one(read):
    assert read(SPARSE.replace("'sea lion'", "sky") + "{4 1}", "sky").truth.tolist() == [[1], [1], [0], [1]]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("{0 1,3", "does not end"),
        ("{5 1}", "from 0 to 4"),
        ("{-1 1}", "from 0 to 4"),
        ("1,0,1", "3 values"),
        ("1,0,?,1,0", "'Cluster3' is '?'"),
        ("1,0,0.37,1,0", "'0.37'"),
    ],
)
def test_a_malformed_row_is_named_and_the_rest_are_kept(read, row, reason):
    table = read(f"{SPARSE}{row}\n{{3 1}}\n")
    [skipped] = table.skipped
    assert skipped.item.endswith("labels, line 12")
    assert reason in skipped.reason
    assert len(table.truth) == len(table.blobs) == 4


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        (SPARSE, None, "--vocabulary"),
        (SPARSE, "sky\nskye", "such as 'skye'"),
        (SPARSE, "\n".join([*BLOBS, "sky", "sea lion"]), "no blob is left"),
        (SPARSE, "<labels><label", "cannot be read as XML"),
        (SPARSE, '<!DOCTYPE a [<!ENTITY e "sky">]><labels><label name="&e;"/></labels>', "Entities"),
        (SPARSE, "<annotation/>", "not a Mulan label file"),
        (SPARSE.replace("numeric", "string"), "sky", "line 5: attribute 'Cluster3' is 'string'"),
        (SPARSE.replace("Cluster2", "Cluster1"), "sky", "line 4: the name 'Cluster1' is repeated"),
        (SPARSE.replace("@data\n", ""), "sky", "line 8"),
        (HEADER.replace("@data\n", ""), "sky", "no @data"),
        (HEADER, "sky", "nothing follows @data"),
        (HEADER + "1;0;1;1;0", "sky", "line 9: 1 values separated by commas"),
        (HEADER + "{0 1}", "sky", "gives no photo a word"),
    ],
)
def test_an_unusable_file_gives_its_cause(read, text, words, message):
    with pytest.raises(InputError, match=message):
        read(text, words)


def test_a_table_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(arff, "MAX_CELLS", 14)
    with pytest.raises(InputError, match="over 14 values"):
        read(SPARSE)


def test_recognised_by_content(tmp_path):
    (tmp_path / "a.txt").write_text(SPARSE, "utf-8-sig")
    (tmp_path / "wide").write_text(SPARSE, "utf-16")
    (tmp_path / "b.arff").write_text("image,tags\na.jpg,@relation x\n")
    assert [is_arff(tmp_path / name) for name in ("a.txt", "wide", "b.arff", "gone", "")] == [1, 1, 0, 0, 0]
    with pytest.raises(InputError, match="not UTF-8"):
        read_arff(tmp_path / "wide", blobs=BLOBS)


@given(st.integers(0, len(SPARSE)), st.integers(0, 9), st.text("{}, '\"\\%@\n019²?-", max_size=5))
def test_any_damage_gives_a_table_or_a_named_error(read, at, cut, inserted):
    try:
        table = read(SPARSE[:at] + inserted + SPARSE[at + cut :])
    except InputError as error:
        assert "labels" in str(error)  # noqa: PT017
    else:
        assert table.blobs.shape == (len(table.truth), len(table.blob_names))


def test_corel(data):
    folder = data / "corel5k"
    train = read_arff(folder / "blobs-train.arff", folder / "blobs-labels.xml")
    assert (train.blobs.shape, train.truth.shape, train.skipped) == ((4500, 499), (4500, 374), [])
    assert [train.concepts[word] for word in train.truth[0].nonzero()[0]] == [
        "city",
        "mountain",
        "sky",
        "sun",
    ]
    assert read_arff(folder / "blobs-test.arff", blobs=train.blob_names).concepts == train.concepts
    assert read_arff(folder / "blobs-train.arff", folder / "words.txt").blob_names == train.blob_names
