import os
import subprocess
import sys

import pytest
from PIL import Image

from unsal.flows.runtime.environment import DEFAULT_VARIABLES


@pytest.mark.integration
def test_the_python_interface_sets_no_environment_variable(tmp_path):
    Image.new("1", (8, 8), 1).save(tmp_path / "a.png")
    script = "import os, unsal; unsal.evaluate('.', '.'); print(*os.environ)"
    environment = {name: value for name, value in os.environ.items() if name not in DEFAULT_VARIABLES}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert "PATH" in output.split() and DEFAULT_VARIABLES.keys().isdisjoint(output.split())
