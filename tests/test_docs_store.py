"""The Python examples in the manual's page on the store."""

import re
from pathlib import Path

from matplotlib import pyplot

PAGE = (Path(__file__).parents[1] / "docs" / "reference" / "store.md").read_text(encoding="utf-8")


def test_examples_run_and_every_array_is_documented(finished, tmp_path, monkeypatch):
    (tmp_path / "unsal-workspace").symlink_to(finished)
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(example, namespace)
    pyplot.close("all")

    assert (tmp_path / "coffee-rounds.png").stat().st_size and len(namespace["worst"]) == 3
    assert namespace["photo"].dims == ("y", "x", "channel")
    assert namespace["variance"].dims == ("round", "y", "x")
    for name in ("rbd", "prediction"):
        assert namespace[name].dims == ("y", "x")
        assert ((namespace[name] >= 0) & (namespace[name] <= 1)).all()
    assert namespace["name"] in namespace["same_photo"].image.values.tolist()
    assert namespace["least_confident"].confidence.iloc[0] == namespace["final"].confidence.min()
    assert namespace["most_variance"].mean_variance.iloc[0] == namespace["final"].mean_variance.max()
    assert [name for group in ("labels", "run") for name in namespace[group].variables if f"`{name}`" not in PAGE] == []
