"""Databases with an older, newer or damaged schema."""

import sqlite3
from contextlib import closing

import alembic.command
import pytest
from mlflow.store.db.utils import _get_alembic_config

from unsal.flows.runtime import console
from unsal.flows.tracking.backend import get_tracking_uri
from unsal.flows.tracking.ui import serve_ui
from unsal.storage.errors import InputError

pytestmark = pytest.mark.integration


def execute_sql(database, statement):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement).fetchall()


def dump_database(database):
    with closing(sqlite3.connect(database)) as connection:
        return list(connection.iterdump())


@pytest.fixture
def old_database(copied_workspace):
    alembic.command.downgrade(_get_alembic_config(get_tracking_uri(copied_workspace)), "-3")
    return copied_workspace.mlflow_database


def test_workspace_database_is_backed_up_and_migrated(
    copied_workspace, old_database, capsys, track_job, assert_complete_log
):
    original = dump_database(old_database)
    for _ in range(2):
        track_job(copied_workspace)
    (backup,) = copied_workspace.root.glob("mlflow-backup-*.db")
    assert dump_database(backup) == original
    assert backup.name in capsys.readouterr().err
    assert_complete_log(get_tracking_uri(copied_workspace))
    assert console.skip_reasons == []


def test_failed_migration_leaves_the_database_unchanged(copied_workspace, old_database, track_job):
    execute_sql(old_database, "CREATE TABLE scorer_tags (conflict)")  # the last migration creates this table
    original = dump_database(old_database)
    track_job(copied_workspace)
    assert dump_database(old_database) == original
    assert len(console.skip_reasons) == 1 and "scorer_tags" in console.skip_reasons[0]


def test_external_database_is_never_migrated(workspace, old_database, monkeypatch, track_job):
    original = dump_database(old_database)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{old_database}")
    track_job(workspace)
    assert len(console.skip_reasons) == 1 and "mlflow db upgrade" in console.skip_reasons[0]
    with pytest.raises(InputError, match="mlflow db upgrade"):
        serve_ui(workspace, 0)
    assert dump_database(old_database) == original


@pytest.mark.parametrize("cause", ["is from a newer MLflow", "cannot be read"])
def test_unusable_database_is_named_and_unchanged(copied_workspace, cause, track_job):
    database = copied_workspace.mlflow_database
    execute_sql(database, "UPDATE alembic_version SET version_num = 'future'")
    if cause == "cannot be read":
        database.write_text("not SQLite" * 100)
    original = database.read_bytes()
    track_job(copied_workspace)
    assert len(console.skip_reasons) == 1 and f"{database} {cause}" in console.skip_reasons[0]
    with pytest.raises(InputError, match=cause):
        serve_ui(copied_workspace, 0)
    assert database.read_bytes() == original
