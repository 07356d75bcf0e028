import pickle
from pathlib import Path

import pytest

from unsal.storage.errors import InputError, redact_secrets
from unsal.storage.locations import parse_location
from unsal.storage.workspace import Workspace


def test_tilde_expands_to_the_home_directory_unless_part_of_a_name():
    assert parse_location("~/photos") == Path.home() / "photos"
    assert parse_location("~photos") == Path("~photos")
    assert Workspace.from_path("~photos").root == Path("~photos").resolve()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at http://user:secret@127.0.0.1:1/a now", "at http://***@127.0.0.1:1/a now"),
        ("s3://key:se/cr@et@bucket/a", "s3://***@bucket/a"),
        ("tcp://token@127.0.0.1:1", "tcp://***@127.0.0.1:1"),
        ("'s3://bucket/a?X-Amz-Signature=se/cret&b=c' failed", "'s3://bucket/a?***' failed"),
        ("s3://bucket/who?.jpg is broken", "s3://bucket/who?.jpg is broken"),
        ("s3://bucket/a@2x.jpg", "s3://bucket/a@2x.jpg"),
    ],
)
def test_credentials_are_redacted_and_names_are_kept(text, expected):
    assert redact_secrets(text) == str(InputError(text)) == expected


@pytest.mark.parametrize("name", ["a b", "é", "a#b", "a?b", "a%20b", "a[1]", "a*", "a+b", "a@b"])
def test_special_characters_in_a_url_survive_pickling(name):
    url = pickle.loads(pickle.dumps(parse_location(f"s3://bucket/{name}/") / f"{name}.jpg"))
    assert url.path == f"bucket/{name}/{name}.jpg"
    assert parse_location(str(url)) == url


def test_question_mark_in_a_local_path_is_not_a_query():
    assert parse_location("~/a?b=c") == Path.home() / "a?b=c"


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("s3://key:secret@bucket/a", "holds credentials"),
        ("s3://bucket/a?token=secret", "holds credentials"),
        ("ftp://127.0.0.1/a", "neither a path nor"),
        ("s3:///a", "neither a path nor"),
        ("s3://bucket/a::b", "rename it"),
    ],
)
def test_unsupported_urls_are_rejected(url, reason):
    with pytest.raises(InputError, match=reason) as error_info:
        parse_location(url)
    assert "secret" not in str(error_info.value)
