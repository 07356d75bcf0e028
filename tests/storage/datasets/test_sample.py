import pytest

from unsal.storage.datasets.collection import scan_collection
from unsal.storage.datasets.sample import SAMPLE_PHOTOS, write_sample
from unsal.storage.errors import InputError
from unsal.storage.images.decoding import read_photo


def test_sample_is_readable_and_written_once(tmp_path):
    photos = scan_collection(write_sample(tmp_path / "sample")).photos
    assert tuple(photo.name for photo in photos) == SAMPLE_PHOTOS
    assert all(read_photo(photo.path).std() > 10 for photo in photos)
    modification_times = [photo.path.stat().st_mtime_ns for photo in photos]
    write_sample(tmp_path / "sample")
    assert [photo.path.stat().st_mtime_ns for photo in photos] == modification_times


def test_sample_does_not_overwrite_another_file(tmp_path):
    (tmp_path / "coffee.png").write_bytes(b"user data")
    with pytest.raises(InputError, match=r"coffee\.png"):
        write_sample(tmp_path)
    assert (tmp_path / "coffee.png").read_bytes() == b"user data"
