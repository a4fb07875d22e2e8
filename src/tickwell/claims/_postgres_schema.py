"""The tables in PostgreSQL, and the function that makes `Store.exchange` one round trip.

A function's plans are cached by the server, which a prepared statement's cannot be behind
PgBouncer. It waits for no row, so it cannot deadlock, in whatever order the swaps come.
"""

from tickwell._stored.row import Row
from tickwell.claims._format import FORMAT, TIMEOUT_S
from tickwell.claims._sql import COLUMNS, QUEUE, tables

NOW = "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS bigint)"

_TABLE_WAIT = f"{TIMEOUT_S - 1}s"  # The server gives up before we do, so the outcome is known.
_NEW = ",\n                    ".join(f"new_row.{column}" for column in Row._fields)
_SET = ",\n                    ".join(f"{c} = new_row.{c}" for c in Row._fields[2:])

# The planner's settings keep a plan that was made while the table was small from outliving that.
_EXCHANGE = f"""CREATE OR REPLACE FUNCTION tickwell_exchange(swaps jsonb, ids jsonb, scans jsonb)
RETURNS json LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '{_TABLE_WAIT}'
AS $$
DECLARE
    item jsonb;
    new_row record;
    stored bigint;
    result text;
    setting text;
    swapped text[] := '{{}}';
    by_id json[] := '{{}}';
    scanned json[] := '{{}}';
BEGIN
    FOR new_row IN SELECT * FROM jsonb_to_recordset(swaps) AS (
        expected bigint, name text, key text, version bigint, state text, due bigint,
        next_run bigint, schedule text, outcome text, finished bigint, args text, data text
    ) LOOP
        result := 'done';
        IF new_row.expected IS NOT NULL THEN
            PERFORM FROM tickwell_jobs
            WHERE name = new_row.name AND key = new_row.key AND version = new_row.expected
            FOR UPDATE SKIP LOCKED;
            IF NOT FOUND THEN
                SELECT version INTO stored FROM tickwell_jobs
                WHERE name = new_row.name AND key = new_row.key;
                result := CASE stored WHEN new_row.expected THEN 'busy' ELSE 'changed' END;
            ELSIF new_row.version IS NULL THEN
                DELETE FROM tickwell_jobs WHERE name = new_row.name AND key = new_row.key;
            ELSE
                UPDATE tickwell_jobs
                SET {_SET}
                WHERE name = new_row.name AND key = new_row.key;
            END IF;
        ELSIF new_row.version IS NOT NULL THEN
            -- An insert that is not yet committed cannot be seen or skipped, only waited for.
            BEGIN
                setting := set_config('lock_timeout', '2ms', true);
                INSERT INTO tickwell_jobs
                VALUES ({_NEW})
                ON CONFLICT DO NOTHING;
                result := CASE WHEN FOUND THEN 'done' ELSE 'changed' END;
                setting := set_config('lock_timeout', '{_TABLE_WAIT}', true);
            EXCEPTION WHEN lock_not_available THEN
                result := 'busy';
            END;
        ELSIF EXISTS (SELECT FROM tickwell_jobs WHERE name = new_row.name AND key = new_row.key)
        THEN
            result := 'changed';
        END IF;
        swapped := swapped || result;
    END LOOP;

    FOR i IN 0 .. jsonb_array_length(ids) - 1 LOOP
        item := ids -> i;
        by_id := by_id || ARRAY(
            SELECT json_build_array({COLUMNS})
            FROM tickwell_jobs WHERE name = item ->> 0 AND key = item ->> 1
        );
    END LOOP;

    FOR i IN 0 .. jsonb_array_length(scans) - 1 LOOP
        item := scans -> i;
        -- Without the inner query, JSON would be built for each row that OFFSET passes over.
        scanned := scanned || to_json(ARRAY(
            SELECT json_build_array({COLUMNS})
            FROM (
                SELECT * FROM tickwell_jobs
                WHERE {QUEUE} = item ->> 0 AND due <= (item ->> 1)::bigint
                ORDER BY due OFFSET (item ->> 2)::bigint LIMIT (item ->> 3)::bigint
            ) earliest ORDER BY due
        ));
    END LOOP;

    RETURN json_build_array({NOW}, swapped, by_id, scanned);
END
$$"""

SCHEMA = [
    *tables('"C"'),
    _EXCHANGE,
    f"INSERT INTO tickwell_format VALUES ({FORMAT}) ON CONFLICT DO NOTHING",
]
RIGHTS = """-- A role that does not own the tables needs these:
-- GRANT SELECT, INSERT, UPDATE, DELETE ON tickwell_jobs TO that_role;
-- GRANT SELECT ON tickwell_format TO that_role;
"""

# Without the lock, whose key is "tickwell" in ASCII, `IF NOT EXISTS` fails in a race. Whoever comes
# second does nothing, since making the index again would wait for the first one's writers.
CREATE = f"""BEGIN
PERFORM pg_advisory_xact_lock({int.from_bytes(b"tickwell")});
IF 3 > (
    SELECT count(*) FROM pg_namespace n JOIN (
        SELECT relname, relnamespace FROM pg_class UNION SELECT proname, pronamespace FROM pg_proc
    ) o (name, namespace) ON namespace = n.oid
    WHERE nspname = current_schema()
        AND name IN ('tickwell_jobs', 'tickwell_format', 'tickwell_exchange')
) THEN {"; ".join(SCHEMA)}; END IF;
END"""
