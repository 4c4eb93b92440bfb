"""Creates Prefect's database already migrated, which spares a first command some 8 seconds.

Run as a module, this records the installed Prefect's empty database as `data/prefect.sql.gz`.
A later Prefect migrates on from there.
"""

import asyncio
import gzip
import re
import sqlite3
import tempfile
from contextlib import closing, suppress
from importlib.resources import files
from pathlib import Path

SNAPSHOT = files("evalclimb.data") / "prefect.sql.gz"


def prefect_home() -> Path:
    from prefect.settings import get_current_settings

    return get_current_settings().home.resolve()


def create_database() -> None:
    """Creates the default database, unless this Prefect predates the snapshot.

    One that exists is made private, since it holds the key that encrypts its blocks.
    """
    database = prefect_home() / "prefect.db"
    for file in database.parent.glob("prefect.db*"):
        with suppress(FileNotFoundError):  # SQLite's journals come and go
            file.chmod(0o600)
    if database.exists():
        return
    script = gzip.decompress(SNAPSHOT.read_bytes()).decode()
    [revision] = re.findall(r"alembic_version\" VALUES\('(\w+)'", script)
    migrations = Path(str(files("prefect")), "server/database/_migrations/versions/sqlite")
    if not any(migrations.glob(f"*{revision}*.py")):
        return
    with tempfile.NamedTemporaryFile(dir=database.parent) as draft:
        with closing(sqlite3.connect(draft.name)) as connection:
            connection.executescript(script)
        with suppress(OSError):  # another server was first, or Prefect will migrate a new one
            database.hardlink_to(draft.name)


def migrated_database() -> str:
    """Returns the SQL of an empty database that Prefect's own migrations have made."""
    from prefect.server.database import provide_database_interface
    from prefect.settings import PREFECT_SERVER_DATABASE_CONNECTION_URL, temporary_settings

    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite+aiosqlite:///{folder}/prefect.db"
        with temporary_settings({PREFECT_SERVER_DATABASE_CONNECTION_URL: url}):
            asyncio.run(provide_database_interface().create_db())
        with closing(sqlite3.connect(f"{folder}/prefect.db")) as connection:
            return "\n".join(connection.iterdump())


if __name__ == "__main__":
    Path(str(SNAPSHOT)).write_bytes(gzip.compress(migrated_database().encode(), mtime=0))
