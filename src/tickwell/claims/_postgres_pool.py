"""A few connections to PostgreSQL, on which no call waits for ever.

Queries go through libpq's own interface, since psycopg's cursors have no time limit. Each is one
message and one transaction, and leaves nothing in the session, as PgBouncer requires.
"""

import json
import os
import selectors
import threading
import time
from collections.abc import Sequence
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import DiagnosticField, Escaping, ExecStatus
from psycopg.pq.abc import PGconn, PGresult

from tickwell._stored.row import NotSentError
from tickwell.claims._format import CONNECTIONS, TIMEOUT_S, Answer
from tickwell.claims._urls import quote_credentials, split_scheme

# Unlike epoll, these cost no descriptor. Windows has only the second.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)

_DEFAULTS = {
    "connect_timeout": str(TIMEOUT_S),
    "fallback_application_name": "tickwell",
    "target_session_attrs": "read-write",  # Of several hosts, it picks the primary.
}
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
# Under a stricter default, every lost race would be an error.
_READ_COMMITTED = b"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
_READ_ONLY = "25006"


class Refused(NotSentError):
    """The server answered with an error, and rolled the transaction back."""

    def __init__(self, message: str, sqlstate: str = "") -> None:
        super().__init__(message)
        self.sqlstate = sqlstate


class Address:
    def __init__(self, url: str) -> None:
        if (options := _parse(url)) is None:
            raise ValueError(
                "url is not a PostgreSQL URL, or has a bad port or option: write it as "
                "postgresql://user:password@host:5432/database?sslmode=require, with libpq's "
                "options, and percent-encode the password"
            )
        self.conninfo = make_conninfo("", **_DEFAULTS | options | {"client_encoding": "UTF8"})
        port = f":{options['port']}" if "port" in options else ""
        self.shown = f"postgresql://{options.get('host', '')}{port}/{options.get('dbname', '')}"


def _parse(url: str) -> dict[str, str] | None:
    scheme, rest = split_scheme(url)
    if scheme not in ("postgresql", "postgres"):
        return None
    rest, _, query = quote_credentials(rest).partition("?")
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    extra = {unquote(name): unquote(value) for name, _, value in pairs}
    # These are how SQLAlchemy's users configure asyncpg.
    extra.pop("prepared_statement_cache_size", None)
    if "ssl" in extra:
        mode = extra.pop("ssl")
        extra["sslmode"] = {"true": "require", "false": "disable"}.get(mode.lower(), mode)
    try:
        parsed = conninfo_to_dict(make_conninfo(f"postgresql://{rest}", **extra))
    except (psycopg.Error, UnicodeError):  # Its message may quote the password.
        return None
    options = {name: str(value) for name, value in parsed.items()}
    ports = options.get("port", "").split(",")
    has_ports = all(not port or (port.isdecimal() and int(port) < 65536) for port in ports)
    return options if has_ports and options.get("sslmode", "prefer") in _SSL_MODES else None


class Pool:
    """The connections of one process. A forked child makes its own, and leaves these alone."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._pid = os.getpid()
        self._turns = threading.Semaphore(CONNECTIONS)
        self._idle: list[psycopg.Connection] = []

    def query(
        self,
        sql: str,
        parameters: Sequence[object] = (),
        seconds: int = TIMEOUT_S,
        repeatable: bool = True,
    ) -> Answer:
        """The one JSON value that the last statement gives. If `repeatable`, it may run twice."""
        if not self._turns.acquire(timeout=TIMEOUT_S):
            raise NotSentError(self._describe(f"all connections were in use for {TIMEOUT_S} s"))
        try:
            return self._query_with_retry(sql, parameters, seconds, repeatable)
        finally:
            self._turns.release()

    def close(self) -> None:
        while self._pid == os.getpid() and (connection := self._take_idle()):
            connection.close()

    def __del__(self) -> None:
        self.close()

    def _query_with_retry(
        self, sql: str, parameters: Sequence[object], seconds: int, repeatable: bool
    ) -> Answer:
        lost: Exception | None = None
        if connection := self._take_idle():
            if not _is_ready(connection.pgconn, selectors.EVENT_READ, 0):  # Else it has hung up.
                try:
                    return Answer(self._query(connection, sql, parameters, seconds), False)
                except Refused as error:
                    if error.sqlstate != _READ_ONLY:
                        raise
                except ConnectionError as error:
                    lost = error
            connection.close()
            self.close()  # The others are as stale as that one.
        if lost is not None and not repeatable:
            raise lost
        try:
            return Answer(self._query(self._connect(), sql, parameters, seconds), lost is not None)
        except NotSentError as error:
            if lost is None:
                raise
            raise ConnectionError(str(error)) from lost  # The first try may have been committed.

    def _take_idle(self) -> psycopg.Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _connect(self) -> psycopg.Connection:
        try:
            return psycopg.connect(self._address.conninfo, autocommit=True)
        except psycopg.Error as error:
            raise NotSentError(self._describe(error)) from error

    def _query(
        self, connection: psycopg.Connection, sql: str, parameters: Sequence[object], seconds: int
    ) -> object:
        pgconn = connection.pgconn
        try:
            result = _round_trip(pgconn, _message(pgconn, sql, parameters), seconds)
        except BaseException as error:
            connection.close()
            if isinstance(error, psycopg.Error | OSError):
                raise ConnectionError(self._describe(error)) from error
            raise
        self._idle.append(connection)
        if result.status != ExecStatus.FATAL_ERROR:
            return json.loads((result.ntuples and result.get_value(0, 0)) or "null")
        message = _field(result, DiagnosticField.MESSAGE_PRIMARY)
        raise Refused(self._describe(message), _field(result, DiagnosticField.SQLSTATE))

    def _describe(self, cause: object) -> str:
        return f"the store {self._address.shown} failed: {' '.join(str(cause).split())}"


def _message(pgconn: PGconn, sql: str, parameters: Sequence[object]) -> bytes:
    escape = Escaping(pgconn).escape_literal
    literals = [escape(str(value).encode()) for value in parameters]
    return (_READ_COMMITTED + sql.encode()).replace(b"?", b"%b") % tuple(literals)


def _round_trip(pgconn: PGconn, message: bytes, seconds: int) -> PGresult:
    give_up = time.monotonic() + seconds

    def wait(events: int) -> None:
        if not _is_ready(pgconn, events, give_up - time.monotonic()):
            raise TimeoutError(f"it gave no answer in {seconds} s")
        pgconn.consume_input()

    pgconn.send_query(message)
    while pgconn.flush():
        wait(selectors.EVENT_READ | selectors.EVENT_WRITE)
    results: list[PGresult] = []
    while True:
        while pgconn.is_busy():
            wait(selectors.EVENT_READ)
        if (result := pgconn.get_result()) is None:
            return results[-1]
        if result.status == ExecStatus.FATAL_ERROR:
            # Only a plain error proves a rollback. After any other, the session is over.
            severity = _field(result, DiagnosticField.SEVERITY_NONLOCALIZED)
            if severity != "ERROR" or _field(result, DiagnosticField.SQLSTATE).startswith("08"):
                raise ConnectionError(result.error_message.decode(errors="replace"))
        results.append(result)


def _is_ready(pgconn: PGconn, events: int, seconds: float) -> bool:
    with _Selector() as selector:
        selector.register(pgconn.socket, events)
        return bool(selector.select(seconds))


def _field(result: PGresult, field: DiagnosticField) -> str:
    return (result.error_field(field) or b"").decode(errors="replace")
