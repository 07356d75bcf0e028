import pytest

from unsal.cli import commands
from unsal.storage.errors import InputError


@pytest.mark.integration
def test_curves_of_other_maps_require_overwrite(make_shapes, tmp_path):
    truth_directory, curves_path = make_shapes(tmp_path / "truth", 1), tmp_path / "curves.csv"

    def write_curves(data_set, *options):
        arguments = ["evaluate", data_set / "masks", "--truth", truth_directory, "--curves", curves_path, *options]
        commands.app(list(map(str, arguments)), standalone_mode=False)
        return curves_path.read_bytes()

    expected, other_directory = write_curves(truth_directory), make_shapes(tmp_path / "other", 1, seed=1)
    with pytest.raises(InputError, match=r"curves\.csv holds other results"):
        write_curves(other_directory)
    assert curves_path.read_bytes() == expected == write_curves(truth_directory)
    assert write_curves(other_directory, "--overwrite") != expected
