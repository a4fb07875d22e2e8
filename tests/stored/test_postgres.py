"""What is particular to a store in PostgreSQL."""

import pytest
from support import on_threads, until
from support.stores import insert, new_row, on, read

from tickwell._stored.row import NotSentError
from tickwell.claims import PostgresClaims, Scan, Swap, Swapped, from_url
from tickwell.claims._postgres_schema import SCHEMA

pytestmark = pytest.mark.one_form


@on("postgres", "pgbouncer")
def test_many_stores_race_to_make_the_tables(url, store):
    on_threads(12, lambda number: insert(from_url(url), new_row(key=str(number))))
    assert len(store.page(None, None, None, 20)) == 12


def test_the_tables_go_in_the_current_schema(postgres, database, postgres_url):
    postgres.execute("CREATE SCHEMA a; CREATE SCHEMA b", database)
    stores = [PostgresClaims(f"{postgres_url}?options=-csearch_path%3D{s}") for s in "ab"]
    for store in stores:
        insert(store, new_row())
    tables = "SELECT schemaname FROM pg_tables WHERE tablename = 'tickwell_jobs' ORDER BY 1"
    assert postgres.execute(tables, database) == [("a",), ("b",)]


def test_dropped_tables_are_made_again_unless_the_format_is_newer(postgres, database, postgres_url):
    store = PostgresClaims(postgres_url)
    insert(store, new_row())
    postgres.execute("DROP TABLE tickwell_jobs, tickwell_format", database)
    insert(store, new_row())
    postgres.execute("DROP TABLE tickwell_jobs; UPDATE tickwell_format SET format = 3", database)
    with pytest.raises(RuntimeError, match=r"format 3.*upgrade tickwell"):
        insert(store, new_row())


def test_a_role_that_may_not_make_tables(postgres, database):
    postgres.execute("CREATE ROLE app LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC", database)
    store = PostgresClaims(postgres.url(database, "app"))
    with pytest.raises(NotSentError, match=r"permission denied.*`tickwell schema`"):
        store.check()
    postgres.execute(";".join([*SCHEMA, "GRANT SELECT ON tickwell_format TO app"]), database)
    postgres.execute("GRANT SELECT, INSERT, UPDATE ON tickwell_jobs TO app", database)
    with pytest.raises(PermissionError, match="GRANT SELECT, INSERT, UPDATE, DELETE"):
        store.check()
    postgres.execute("GRANT DELETE ON tickwell_jobs TO app", database)
    insert(store, new_row())


@on("postgres", "pgbouncer")
def test_a_row_in_an_open_transaction_is_busy_and_holds_up_no_other(store, postgres, database):
    held, deleted, free = (new_row(key=key) for key in "abc")
    insert(store, held, deleted, free)
    with postgres.psycopg.connect(postgres.url(database)) as db:
        db.execute("SELECT FROM tickwell_jobs WHERE key = 'a' FOR UPDATE")
        db.execute("DELETE FROM tickwell_jobs WHERE key = 'b'")
        db.execute("INSERT INTO tickwell_jobs VALUES ('n', 'd', 1, '', 1, 1, '', '', 1, '', '')")
        swaps = [Swap(row.id, row.version, None) for row in (held, deleted, free)]
        swaps += [Swap(("n", key), None, new_row(key=key)) for key in "de"]
        reply = store.exchange(swaps, (), [Scan("n", 10, 0, 10)])
    assert [each.value for each in reply.swapped] == ["busy", "busy", "done", "busy", "done"]
    assert sorted(row.key for row in reply.scanned[0]) == ["a", "b", "e"]


def test_the_databases_own_defaults_do_no_harm(postgres, database, postgres_url):
    for setting in [
        "default_transaction_isolation = serializable",
        "standard_conforming_strings = off",
        "client_encoding = LATIN1",
    ]:
        postgres.execute(f"ALTER DATABASE {database} SET {setting}")
    store, row = PostgresClaims(postgres_url), new_row(key="😀\\'")
    replies = on_threads(8, lambda _: store.exchange([Swap(row.id, None, row)], (), ()))
    assert [reply.swapped for reply in replies].count([Swapped.DONE]) == 1
    assert read(store, row.id) == [row]


def test_a_plan_made_for_an_empty_table_does_not_read_a_full_one(postgres, database, postgres_url):
    store = PostgresClaims(postgres_url)
    store.check()
    postgres.execute("VACUUM ANALYZE tickwell_jobs", database)
    for start in (0, 1, 2, 3, 4, 5, 6, 7):
        rows = [new_row(key=f"{start} {n}", due=n) for n in range(1 if start < 7 else 1000)]
        insert(store, *rows)
        store.exchange(
            [Swap(rows[0].id, rows[0].version, None)], [("n", "")], [Scan("n", 999, 0, 2)]
        )
    store.disconnect()
    others = f"SELECT 1 FROM pg_stat_activity WHERE datname = '{database}'"
    until(lambda: not postgres.execute(others))  # A session reports its figures as it ends.
    figures = "SELECT n_tup_ins, seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables"
    until(lambda: max(postgres.execute(figures, database))[0] == 1007)
    assert max(postgres.execute(figures, database))[1] < 100


@pytest.mark.parametrize(
    ("scheme", "options"),
    [
        ("postgres", ""),
        (" PostgreSQL+psycopg", "?sslmode=disable&application_name=a%20b\n"),
        ("postgresql+asyncpg", "?ssl=disable&prepared_statement_cache_size=0"),
    ],
)
def test_urls_as_frameworks_have_them(postgres_url, scheme, options):
    row = new_row()
    insert(from_url(postgres_url.replace("postgresql", scheme) + options), row)
    assert read(PostgresClaims(postgres_url), row.id) == [row]
