"""A run's name: a hash of all that determines its result, stable across releases.

The revision of the equations is not part of the name. The run's record stores it, and the run keeps it.
"""

from collections.abc import Sequence
from dataclasses import replace

from unsal.flows.config.methods import TrainingMethod
from unsal.flows.config.settings import FILE_SETTINGS, Settings
from unsal.flows.runtime.console import logger
from unsal.learner.networks import NetworkConfig
from unsal.learner.rounds import Stage
from unsal.storage.digests import compute_file_digest, compute_fingerprint
from unsal.storage.run_records import RunRecord

# The settings of format 1 always count. A later setting counts only where it differs from its field's default, which
# must therefore be the behaviour of format 1. A preset that turns it on names a new run.
FORMAT_1_SETTINGS = frozenset(
    {"preset", "seed", "network", "backbone", "weights", "size", "rounds", "max_photos"}
    | {"tuned_rounds", "tuned_views", "without"}
    | {"output_stride", "epochs", "batch", "learning_rate", "variance_step", "kl_weight"}
    | {"task", "classes", "ucf_variant", "ucf_weights", "ucf_size", "ucf_width", "ucf_frozen", "ucf_views"}
    | {"ucf_rate", "ucf_scales", "ucf_samples"}
)


def compute_run_name(settings: Settings, method: TrainingMethod, config: NetworkConfig, data_fingerprint: str) -> str:
    """Return `<preset>-<method>-<hash>`. A weights file counts by its content, and not by its path."""
    identity = {
        name: compute_file_digest(getattr(settings, name)) if name in FILE_SETTINGS and value else value
        for name, value in method.select_settings(settings).items()
        if name in FORMAT_1_SETTINGS or not settings.is_default(name)
    }
    if (config.mean, config.std) != (NetworkConfig.mean, NetworkConfig.std):  # format 1 always used ImageNet's
        identity["normalisation"] = config.mean, config.std
    return f"{settings.preset}-{method.name}-{compute_fingerprint(method.name, identity, data_fingerprint)[:8]}"


def dump_revision(config: NetworkConfig) -> dict[str, int]:
    """Return the entry that a new run adds to its recorded settings. Revision 1 has none, as in format 1."""
    return {"revision": config.revision} if config.revision > 1 else {}


def restore_revision(stages: Sequence[Stage], record: RunRecord) -> list[Stage]:
    """Return `stages` at the revision with which `record` was started. Log a warning if that is an earlier one."""
    revision, latest_revision = record.revision, stages[0].network_config.revision
    if revision < latest_revision:
        logger.warning(
            f"Run {record.name} keeps revision {revision} of the paper's equations, with which it was started. "
            f"To train revision {latest_revision}, use another workspace, or first 'unsal runs remove {record.name}'"
        )
    return [replace(stage, network_config=replace(stage.network_config, revision=revision)) for stage in stages]
