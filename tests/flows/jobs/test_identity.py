from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import pytest

from unsal.flows.config.methods import METHODS
from unsal.flows.config.settings import Settings, resolve_settings
from unsal.flows.jobs.identity import compute_run_name
from unsal.flows.orchestration import flows
from unsal.flows.pipelines.commands import run_pipeline
from unsal.flows.runtime.console import logger
from unsal.learner.model import read_model_header
from unsal.learner.networks import NetworkConfig
from unsal.storage.run_records import find_finished_run
from unsal.storage.workspace import Workspace

ROUNDS = METHODS["rounds"]
NETWORK_CONFIG = NetworkConfig("deeplab", "resnet18.a1_in1k", 32)


def test_later_setting_changes_name_only_when_not_default():
    class LaterSettings(Settings):
        smoothing: float = 0

    original, default, changed = (
        compute_run_name(settings, ROUNDS, NETWORK_CONFIG, "photos")
        for settings in (Settings(), LaterSettings(), LaterSettings(smoothing=1))
    )
    assert original == default != changed


def test_backbone_normalisation_is_used_and_changes_name():
    settings = resolve_settings("paper", {"backbone": "resnet18d.ra4_e3600_r224_in1k"})
    config = ROUNDS.build_stages(settings)[0].network_config
    assert config.mean == config.std == (0.5, 0.5, 0.5)
    imagenet_config = replace(config, mean=NetworkConfig.mean, std=NetworkConfig.std)
    assert compute_run_name(settings, ROUNDS, config, "") != compute_run_name(settings, ROUNDS, imagenet_config, "")


@pytest.mark.parametrize(("variant", "expected"), [("ucf", 1), ("released", 2)])
def test_only_the_released_ucf_variant_has_revision_2(variant, expected):
    (stage,) = METHODS["ucf"].build_stages(resolve_settings("paper", {"ucf_variant": variant}))
    assert stage.network_config.revision == expected


def read_revisions(workspace_directory, run_name):
    """Return the revision in a finished run's settings, or None, and that of its model file."""
    workspace = Workspace.from_path(workspace_directory)
    config, _ = read_model_header(workspace.get_model_path(run_name))
    return find_finished_run(workspace, run_name).settings.get("revision"), config.revision


@pytest.mark.integration
def test_resumed_run_keeps_its_revision_with_a_warning(make_shapes, tiny_paper, tmp_path, monkeypatch):
    photo_directory, workspace = make_shapes(tmp_path / "shapes", 2) / "images", tmp_path / "workspace"
    settings = tiny_paper["settings"] | {"rounds": 2, "epochs": 1}
    train_model = partial(run_pipeline, str(workspace), str(photo_directory), preset="paper", settings=settings)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="in round 2"):
        patch.setattr("unsal.flows.config.recipes.PAPER_REVISION", 1)
        patch.setattr(
            "unsal.flows.pipelines.rounds.classify_round", Mock(side_effect=["moving", OSError("in round 2")])
        )
        train_model()
    monkeypatch.setattr(logger, "warning", log_warning := Mock())
    assert read_revisions(workspace, train_model()) == (None, 1)
    assert "keeps revision 1" in str(log_warning.call_args_list)


def test_default_run_is_last_requested_and_user_files_are_kept(prefect_api, make_shapes, tiny_paper, tmp_path):
    photo_directory, workspace = make_shapes(tmp_path / "shapes", 2) / "images", tmp_path / "workspace"

    def train_with_seed(seed):
        settings = tiny_paper["settings"] | {"rounds": 1, "epochs": 1, "seed": seed}
        return flows.rounds(str(workspace), str(photo_directory), preset="paper", settings=settings)

    first_name = train_with_seed(0)
    assert read_revisions(workspace, first_name) == (2, 2)
    user_files = ["cache/photo.jpg", "cache/holiday/photo.jpg", f"runs/{first_name}/round-1-notes.txt"]
    for name in user_files:
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text(name)
    assert train_with_seed(1) == find_finished_run(Workspace.from_path(workspace)).name != first_name
    assert train_with_seed(0) == find_finished_run(Workspace.from_path(workspace)).name == first_name
    assert [(workspace / name).read_text() for name in user_files] == user_files
