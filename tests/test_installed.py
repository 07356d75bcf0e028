"""The built wheel, installed outside the checkout and used beside a user's own `flows` and `storage` packages."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

CHECKOUT = Path(__file__).parents[1]
LINKED_PACKAGES = ("flows", "handcrafted", "learner", "storage")
UV = [sys.executable, "-m", "uv", "--quiet"]
USER_SCRIPT = """
import logging, pathlib, sys
import unsal

assert pathlib.Path(unsal.__file__).is_relative_to(sys.prefix)
photo = "shapes/images/000.jpg"
model = unsal.load("unsal-workspace")
assert model.predict(photo).shape == (90, 120)
assert 0 <= model.confidence(photo) <= 1
assert unsal.saliency(photo).keys() == {"rbd", "dsr", "mc", "hs"}
assert unsal.evaluate("shapes/masks", "shapes")["iou"] == 1
assert not logging.getLogger("unsal").handlers
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    ignore = shutil.ignore_patterns(".*", "*-workspace", "build", "__pycache__")
    source = shutil.copytree(CHECKOUT, directory / "source", symlinks=True, ignore=ignore)
    subprocess.run([*UV, "build", "--wheel", "--out-dir", directory, source], check=True)
    shutil.rmtree(source)
    (path,) = directory.glob("*.whl")
    return path


def test_the_wheel_has_one_top_level_package_with_every_source_file(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
        assert {name.partition("/")[0] for name in names} == {"unsal"}
        files = [file for package in LINKED_PACKAGES for file in (CHECKOUT / package).rglob("*.*")]
        files = [file for file in files if "__pycache__" not in file.parts]
        assert {".py", ".html", ".css", ".js"} <= {file.suffix for file in files}
        for file in files:
            assert archive.read(f"unsal/{file.relative_to(CHECKOUT).as_posix()}") == file.read_bytes()


def test_the_command_and_the_python_interface_run_beside_packages_of_the_same_names(wheel, tmp_path, make_shapes):
    # The new environment shares the dependencies, but not the .pth file that links to the checkout.
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run([*UV, "pip", "install", "--python", python, "--no-deps", wheel], check=True)
    (site_packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    # numba's cache is valid for the same source, and saves compiling the kernels again.
    kernel_cache = Path("handcrafted/primitives/__pycache__")
    (site_packages / "unsal" / kernel_cache).mkdir(exist_ok=True)
    for file in (CHECKOUT / kernel_cache).glob("*.nb[ci]"):
        shutil.copy(file, site_packages / "unsal" / kernel_cache)

    project = tmp_path / "project"
    make_shapes(project / "shapes", 2)
    for name in LINKED_PACKAGES:
        (project / name).mkdir()
        (project / name / "__init__.py").write_text("raise RuntimeError('a package of the user was imported')")
    (project / "script.py").write_text(USER_SCRIPT)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run_in_project(*command):
        result = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True, timeout=900)
        assert result.returncode == 0, result.stderr
        return result

    result = run_in_project(
        python.with_name("unsal"), "run", "shapes", "--preset=quick", "--set=size=56", "--set=rounds=1"
    )
    assert not re.search("(?i)warning|leaked|traceback", result.stderr)
    assert len(list(project.glob("unsal-workspace/masks/latest/images/*.png"))) == 2
    assert list(project.glob("unsal-workspace/report/*.html"))

    result = run_in_project(python, "script.py")
    assert (result.stdout, result.stderr) == ("", "")
