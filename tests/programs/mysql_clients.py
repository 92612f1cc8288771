"""Uses a MySQL server through real client libraries: mysql_clients.py FUNCTION PORT FOLDER.

For each request it prints, as JSON, the name that a trace must give it and the error that the
library reported. Every secret has "hush" in it.
"""

import ctypes
import json
import sys
from ctypes import byref, c_int, c_uint, c_ulong, c_void_p
from pathlib import Path

import pymysql
from pymysql.constants import CLIENT

PORT, FOLDER = int(sys.argv[2]), Path(sys.argv[3])
LOGIN = ("127.0.0.1", "ann", "hush-password", "shop")
# More than one packet can hold.
HUGE = 17_000_000
# Constants of MariaDB's C library.
CURSOR_TYPE, PREBIND_PARAMS, ARRAY_SIZE, PROGRESS_CALLBACK = 1, 200, 201, 5999
TYPE_LONG, TYPE_BLOB = 3, 252


def expect(name: str, code: int = 0) -> None:
    print(json.dumps([name, str(code) if code else None]), flush=True)


def connect() -> pymysql.Connection:
    host, user, password, database = LOGIN
    return pymysql.connect(
        host=host,
        port=PORT,
        user=user,
        password=password,
        database=database,
        autocommit=None,
        local_infile=True,
        client_flag=CLIENT.MULTI_STATEMENTS,
        max_allowed_packet=2 * HUGE,
    )


def ask(link: pymysql.Connection, name: str, statement: str, *values: object) -> None:
    cursor = link.cursor()
    try:
        cursor.execute(statement, values or None)
        while cursor.nextset():
            pass
        expect(name)
    except pymysql.Error as error:
        expect(name, error.args[0])


def text() -> None:
    """Sends statements as text, with PyMySQL."""
    link = connect()
    create = "create temporary table t (id int primary key, note longtext)"
    ask(link, create, create)
    for _ in range(2):
        insert = "insert into t values (%s, %s)"
        ask(link, "insert into t values (?, ?)", insert, 0, 'it\'s \\ "hush"')
    ask(link, "select ?, ? from `t`", 'select "hush", 0x68757368 # hush\n from `t`')
    ask(link, "select id from t where note = ?", "select id from t where note = hush")
    ask(link, "set @key = ?", "set @key = 'hush'")
    ask(link, "select ?; do ?; select sleep(?)", "select 1; do 2; select sleep(0.3)")
    ask(link, "select ?; select a from gone", "select 1; select a from gone")
    rows = FOLDER / "rows"
    # So many packets that their sequence numbers wrap round.
    rows.write_text("".join(f"{n}\t{'hush' * 4000}\n" for n in range(1, 300)))
    load = "load data local infile %s into table t"
    ask(link, load % "?", load, str(rows))
    ask(link, "select note from t", "select note from t")
    ask(link, "select id from t where false", "select id from t where false")
    ask(link, "select length(?", "select length(%s)", "hush" * (HUGE // 4))
    ask(link, "select repeat(?, ?)", "select repeat('hush', %s)", HUGE // 4)
    link.ping(reconnect=False)
    expect("PING")
    link.select_db("shop")
    expect("USE")
    link.close()


class Bind(ctypes.Structure):
    """MYSQL_BIND, of which only the buffer and its type are used."""

    _fields_ = (
        ("before", c_void_p * 2),
        ("buffer", c_void_p),
        ("between", c_void_p * 9),
        ("kind", c_int),
        ("after", c_void_p),
    )


class Library:
    """A connection through MariaDB's C library."""

    def __init__(self, flags: int = 0) -> None:
        self.c = ctypes.CDLL("libmariadb.so.3")
        self.c.mysql_init.restype = self.c.mysql_stmt_init.restype = c_void_p
        self.link = c_void_p(self.c.mysql_init(None))
        login = [word.encode() for word in LOGIN]
        self.c.mysql_real_connect(self.link, *login, PORT, None, c_ulong(flags))
        assert self.c.mysql_errno(self.link) == 0

    def query(self, statement: str) -> None:
        assert self.c.mysql_query(self.link, statement.encode()) == 0
        expect(statement)

    def prepare(self, name: str, statement: str) -> c_void_p:
        handle = c_void_p(self.c.mysql_stmt_init(self.link))
        self.c.mysql_stmt_prepare(handle, statement.encode(), c_ulong(len(statement)))
        expect(f"PREPARE {name}", self.c.mysql_stmt_errno(handle))
        return handle

    def execute(self, name: str, handle: c_void_p) -> None:
        self.c.mysql_stmt_execute(handle)
        expect(name, self.c.mysql_stmt_errno(handle))
        self.drain(handle)

    def drain(self, handle: c_void_p) -> None:
        while self.c.mysql_stmt_fetch(handle) == 0:
            pass


def prepared() -> None:
    """Uses prepared statements in each way that MariaDB's C library can."""
    db = Library()
    c = db.c
    db.query("create temporary table t (id int primary key, note text)")
    insert = db.prepare(
        "insert into t values (?, ?)", "insert into t values (?, 'hush')"
    )
    ids = (c_int * 3)(1, 2, 3)
    number = Bind(buffer=ctypes.addressof(ids), kind=TYPE_LONG)
    c.mysql_stmt_attr_set(insert, ARRAY_SIZE, byref(c_uint(len(ids))))
    c.mysql_stmt_bind_param(insert, byref(number))
    for _ in range(2):
        db.execute("insert into t values (?, ?)", insert)
    c.mysql_stmt_close(insert)

    reports: list[object] = []
    on_progress = ctypes.CFUNCTYPE(None, c_void_p)(reports.append)
    c.mysql_options(db.link, PROGRESS_CALLBACK, on_progress)
    db.query("alter table t add column more int")
    assert reports

    name = "select id, note from t where note != ?"
    select = db.prepare(name, name)
    c.mysql_stmt_bind_param(select, byref(Bind(kind=TYPE_BLOB)))
    for _ in range(2):
        c.mysql_stmt_send_long_data(select, 0, b"hush hush", c_ulong(9))
        db.execute(name, select)

    name = "select id from t"
    scroll = db.prepare(name, name)
    c.mysql_stmt_attr_set(scroll, CURSOR_TYPE, byref(c_ulong(1)))
    db.execute(name, scroll)
    # One fetch for each row, and one that finds no more.
    for _ in range(len(ids) + 1):
        expect(f"FETCH {name}")

    db.prepare("select id from t where note = ?", "select id from t where note = hush")
    direct = c_void_p(c.mysql_stmt_init(db.link))
    c.mysql_stmt_attr_set(direct, PREBIND_PARAMS, byref(c_uint(1)))
    c.mysql_stmt_bind_param(direct, byref(number))
    assert c.mariadb_stmt_execute_direct(direct, b"select ?", c_ulong(8)) == 0
    db.drain(direct)
    expect("PREPARE select ?")
    expect("select ?")

    assert c.mysql_change_user(db.link, *[word.encode() for word in LOGIN[1:]]) == 0
    assert c.mysql_reset_connection(db.link) == 0
    expect("RESET CONNECTION")
    c.mysql_close(db.link)


def pooled() -> None:
    """Connects and prepares a statement, and uses them only after a line on stdin."""
    link, plain, compressed = connect(), Library(), Library(CLIENT.COMPRESS)
    old = plain.prepare("select ?", "select 'hush'")
    print("ready=1", flush=True)
    sys.stdin.readline()
    plain.execute("EXECUTE", old)
    ask(link, "select ?", "select 'hush'")
    for _ in range(3):
        assert compressed.c.mysql_query(compressed.link, b"do 'hush'") == 0
    plain.query("commit")


globals()[sys.argv[1]]()
