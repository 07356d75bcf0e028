import pytest

from unsal.storage.annotations.matching import PhotoIndex

NAMES = ["a.jpg", "cats/a.jpg", "b.jpg", "b.png", "my cats/Café (1).jpg", "dogs/c.d.jpg", "20240101-a.jpg", "5%25.jpg"]


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("a", ["a.jpg"]),
        ("A.JPG", ["a.jpg"]),
        ("a_mask", ["a.jpg"]),
        ("photos/a.jpg", ["a.jpg"]),
        ("C:\\photos\\cats\\a.jpg", ["cats/a.jpg"]),
        ("train/cats__a", ["cats/a.jpg"]),
        ("b", ["b.jpg", "b.png"]),
        ("images/b.png", ["b.png"]),
        ("c.d", ["dogs/c.d.jpg"]),
        ("dogs/a.jpg", []),
        ("other.jpg", []),
        ("5%25.jpg", ["5%25.jpg"]),
        ("images/20240101-a.jpg", ["20240101-a.jpg"]),
        ("/data/local-files/?d=photos/my%20cats/Cafe%CC%81%20%281%29.jpg", ["my cats/Café (1).jpg"]),
        ("https://host/cats/a.jpg?signature=1", ["cats/a.jpg"]),
        ("s3://bucket/photos/cats/a.jpg", ["cats/a.jpg"]),
        ("/data/upload/3/0a1b2c3d-Caf%C3%A9_1.jpg", ["my cats/Café (1).jpg"]),
        ("/data/upload/3/0a1b2c3d-20240101-a.jpg", ["20240101-a.jpg"]),
        ("/data/upload/3/0a1b2c3d-a.jpg", ["a.jpg", "cats/a.jpg"]),
        ("labels/99aabbcc__0a1b2c3d-c.d", ["dogs/c.d.jpg"]),
    ],
)
def test_reference_matches_the_expected_photos(reference, expected):
    assert PhotoIndex(NAMES).find_matches(reference) == expected
