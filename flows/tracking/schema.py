"""The schema of an MLflow database. Check it before creating a client, which would migrate it with no backup."""

import sqlite3
from contextlib import closing
from datetime import datetime
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import mlflow.db
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from mlflow.store import db_migrations
from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.exc import DatabaseError

from unsal.flows.runtime.console import logger
from unsal.storage.atomic import write_atomically
from unsal.storage.errors import InputError


def get_sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(database.as_posix(), safe='/: ')}"


def get_sqlite_path(uri: str) -> Path | None:
    """Return the database file, or None if `uri` is of another backend."""
    return Path(make_url(uri).database or "").resolve() if uri.startswith("sqlite") else None


def check_schema(uri: str) -> None:
    """Raise InputError unless the database is empty or has the schema of the installed MLflow."""
    if _read_revision(uri) not in (None, _list_revisions()[0]):
        raise InputError(
            f"The database {_get_display_name(uri)} has an older schema than MLflow {mlflow.__version__} needs: "
            "back it up, then run 'mlflow db upgrade' with its URI"
        )


def upgrade_database(database: Path) -> None:
    """Create or migrate the workspace's database. Migrations are not transactional, so they run on a copy."""
    revision = _read_revision(get_sqlite_uri(database))
    if revision == _list_revisions()[0]:
        return
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        upgraded = Path(directory, database.name)
        if database.exists():
            _copy_database(database, upgraded)
        mlflow.db.upgrade([get_sqlite_uri(upgraded)], standalone_mode=False)
        if revision:
            backup = database.with_stem(f"{database.stem}-backup-{datetime.now():%Y%m%d-%H%M%S}")
            with write_atomically(backup) as temporary_path:
                _copy_database(database, temporary_path)
            logger.info(f"Migrating {database} to MLflow {mlflow.__version__}. Its backup is {backup.name}")
        _copy_database(upgraded, database)


def _copy_database(source: Path, destination: Path) -> None:
    """Copy in one transaction, which is safe while other processes have either file open."""
    with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(destination)) as writer:
        reader.backup(writer)


def _read_revision(uri: str) -> str | None:
    """Return the alembic revision, or None for a missing or empty database. Raises InputError if it is unknown."""
    if (path := get_sqlite_path(uri)) and not path.exists():
        return None
    try:
        with create_engine(uri, poolclass=NullPool).connect() as connection:
            revision = MigrationContext.configure(connection).get_current_revision()
    except DatabaseError as error:
        cause = " ".join(str(error.orig).split())
        raise InputError(f"The database {_get_display_name(uri)} cannot be read ({cause})") from None
    if revision and revision not in _list_revisions():
        raise InputError(
            f"The database {_get_display_name(uri)} is from a newer MLflow than {mlflow.__version__} "
            f"(schema revision {revision}): upgrade the package mlflow"
        )
    return revision


@cache
def _list_revisions() -> list[str]:
    """Return the revisions that the installed MLflow knows, newest first."""
    return [script.revision for script in ScriptDirectory(db_migrations.__path__[0]).walk_revisions()]


def _get_display_name(uri: str) -> str:
    return str(get_sqlite_path(uri) or "at MLFLOW_TRACKING_URI")
