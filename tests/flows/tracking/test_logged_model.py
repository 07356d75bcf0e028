"""The model that is logged to MLflow, loaded and served."""

import subprocess
import sys
from base64 import b64encode
from importlib.metadata import PackageNotFoundError, packages_distributions, requires

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

from unsal.flows.tracking.backend import get_tracking_uri
from unsal.learner.model import Model

pytestmark = pytest.mark.integration

PHOTO = np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8)
LOAD_AND_SERVE = """
import sys
directory, uri, run_id, encoded_photo, *undeclared_modules = sys.argv[1:]
sys.modules.update({name: None for name in undeclared_modules if name not in sys.modules})
import mlflow, numpy
mlflow.set_tracking_uri(uri)
model = mlflow.pyfunc.load_model(f"runs:/{run_id}/model")
assert all("/code/unsal/" in sys.modules[name].__file__ for name in ("unsal", "unsal.learner", "unsal.storage"))
maps = [model.predict(f"{directory}/photo.{suffix}") for suffix in ("png", "heic")]

for name in undeclared_modules:  # for the test client
    if sys.modules[name] is None:
        del sys.modules[name]
from mlflow.pyfunc import scoring_server
from starlette.testclient import TestClient
client = TestClient(scoring_server.init(model))
for body in ({"inputs": f"{directory}/photo.png"}, {"dataframe_records": [{"path": f"{directory}/photo.png"}]}):
    response = client.post("/invocations", json=body)
    assert response.status_code == 400 and "reads no paths" in response.text, response.text[:300]
maps += client.post("/invocations", json={"inputs": [encoded_photo]}).json()["predictions"]
maps += client.post("/invocations", json={"dataframe_records": [{"photo": encoded_photo}]}).json()["predictions"]
numpy.save(f"{directory}/maps.npy", maps)
"""


def list_undeclared_modules(requirements):
    """Return the installed top-level modules that installing `requirements` would not provide."""
    visited, pending = set(), [Requirement(line) for line in requirements]
    while pending:
        requirement = pending.pop()
        for extra in ("", *requirement.extras):
            if (key := (canonicalize_name(requirement.name), extra)) not in visited:
                visited.add(key)
                try:
                    dependencies = map(Requirement, requires(requirement.name) or ())
                except PackageNotFoundError:
                    continue
                pending += [item for item in dependencies if not item.marker or item.marker.evaluate({"extra": extra})]
    declared = {name for name, _ in visited} | {"unsal"}
    return [
        module
        for module, distributions in packages_distributions().items()
        if declared.isdisjoint(map(canonicalize_name, distributions))
    ]


def test_logged_model_contains_a_copy_of_the_package_without_links_or_bytecode(tracked):
    (code_directory,) = tracked.workspace.mlflow_artifacts.rglob("code")
    assert [path.name for path in code_directory.iterdir()] == ["unsal"]
    assert (code_directory / "unsal/learner/model.py").is_file()
    assert not [path for path in code_directory.rglob("*") if path.is_symlink() or path.name == "__pycache__"]


def test_logged_model_needs_only_its_requirements_and_reads_no_paths_when_served(tracked, weights, tmp_path):
    from pillow_heif import from_pillow

    Image.fromarray(PHOTO).save(tmp_path / "photo.png")
    from_pillow(Image.fromarray(PHOTO)).save(tmp_path / "photo.heic", quality=-1, chroma=444, matrix_coefficients=0)
    requirements = next(tracked.workspace.mlflow_artifacts.rglob("requirements.txt")).read_text().split()
    undeclared_modules = list_undeclared_modules(requirements)
    assert {"pillow_heif", "zarr", "prefect"} <= set(undeclared_modules)
    encoded_photo = b64encode((tmp_path / "photo.png").read_bytes())
    arguments = [tmp_path, get_tracking_uri(tracked.workspace), tracked.run_id, encoded_photo, *undeclared_modules]
    subprocess.run([sys.executable, "-c", LOAD_AND_SERVE, *arguments], check=True)
    expected = Model.load(weights).predict(PHOTO).map
    np.testing.assert_allclose(np.load(tmp_path / "maps.npy"), [expected] * 4, atol=1e-5)
