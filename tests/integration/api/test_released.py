"""What each release offered is still offered, and what it stored still opens."""

import json
import sqlite3
import tarfile
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from evalfarm import verify
from evalfarm.publishing import verify_run
from evalfarm_store import schema
from evalfarm_store.database import Database
from tests.integration.api.rig import Farm, on_both_databases
from tests.released import keep

each_release = pytest.mark.parametrize("release", sorted(file.stem for file in keep.FOLDER.glob("*.txt")))


@pytest.fixture
def stored(release, tmp_path):
    with tarfile.open(keep.FOLDER / f"{release}.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    with closing(sqlite3.connect(tmp_path / "farm.db")) as database:
        database.executescript((tmp_path / "farm.sql").read_text())
    return tmp_path


def copy_to_postgres(file, url):
    """At the revision that it has."""
    source, tables = sa.create_engine(f"sqlite:///{file}", poolclass=sa.NullPool), sa.MetaData()
    tables.reflect(source)
    with source.connect() as rows, closing(Database(url)) as database, database.write() as transaction:
        config = Config(attributes={"connection": transaction.connection()})
        config.set_main_option("script_location", str(schema.MIGRATIONS))
        command.upgrade(config, rows.scalar(sa.text("SELECT version_num FROM alembic_version")))
        for table in (table for table in tables.sorted_tables if table.name != "alembic_version"):
            if found := rows.execute(sa.select(table)).mappings().all():
                transaction.connection().execute(sa.insert(table), found)


def assert_holds(now, then, where="answers"):
    """A later version may add keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{where}.{key}")
    elif isinstance(then, list):
        for place, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}[{place}]")
    else:
        assert now == pytest.approx(then), where


@each_release
def test_its_commands_exports_routes_and_keys_are_all_still_there(release):
    assert not set((keep.FOLDER / f"{release}.txt").read_text().splitlines()) - keep.surface()


@each_release
def test_its_bundle_verifies(stored):
    found = verify(stored / "bundle", [stored / "key.pem"])
    assert (found.exit_code, found.trials, found.ledger_lines) == (0, 8, 12), found.reasons


@each_release
@on_both_databases
def test_its_database_and_blobs_give_the_same_answers_and_still_match_their_seals(stored, database_url, project):
    if database_url.startswith("postgres"):
        copy_to_postgres(stored / "farm.db", database_url)
    with closing(Farm(database_url, str(stored / "blobs"), project)) as farm:
        assert_holds(keep.answers(farm.client), json.loads((stored / "answers.json").read_text()))
        assert [verify_run(farm.client, run.run_id).reasons for run in farm.client.runs()] == [[], []]
