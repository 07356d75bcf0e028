import time

import pytest

from unsal.storage.errors import InputError
from unsal.storage.store import lease
from unsal.storage.store.layout import open_or_create_store, open_store


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RACE_SECONDS", 0)
    return tmp_path / "store.zarr"


def test_lease_is_exclusive_and_released_on_an_exception(store):
    with pytest.raises(KeyboardInterrupt), lease.hold_lease(store, "first"):
        with pytest.raises(InputError, match="Another unsal job"), lease.hold_lease(store, "second"):
            pass
        assert open_store(store).attrs["lease"]["holder"] == "first"
        raise KeyboardInterrupt
    assert "lease" not in open_store(store).attrs


@pytest.mark.parametrize(("holder", "seconds_left"), [("killed", 100), ("other", -1)])
def test_lease_is_acquired_by_the_same_holder_or_after_expiry(store, holder, seconds_left):
    open_or_create_store(store).attrs["lease"] = {"holder": "killed", "until": time.time() + seconds_left}
    with lease.hold_lease(store, holder):
        assert open_store(store).attrs["lease"]["holder"] == holder


def test_a_lease_is_renewed(store, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.3)
    with lease.hold_lease(store, "first"):
        first_expiry = open_store(store).attrs["lease"]["until"]
        while open_store(store).attrs["lease"]["until"] == first_expiry:
            assert time.time() < first_expiry + 30
            time.sleep(0.05)


def test_losing_the_lease_raises_and_keeps_the_new_holder(store):
    with pytest.raises(InputError, match="Another unsal job"), lease.hold_lease(store, "first"):
        open_store(store, writable=True).attrs["lease"] = {"holder": "second", "until": time.time() + 100}
    assert open_store(store).attrs["lease"]["holder"] == "second"
