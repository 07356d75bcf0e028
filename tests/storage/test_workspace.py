import pytest
import zarr

from unsal.storage.errors import InputError
from unsal.storage.workspace import Workspace


def test_url_is_rejected_as_a_workspace():
    with pytest.raises(InputError, match="--set store=s3://bucket/a"):
        Workspace.from_path("s3://bucket/a")


def test_directory_with_a_reserved_name_is_rejected(tmp_path):
    (tmp_path / "masks").mkdir()
    with pytest.raises(InputError, match="already contains 'masks'"):
        Workspace.from_path(tmp_path)


def test_foreign_zarr_store_is_rejected(tmp_path):
    zarr.open_group(tmp_path / "store.zarr").create_group("labels")
    with pytest.raises(InputError, match="not a store of unsal's"):
        Workspace.from_path(tmp_path)
