import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from stream.errors import DatabaseUnavailableError, SurpriseError
from stream.local.servers import free_port
from stream.runtime.database import TEXT, Database
from stream.schema.versions import NewerFormatError

NOTES = sa.Table("notes", sa.MetaData(), sa.Column("text", TEXT))
REVISION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = {!r}, {!r}

def upgrade():
    {}
"""


@pytest.fixture
def revisions(tmp_path):
    folder = tmp_path / "100% mine" / "notes"
    folder.mkdir(parents=True)
    first = REVISION.format("0001", None, 'op.create_table("notes", sa.Column("text", sa.Text))')
    (folder / "0001_notes.py").write_text(first)
    return folder


@pytest.fixture
def database(database_url, revisions):
    with closing(Database(database_url)) as opened:
        opened.migrate(revisions)
        yield opened


def notes(database):
    with database.reading() as connection:
        return connection.scalars(NOTES.select().order_by(NOTES.c.text)).all()


def test_any_text_is_kept_and_a_failed_transaction_leaves_nothing(database):
    texts = ["", "a\0b", "\1\1", "\1\2\0\1", "\0\2", "Z", "é", "'; --"]
    with database.writing() as connection:
        connection.execute(NOTES.insert(), [{"text": text} for text in texts])
    with pytest.raises(KeyError), database.writing() as connection:
        connection.execute(NOTES.delete())
        raise KeyError
    assert notes(database) == sorted(texts)


def test_writers_of_several_pools_take_turns(database, database_url):
    def append_count(_):
        with closing(Database(database_url)) as own, own.writing() as connection:
            count = connection.scalar(sa.select(sa.func.count()).select_from(NOTES))
            connection.execute(NOTES.insert().values(text=str(count)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append_count, range(10)))
    assert notes(database) == list("0123456789")


def test_a_migration_is_whole_or_undone_and_a_newer_format_is_refused(database, revisions):
    second = revisions / "0002_more.py"
    insert = """op.execute("INSERT INTO notes VALUES ('migrated')")"""
    second.write_text(REVISION.format("0002", "0001", f"{insert}; 1 / 0"))
    with pytest.raises(ZeroDivisionError):
        database.migrate(revisions)
    second.write_text(REVISION.format("0002", "0001", insert))
    database.migrate(revisions)
    database.migrate(revisions)
    assert notes(database) == ["migrated"]
    second.unlink()
    with pytest.raises(NewerFormatError, match="format 0002; upgrade"):
        database.migrate(revisions)


def test_a_database_that_cannot_be_used_is_named_without_its_password(tmp_path, revisions):
    (tmp_path / "letter.txt").write_text("Dear reader, this is no database.\n" * 100)
    for where, problem in [
        (f"postgres://me:hunter2@127.0.0.1:{free_port()}/mine", "/mine: .*refused"),
        (tmp_path / "letter.txt", "not a database"),
        (tmp_path / "letter.txt" / "below", "letter.txt"),
    ]:
        with pytest.raises(DatabaseUnavailableError, match=problem) as raised:
            Database(where).migrate(revisions)
        assert "hunter2" not in str(raised.value)
    with pytest.raises(SurpriseError, match="give postgresql://"):
        Database("mysql://me:hunter2@127.0.0.1/mine")


def test_a_database_in_memory_serves_every_thread(revisions):
    database = Database(":memory:")
    database.migrate(revisions)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(notes, [database] * 20)) == [[]] * 20


async def test_queries_that_hang_leave_the_event_loop_its_threads(database):
    release = threading.Event()
    hanging = asyncio.gather(*(database.read(lambda _: release.wait(30)) for _ in range(40)))
    try:
        await asyncio.sleep(0.1)
        assert await asyncio.wait_for(asyncio.to_thread(len, "free"), 5) == 4
    finally:
        release.set()
        await hanging
