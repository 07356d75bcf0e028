import re
from pathlib import Path

import pytest

from unsal.flows.config.overrides import read_overrides
from unsal.flows.config.settings import Settings, resolve_settings
from unsal.storage.errors import InputError


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"size": 300}, "multiple of 14"),
        ({"rounds": 0}, "rounds cannot be 0"),
        ({"device": "gpu"}, "'cuda'"),
        ({"without": "edges"}, "'snap'"),
        ({"epochs": 2}, "epochs has no effect"),
        ({"network": "unet"}, "choose from dino, deeplab"),
        ({"colour": 1}, "choose from preset, seed"),
    ],
)
def test_invalid_setting_error_lists_choices(overrides, message):
    with pytest.raises(InputError, match=message):
        resolve_settings("default", overrides)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_set_overrides_config_file_in_any_encoding(tmp_path, encoding):
    (tmp_path / "c.yaml").write_bytes("seed: 3\r\nlearning_rate: 1e-2\r\nweights: w.safetensors\r\n".encode(encoding))
    settings = resolve_settings("paper", read_overrides(tmp_path / "c.yaml", ["seed = 4"]))
    assert (settings.seed, settings.learning_rate, settings.weights) == (4, 0.01, tmp_path.resolve() / "w.safetensors")


@pytest.mark.parametrize(
    ("text", "message"),
    [("seed: 1\nseed: 2", "set twice"), ("seed=1", "key: value"), ("a: [", "read"), ("seed: 2024-13-45", "month")],
)
def test_malformed_config_file_is_rejected(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_overrides(tmp_path / "c.yaml", [])


@pytest.fixture(params=["config", "set"])
def read_setting(request, tmp_path):
    def read_value(key, text):
        (tmp_path / "c.yaml").write_text(f"{key}: {text}")
        arguments = (tmp_path / "c.yaml", []) if request.param == "config" else (None, [f"{key}={text}"])
        return getattr(resolve_settings("paper", read_overrides(*arguments)), key)

    return read_value


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("seed", "010", 10),
        ("seed", "009", 9),
        ("output_stride", "016", 16),
        ("max_photos", "1_000", 1000),
        ("max_photos", "500.0", 500),
        ("kl_weight", "1.000", 1),
        ("learning_rate", "0.001", 0.001),
        ("ucf_scales", "[0.5, 1.250]", (0.5, 1.25)),
        ("keep_cache", "yes", True),
    ],
)
def test_numbers_are_decimal(read_setting, key, text, expected):
    assert read_setting(key, text) == expected


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("max_photos", "1.000", "thousands separator.* 1000"),
        ("max_photos", "'2.000'", "thousands separator.* 2000"),
        ("ucf_views", "1.600.000", "thousands separator.* 1600000"),
        ("max_photos", "yes", "must be a number"),
        ("kl_weight", "on", "must be a number"),
        ("seed", "1:30", "cannot be '1:30'"),
    ],
)
def test_ambiguous_number_is_rejected(read_setting, key, text, message):
    with pytest.raises(InputError, match=message):
        read_setting(key, text)


def test_invalid_date_is_rejected():
    with pytest.raises(InputError, match="seed cannot be"):
        read_overrides(None, ["seed=2024-13-45"])


def test_docs_list_every_setting():
    (page,) = (Path(__file__).parents[3] / "docs").rglob("settings.md")
    documented_names = set(re.findall(r"^\| `(\w+)` \|", page.read_text(), re.MULTILINE))
    assert documented_names >= set(Settings.model_fields) - {"preset"}
