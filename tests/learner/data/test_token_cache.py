import numpy as np

from unsal.learner.data.token_cache import TokenCache, clear_token_cache

SQUARES = np.random.default_rng(0).integers(256, size=(3, 4, 4, 3), dtype=np.uint8)


def open_cache(root, weight, calls=None, **options):
    def encode_square(square):
        if calls is not None:
            calls.append(square)
        return square * np.float16(weight)

    return TokenCache(root, encode_square, [np.array(weight)], **options)


def test_cache_encodes_a_photo_once_for_each_set_of_weights(tmp_path):
    def count_encoded(weight, squares):
        cache = open_cache(tmp_path, weight, calls := [])
        np.testing.assert_array_equal([cache.get_tokens(square) for square in squares], squares * np.float16(weight))
        return len(calls)

    assert count_encoded(2, SQUARES[:2]) == 2 and count_encoded(2, SQUARES) == 1
    next(tmp_path.rglob("*.npy")).write_bytes(b"\x93NUM")
    assert count_encoded(2, SQUARES) == 1 and count_encoded(3, SQUARES) == 3
    assert len(list(tmp_path.iterdir())) == 1
    open_cache(tmp_path, 4, keep_others=True)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_known_row_is_read_again_only_if_its_tokens_are_missing(tmp_path):
    cache, read_rows = open_cache(tmp_path, 2), []

    def read_square(row):
        read_rows.append(row)
        return SQUARES[row]

    expected = cache.get_tokens(SQUARES[1])
    for _ in range(2):
        np.testing.assert_array_equal(cache.get_row_tokens(1, read_square), expected)
    assert read_rows == [1]
    clear_token_cache(tmp_path)
    np.testing.assert_array_equal(cache.get_row_tokens(1, read_square), expected)


def test_clearing_the_token_cache_deletes_only_token_files(tmp_path):
    (cache := open_cache(tmp_path, 2)).get_tokens(SQUARES[0])
    user_files = {tmp_path / "photo.jpg", tmp_path / "arrays/user.npy", cache.directory / "user.npy"}
    for path in user_files:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    open_cache(tmp_path, 3).get_tokens(SQUARES[0])
    clear_token_cache(tmp_path)
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == user_files
