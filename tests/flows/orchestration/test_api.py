"""Commands with a configured Prefect API: a real server that has a password and a private certificate."""

import os
import ssl

import httpx
import pytest

SETTINGS_SOURCES = {
    ".env": 'PREFECT_API_URL="{url}"',
    "prefect.toml": 'api.url = "{url}"',
    "pyproject.toml": 'tool.prefect.api.url = "{url}"',
    "home/profiles.toml": 'active = "own"\nprofiles.own.PREFECT_API_URL = "{url}"',
}


@pytest.fixture
def run_label(unsal, make_shapes, tmp_path):
    photos = make_shapes(tmp_path / tmp_path.name, 1)
    return lambda variables: unsal("label", photos, cwd=tmp_path, env=os.environ | variables)


def test_a_command_is_recorded_as_a_flow_run(run_label, prefect_server, tmp_path):
    result = run_label(prefect_server)
    assert result.returncode == 0, result.stderr
    flow_runs = httpx.post(
        f"{prefect_server['PREFECT_API_URL']}/flow_runs/filter",
        auth=tuple(prefect_server["PREFECT_API_AUTH_STRING"].split(":")),
        verify=ssl.create_default_context(cafile=prefect_server["PREFECT_API_SSL_CERT_FILE"]),
        trust_env=False,
        timeout=120,
    ).json()
    (flow_run,) = (flow_run for flow_run in flow_runs if tmp_path.name in flow_run["name"])
    assert flow_run["name"] == f"label on {tmp_path.name}, default ({flow_run['id'][-4:]})"
    assert flow_run["state_name"] == "Completed"


def test_deploy_without_an_api_is_one_line(unsal, tmp_path):
    result = unsal("deploy", cwd=tmp_path)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "set PREFECT_API_URL" in line


@pytest.mark.parametrize(
    ("name", "modify_value", "expected"),
    [
        ("PREFECT_API_AUTH_STRING", lambda value: f"{value}0", "denies access (HTTP 401)"),
        ("PREFECT_API_SSL_CERT_FILE", lambda _: "", "CERTIFICATE_VERIFY_FAILED"),
        ("PREFECT_API_SSL_CERT_FILE", lambda value: f"{value}.missing", "No such file"),
        ("PREFECT_API_URL", lambda value: value.removesuffix("/api"), "should end in /api"),
    ],
)
def test_a_wrong_setting_is_one_line(run_label, prefect_server, tmp_path, name, modify_value, expected):
    result = run_label(prefect_server | {name: modify_value(prefect_server[name])})
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and expected in line and name in line
    assert prefect_server["PREFECT_API_AUTH_STRING"] not in line
    assert not (tmp_path / "unsal-workspace").exists()


@pytest.mark.parametrize("file_name", SETTINGS_SOURCES)
def test_the_url_is_read_from_each_settings_file(run_label, closed_port, tmp_path, file_name):
    url = f"http://127.0.0.1:{closed_port}/api"
    (tmp_path / "home").mkdir()
    (tmp_path / file_name).write_text(SETTINGS_SOURCES[file_name].format(url=url))
    result = run_label({"PREFECT_HOME": str(tmp_path / "home")})
    assert result.stderr.startswith(f"Error: No Prefect server answers at {url} ")


def test_an_invalid_settings_file_is_one_line(run_label, tmp_path):
    (tmp_path / "prefect.toml").write_text("api.url = ")
    (line,) = run_label({}).stderr.splitlines()
    assert line.startswith("Error: ") and "prefect.toml" in line
