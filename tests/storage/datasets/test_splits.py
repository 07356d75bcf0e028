import pytest

from unsal.storage.datasets.splits import assign_splits
from unsal.storage.errors import InputError

PHOTO_NAMES = [f"{number}.jpg" for number in range(1000)]


@pytest.fixture
def compute_splits(tmp_path):
    def use_names_as_digests(paths):
        return [path.relative_to(tmp_path).as_posix() for path in paths]

    def write_lists_and_assign(photos, lists=None, seed=0):
        for name, text in (lists or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        splits, notes = assign_splits(tmp_path, photos, list(lists or {}), seed, use_names_as_digests)
        return [splits[name] for name in photos], "\n".join(notes)

    return write_lists_and_assign


@pytest.mark.parametrize(
    "text",
    [
        "café.v2.jpg",
        "café.v2.png",
        "café.v2",
        "CAFÉ.V2.JPG",
        "cafe\u0301.v2.jpg",
        "\ufeffcafé.v2.jpg\r\n\r\n",
        '\n  "café.v2.jpg" \n',
        "./image/café.v2.jpg",
        "annotation/café.v2.png",
        "C:\\My sets\\image\\café.v2.jpg",
        "image/café.v2.jpg annotation/café.v2.png",
        "café.v2.jpg,3",
    ],
)
def test_entry_matches_in_any_spelling(compute_splits, text):
    photos = ["image/café.v2.jpg", "image/b c.jpg", "image/café.jpg"]
    assert compute_splits(photos, {"train.txt": text, "val.txt": "b c"})[0] == ["train", "valid", "test"]


def test_paths_distinguish_equal_names(compute_splits):
    photos = ["1.jpg", "cats/1.jpg", "dogs/1.jpg", "cats/2.jpg"]
    splits, notes = compute_splits(photos, {"train.txt": "cats/1.jpg\ndogs/2.jpg", "valid.txt": "1.jpg"})
    assert splits == ["valid", "train", "test", "test"]
    assert "train.txt: 2, of which 1 name no photo here (such as 'dogs/2.jpg')" in notes
    assert "In no list, so in the test split: 2" in notes


def test_suffixes_distinguish_equal_stems(compute_splits):
    assert compute_splits(["a.jpg", "a.png"], {"train.txt": "a.jpg", "test.txt": "a.png"})[0] == ["train", "test"]


def test_photos_outside_the_only_test_list_are_train_or_valid(compute_splits):
    splits, _ = compute_splits(PHOTO_NAMES, {"test.txt": "\n".join(PHOTO_NAMES[:100])})
    assert (set(splits[:100]), set(splits[100:])) == ({"test"}, {"train", "valid"})


def test_lists_apply_to_the_nearest_data_set(compute_splits):
    lists = {"voc/ImageSets/Segmentation/val.txt": "a", "voc/ImageSets/Main/train.txt": "a", "x/test.txt": "a"}
    assert compute_splits(["voc/JPEGImages/a.jpg", "x/a.jpg", "y/a.jpg"], lists)[0] == ["valid", "test", "train"]


def test_caption_is_not_a_list(compute_splits):
    assert compute_splits(["train.jpg"], {"train.txt": "A train in the snow"})[0] == ["train"]


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"train.txt": "nothing.jpg"}, "no entry of train.txt names a photo"),
        ({"train.txt": "b.jpg", "test.txt": "b"}, "b.jpg is in test.txt and train.txt"),
        ({"train.txt": "a.jpg"}, "may be x/a.jpg or y/a.jpg"),
        ({"train.txt": "b.jpg".encode("utf-16")}, "save it as UTF-8"),
    ],
)
def test_invalid_standard_list_raises(compute_splits, lists, message):
    with pytest.raises(InputError, match=message):
        compute_splits(["b.jpg", "x/a.jpg", "y/a.jpg"], lists)


def test_seeded_fraction_is_held_out_without_lists(compute_splits):
    splits, notes = compute_splits(PHOTO_NAMES)
    assert 70 < splits.count("valid") < 130
    assert "about 10% are held out for validation, with seed 0" in notes
    assert compute_splits(PHOTO_NAMES[::7])[0] == splits[::7]
    assert compute_splits(PHOTO_NAMES, seed=1)[0] != splits


def test_nothing_is_held_out_below_the_minimum_count(compute_splits, monkeypatch):
    monkeypatch.setattr("unsal.storage.datasets.splits.VALID_FRACTION", 0.9)
    splits, notes = compute_splits(PHOTO_NAMES[:19])
    assert set(splits) == {"train"}
    assert "none is held out" in notes


@pytest.mark.parametrize("line", ["a a.png", "a,masks/a.png", "a\timages/a.jpg\tmasks/a.png"])
def test_stem_may_be_followed_by_file_columns(compute_splits, line):
    assert compute_splits(["a.jpg", "b.jpg"], {"test.txt": line})[0] == ["test", "train"]


def test_entry_of_a_removed_photo_matches_no_other_photo(compute_splits):
    assert compute_splits(["cat.jpg", "a.jpg"], {"test.txt": "cat (2).jpg\na"})[0] == ["train", "test"]
    assert compute_splits(["dogs/1.jpg"], {"train.txt": "dogs/1.jpg", "test.txt": "cats/1.jpg"})[0] == ["train"]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("test_list.txt", "b c.jpg", "test"),
        ("validation.txt", "b c", "valid"),
        ("lists/TestList01.lst", "b c.jpg 7", "test"),
        ("my-set_testing.txt", "b c.png\ngone.png", "test"),
        ("test.csv", "b\xa0c.jpg", "test"),
        ("test.csv", '\ufeff,label,file\r\n0,a,"b c.jpg"\r\n,,\r\n', "test"),
        ("val.csv", "Export;\n\nid;score\nb c;0,5", "valid"),
        ("test.tsv", "image\tmask\nb c.jpg\ta.png", "test"),
        ("splits.csv", "image,split\na.jpg,train\nb c.jpg,Test\n0.jpg,train", "test"),
    ],
)
def test_list_with_another_name_is_used(compute_splits, name, text, expected):
    splits, notes = compute_splits(["a.jpg", "b c.jpg", "0.jpg"], {name: text})
    assert splits == ["train", expected, "train"]
    assert f"Entries in {name}" in notes


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("test.csv", ""),
        ("test.csv", b"caf\xe9;prix\n\xff\x00"),
        ("test.csv", '"' + "x" * 200_000),
        ("train.csv", "epoch,loss\n1,0.5\n2,0.4"),
        ("test_results.csv", "image,score\n1.jpg,0.5"),
        ("test_plan.txt", "1 take the photos\nthen sort them"),
        ("test.json", '["1.jpg"]'),
        ("test.csv", "\n".join(PHOTO_NAMES[:50])),
    ],
    ids=range(8),
)
def test_file_that_is_not_a_list_is_reported_and_ignored(compute_splits, name, text):
    splits, notes = compute_splits(PHOTO_NAMES[:50], {name: text})
    assert splits == compute_splits(PHOTO_NAMES[:50])[0]
    assert any("ignored" in line and line.endswith(name) for line in notes.splitlines())


def test_standard_lists_outrank_other_lists(compute_splits):
    lists = {"train.txt": "a", "val.txt": "b", "train_all.csv": "a\nb\nc", "test_copy.txt": "b"}
    assert compute_splits(["a.jpg", "b.jpg", "c.jpg"], lists)[0] == ["train", "valid", "test"]


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"train.txt": "a\nb", "test.csv": "b"}, "b.jpg is in test.csv and train.txt"),
        ({"train.csv": "a\nb", "test.csv": "b"}, "b.jpg is in test.csv and train.csv"),
        ({"test.csv": "b.jpg\r\n".encode("utf-16")}, "save it as UTF-8"),
        ({"test.txt": "a a.jpg\nb.jpg"}, "'a a.jpg' may be one file name, or the photo 'a'"),
        ({"test.txt": "a 2\nb"}, "'a 2' may be one file name"),
        ({"test.txt": "a a.jpg\nb b.jpg\ncat cat.jpg"}, "'cat cat.jpg' may be one file name"),
    ],
)
def test_ambiguous_list_is_rejected(compute_splits, lists, message):
    with pytest.raises(InputError, match=message):
        compute_splits(["a.jpg", "b.jpg", "cat.jpg", "cat cat.jpg"], lists)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cat cat.jpg\ndog.jpg", {"cat cat.jpg", "dog.jpg"}),
        ("cat cat.jpg 0\ndog.jpg 1", {"cat cat.jpg", "dog.jpg"}),
        ("cat cat.jpg,0\ndog.jpg,1", {"cat cat.jpg", "dog.jpg"}),
        ("dog dog.jpg\ndog dog2.jpg\npet cat.jpg", {"dog.jpg", "dog2.jpg", "cat.jpg"}),
        ("cat 0\ndog 1", {"cat.jpg", "dog.jpg"}),
    ],
)
def test_names_with_spaces_are_distinguished_from_columns(compute_splits, text, expected):
    photos = ["cat.jpg", "cat cat.jpg", "dog.jpg", "dog2.jpg"]
    splits, _ = compute_splits(photos, {"test.txt": text})
    assert {name for name, split in zip(photos, splits, strict=True) if split == "test"} == expected


@pytest.mark.parametrize(
    "expected",
    [
        {"train/1.jpg": "train", "val/1.jpg": "valid", "test/1.jpg": "test", "2.jpg": "train"},
        {"images/Training/cat/1.jpg": "train", "images/Testing/train/1.jpg": "test", "images/Testing/a/1.jpg": "test"},
        {"train2017/1.jpg": "train", "val2017/1.jpg": "valid"},
        {"X-TR/X-TR-Image/1.jpg": "train", "X-TE/X-TE-Image/1.jpg": "test"},
        {"train_images/1.jpg": "train", "test_images/1.jpg": "test"},
    ],
)
def test_sibling_directories_are_splits(compute_splits, expected):
    splits, notes = compute_splits(list(expected))
    assert splits == list(expected.values())
    assert "Directories read as splits" in notes


@pytest.mark.parametrize(
    "directories", [("train", "car"), ("train station", "test tubes"), ("tr", "te"), ("val", "test")]
)
def test_class_directories_are_not_splits(compute_splits, directories):
    splits, notes = compute_splits([f"{directory}/1.jpg" for directory in directories])
    assert splits == ["train", "train"]
    assert "Directories" not in notes


def test_lists_refine_split_directories(compute_splits):
    photos = ["train/1.jpg", "train/2.jpg", "test/1.jpg"]
    assert compute_splits(photos, {"val.txt": "2"})[0] == ["train", "valid", "test"]
    assert compute_splits(photos, {"train.csv": "id,label\n1,cat\n2,dog", "test.csv": "id\n1"})[0] == [
        "train",
        "train",
        "test",
    ]
