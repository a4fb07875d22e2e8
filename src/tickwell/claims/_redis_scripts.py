"""The Lua that a Redis store runs, and how a row is written down.

    <prefix>:{jobs}:format       the format's number
    <prefix>:{jobs}:rows         a hash from each id to the rest of its row
    <prefix>:{jobs}:ids          every id, in a sorted set, for listing
    <prefix>:{jobs}:due:<queue>  the ids of a queue, in a sorted set, by `due`

An id is a name and a key, and the rest is the other columns in order. NUL joins them, and an empty
column is None. The braces put every key in one slot of a cluster.
"""

from typing import Any

from tickwell._stored.row import Row, RowId
from tickwell.claims._format import FORMAT, escape, unescape

# In each script, KEYS begins with format, rows and ids.

# A store may have been emptied, or migrated by a later release.
_NIL_UNLESS_PREPARED = f"if redis.call('GET', KEYS[1]) ~= '{FORMAT}' then return false end"
_READ = """
local function read(id)
    local rest = redis.call('HGET', KEYS[2], id)
    return rest and id .. '\\0' .. rest
end
"""

# ARGV has the three counts, and then the swaps, ids and scans. A queue is an index into KEYS.
EXCHANGE_UNPREPARED = f"""{_READ}
local at = 4
local function take(count)
    at = at + count
    return unpack(ARGV, at - count, at - 1)
end

local swapped, found, scanned = {{}}, {{}}, {{}}
for i = 1, tonumber(ARGV[1]) do
    local id, expected, queue, due, rest = take(5)
    local old = redis.call('HGET', KEYS[2], id)
    local version = old and (string.match(old, '^(%d+)%z') or '0') or ''
    queue = KEYS[tonumber(queue)]
    swapped[i] = version == expected and 'y' or 'n'
    if version == expected then
        if rest == '' then
            redis.call('HDEL', KEYS[2], id)
            redis.call('ZREM', KEYS[3], id)
        else
            redis.call('HSET', KEYS[2], id, rest)
            if not old then redis.call('ZADD', KEYS[3], 0, id) end
        end
        if due == '' then redis.call('ZREM', queue, id) else redis.call('ZADD', queue, due, id) end
    end
end
for _ = 1, tonumber(ARGV[2]) do
    found[#found + 1] = read(take(1)) or nil
end
for i = 1, tonumber(ARGV[3]) do
    local queue, last, offset, limit = take(4)
    queue = KEYS[tonumber(queue)]
    local rows = {{}}
    for _, id in ipairs(redis.call('ZRANGEBYSCORE', queue, '-inf', last, 'LIMIT', offset, limit)) do
        local row = read(id)
        -- A row that was deleted by hand must not hide those behind it.
        if row then rows[#rows + 1] = row else redis.call('ZREM', queue, id) end
    end
    scanned[i] = rows
end
local now = redis.call('TIME')
return {{now[1] .. string.format('%06d', now[2]), table.concat(swapped), found, scanned}}
"""
EXCHANGE = _NIL_UNLESS_PREPARED + EXCHANGE_UNPREPARED

# ARGV is the range of ids, a state or '', and a limit. It gives the last id seen, and the rows.
PAGE = f"""{_NIL_UNLESS_PREPARED}{_READ}
local count = ARGV[3] == '' and ARGV[4] or 1000
local rows, last = {{}}, ''
for _, id in ipairs(redis.call('ZRANGEBYLEX', KEYS[3], ARGV[1], ARGV[2], 'LIMIT', 0, count)) do
    if #rows == tonumber(ARGV[4]) then break end
    local row = read(id)
    last = id
    if row and (ARGV[3] == '' or string.match(row, '^%Z*%z%Z*%z%d+%z(%a+)') == ARGV[3]) then
        rows[#rows + 1] = row
    end
end
return {{last, rows}}
"""

READ_FORMAT = "return redis.call('GET', KEYS[1]) or '0'"
WRITE_FORMAT = f"return redis.call('SET', KEYS[1], '{FORMAT}', 'NX') or 'OK'"

# Redis does not undo a script that fails half-way, so each right is tried before any is relied on.
# The deletion comes first, since a full Redis lets a script go on once it has written.
# The fourth key never exists, so `SET XX` leaves it so.
TRY_COMMANDS = """
for _, command in ipairs({
    {'HDEL', KEYS[2], ''}, {'ZREM', KEYS[3], ''}, {'HGET', KEYS[2], ''}, {'TIME'},
    {'HMGET', KEYS[2], ''}, {'SET', KEYS[4], '', 'XX'},
    {'ZADD', KEYS[3], 'XX', 0, ''}, {'ZRANGEBYSCORE', KEYS[3], 1, 1},
    {'ZRANGEBYLEX', KEYS[3], '-', '-'}, {'HSET', KEYS[2], '', ''}, {'HDEL', KEYS[2], ''},
}) do
    local reply = redis.pcall(unpack(command))
    if type(reply) == 'table' and reply.err then
        return redis.error_reply(reply.err .. ' (the command was ' .. command[1] .. ')')
    end
end
return 'OK'
"""

# A script reaches the very node that has the jobs. Some hosts do not allow INFO.
MEMORY_INFO = """
local info = redis.pcall('INFO', 'memory')
return type(info) == 'string' and info or ''
"""


def text(value: bytes | str) -> str:
    """A client gives either, as it was configured."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def encode_id(row_id: RowId) -> bytes:
    return f"{escape(row_id[0])}\0{escape(row_id[1])}".encode()


def encode_rest(row: Row) -> bytes:
    return "\0".join(["" if column is None else str(column) for column in row[2:]]).encode()


def decode(stored: bytes | str) -> Row:
    name, key, rest = text(stored).split("\0", 2)
    columns: list[Any] = rest.split("\0", 8)
    try:
        version, state, due, next_run, schedule, outcome, finished, args, data = columns
        return Row(
            unescape(name),
            unescape(key),
            int(version),
            state,
            int(due) if due else None,
            int(next_run) if next_run else None,
            schedule or None,
            outcome or None,
            int(finished) if finished else None,
            args,
            data,
        )
    except ValueError:  # It is passed on as a row that is due, and whose data cannot be read.
        version = int(columns[0]) if columns[1:] and columns[0].isdecimal() else 0
        row_id = unescape(name), unescape(key)
        return Row(*row_id, version, "waiting", 0, 0, None, None, None, "[]", f"!{rest!a}")
