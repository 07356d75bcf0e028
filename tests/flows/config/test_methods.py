import subprocess
import sys
from typing import get_args

import pytest

from unsal.flows.config.methods import METHODS, MethodName, SupervisedMethodName, UnsupervisedMethodName
from unsal.flows.config.settings import resolve_settings

ROUNDS = METHODS["rounds"]


def test_paper_preset_matches_published_settings():
    (stage,) = ROUNDS.build_stages(resolve_settings("paper"), photo_count=2500, labeller_count=4)
    config, schedule = stage.network_config, stage.schedule
    assert (config.backbone, config.size, config.output_stride) == ("resnet101.tv_in1k", 425, 8)
    assert (schedule.optimiser, schedule.learning_rate, schedule.epoch_count) == ("sgd", 1e-3, 20)
    assert (schedule.micro_batch_size, schedule.batch_size, schedule.epoch_size) == (1, 20, 2500)
    assert (stage.method.variance_step, stage.max_rounds, stage.adaptive) == (0.01, 5, False)


def test_bl1_epoch_has_one_sample_per_photo_and_labeller():
    (stage,) = METHODS["bl1"].build_stages(resolve_settings("paper"), photo_count=10, labeller_count=4)
    assert stage.schedule.epoch_size == 40


def test_view_count_grows_with_photo_count_up_to_limit():
    def count_views(photo_count):
        schedule = ROUNDS.build_stages(resolve_settings("default"), photo_count, 4)[-1].schedule
        return schedule.epoch_count * schedule.epoch_size

    assert 0 < count_views(6) < count_views(50) < count_views(2500) == count_views(30_000)


def test_baseline_ignores_round_settings():
    original = resolve_settings("paper")
    changed = resolve_settings("paper", {"rounds": 2, "variance_step": 0.1, "kl_weight": 1})
    assert METHODS["bl2"].select_settings(changed) == METHODS["bl2"].select_settings(original)
    assert ROUNDS.select_settings(changed) != ROUNDS.select_settings(original)


def test_execution_settings_do_not_identify_run():
    def select_settings(**overrides):
        return ROUNDS.select_settings(resolve_settings("quick", overrides))

    assert select_settings(workers=1, device="cpu") == select_settings() != select_settings(seed=1)


def test_method_choices_come_from_registry():
    assert get_args(MethodName) == ("rounds", "bl1", "bl2", "bl3", "ucf")
    assert get_args(UnsupervisedMethodName) == ("rounds", "bl1", "bl2")
    assert get_args(SupervisedMethodName) == ("bl3", "ucf")


@pytest.mark.integration
def test_invalid_input_fails_before_torch_and_mlflow_are_imported(tmp_path):
    script = """
import sys
from unsal.flows.pipelines.commands import run_pipeline
try:
    run_pipeline(sys.argv[1] + "/workspace", sys.argv[1])
except Exception as error:
    print(type(error).__name__, *{"torch", "mlflow"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["InputError"]
