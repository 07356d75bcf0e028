import pytest

from unsal.storage.csv_files import check_csv_header, write_csv
from unsal.storage.errors import InputError


def test_csv_has_a_byte_order_mark_and_escaped_formulas(tmp_path):
    write_csv(tmp_path / "a.csv", ["photo", "score"], [])
    write_csv(tmp_path / "a.csv", ["photo", "score"], [("=1+1.jpg", -0.5), ("é, 猫.jpg", 1)])
    assert (tmp_path / "a.csv").read_bytes().decode() == '\ufeffphoto,score\r\n\'=1+1.jpg,-0.5\r\n"é, 猫.jpg",1\r\n'


@pytest.mark.parametrize("content", [b"name,price\n", b"", b"\xff\xfe"])
def test_csv_does_not_overwrite_other_content(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match="holds something else"):
        check_csv_header(tmp_path / "a.csv", ["photo"])
    with pytest.raises(InputError, match="holds other results"):
        write_csv(tmp_path / "a.csv", ["photo"], [], overwrite=False)
    assert (tmp_path / "a.csv").read_bytes() == content


def test_failed_write_leaves_only_the_previous_file(tmp_path):
    write_csv(tmp_path / "a.csv", ["score"], [[7]])
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "a.csv", ["score"], ([1 / number] for number in (1, 0)))
    assert [path.read_text(encoding="utf-8-sig") for path in tmp_path.iterdir()] == ["score\n7\n"]
