//! Conversations with MySQL and MariaDB, in each form that a login can choose.

use proptest::{prelude::*, test_runner::RngSeed};

use super::{commands::*, *};
use crate::requests::protocols::{Conversation, IoCall, Progress};
use rtrace_model::{Nanos, RequestEnding};

const OK: &[u8] = &[0, 0, 0, 2, 0, 0, 0];
const OK_AND_MORE: &[u8] = &[0, 0xfc, 1, 1, 0, 0x0a, 0, 0, 0];
const EOF: &[u8] = &[0xfe, 0, 0, 2, 0];
const OK_AS_EOF: &[u8] = &[0xfe, 0, 0, 2, 0, 0, 0];
const COLUMN: &[u8] = b"\x03def\0\0\0\x01a\0\x0c\x3f\0\x01\0\0\0\x03\0\0\0\0\0";
const PROGRESS: &[u8] = b"\xff\xff\xff\x01\x01\x02\0\0\0\x04copy";
const DUPLICATE: &[u8] = b"\xff\x26\x04#23000Duplicate entry 'hush'";

/// Packets whose sequence numbers count up from `first`.
fn packets(first: u8, payloads: &[&[u8]]) -> Vec<u8> {
    let framed = payloads.iter().zip(u32::from(first)..);
    let framed = framed.map(|(it, at)| [&(it.len() as u32 | at << 24).to_le_bytes(), *it].concat());
    framed.flatten().collect()
}

fn command(code: u8, body: impl AsRef<[u8]>) -> Vec<u8> {
    packets(0, &[&[&[code], body.as_ref()].concat()])
}

fn execute(id: u8, flags: u8) -> Vec<u8> {
    command(EXECUTE, [id, 0, 0, 0, flags, 1, 0, 0, 0])
}

fn prepared(id: u8, columns: u8, parameters: u8) -> [u8; 12] {
    [0, id, 0, 0, 0, columns, 0, parameters, 0, 0, 0, 0]
}

fn login(sequence: u8, flags: u8) -> Vec<u8> {
    let settings = [flags, 0xa2, 0, 0, 0, 0, 0, 1, 45];
    packets(
        sequence,
        &[&[&settings[..], &[0; 23], b"ann\0hush"].concat()],
    )
}

/// A command, its reply, and the name and error that they must be given.
type Exchange = (Vec<u8>, Vec<u8>, &'static str);

/// One exchange of each form. `has_eofs` is false if the login has deprecated EOF packets.
fn exchanges(has_eofs: bool) -> Vec<Exchange> {
    let (between, end): (&[&[u8]], _) = match has_eofs {
        true => (&[EOF], EOF),
        false => (&[], OK_AS_EOF),
    };
    let reply = |parts: &[&[&[u8]]]| packets(1, &parts.concat());
    let query = |text: &str| command(QUERY, text);
    let with_status = |status| [&end[..3], &[status], &end[4..]].concat();
    // These rows begin as an OK packet and a request for a file do.
    let rows: &[&[u8]] = &[OK, b"\xfb\x04hush"];
    let attributes = b"\x03\x01\x02\x01\xfe\0\x01a\x06\0\x01b\x08\0\x01c\x04hushhushhushdo 4";
    #[rustfmt::skip]
    let all = vec![
        (query("select 'hush'"), reply(&[&[&[2], COLUMN, COLUMN], between, rows, &[end]]), "select ?"),
        (query("select a"), reply(&[&[&[1], COLUMN], between, &[end]]), "select a"),
        (query("select b"), reply(&[&[&[1], COLUMN], between, &[OK; 300], &[DUPLICATE]]), "select b 1062"),
        (query("call p()"), reply(&[&[OK_AND_MORE, &[1], COLUMN], between, rows, &[&with_status(0x0a), DUPLICATE]]), "call p() 1062"),
        (query("alter table t"), reply(&[&[PROGRESS, PROGRESS, DUPLICATE]]), "alter table t 1062"),
        (command(QUERY, b"\0\x01do 3"), reply(&[&[PROGRESS, OK]]), "do ?"),
        (command(QUERY, attributes), reply(&[&[OK]]), "do ?"),
        (command(PREPARE, "select c, ?"), reply(&[&[&prepared(7, 1, 1), COLUMN], between, &[COLUMN], between]), "PREPARE select c, ?"),
        (execute(7, 0), reply(&[&[&[1, 1], COLUMN], between, rows, &[end]]), "select c, ?"),
        ([command(SEND_LONG_DATA, b"\x07\0\0\0\0\0hush"), execute(7, 0)].concat(), reply(&[&[&[1, 0]], between, rows, &[end]]), "select c, ?"),
        (execute(7, 1), reply(&[&[&[1], COLUMN, &with_status(0x42)]]), "select c, ?"),
        (command(FETCH, [7, 0, 0, 0, 9, 0, 0, 0]), reply(&[rows, &[end]]), "FETCH select c, ?"),
        ([command(CLOSE, [7, 0, 0, 0]), execute(7, 0)].concat(), reply(&[&[b"\xff\xdb\x04#HY000"]]), "EXECUTE 1243"),
        (command(PREPARE, "commit"), reply(&[&[&prepared(8, 0, 0)]]), "PREPARE commit"),
        (command(0x09, ""), reply(&[&[b"Uptime: 1"]]), "STATISTICS"),
        (command(INIT_DB, "hush"), reply(&[&[b"\xff\x19\x04#42000"]]), "USE 1049"),
    ];
    all
}

/// Feeds a conversation as a server sees it.
#[derive(Default)]
struct Server {
    talk: Conversation,
    now: Nanos,
    open: usize,
}

impl Server {
    fn joined() -> Self {
        Self {
            talk: Conversation::joined(Nanos(0)),
            ..Self::default()
        }
    }

    fn greeted() -> Self {
        let mut server = Self::default();
        server.writes(&packets(0, &[b"\x0a8.4.2\0"]));
        server
    }

    /// Only the first `kept` bytes are captured.
    fn moves(&mut self, is_write: bool, bytes: &[u8], kept: usize) {
        self.now.0 += 1000;
        let at = IoCall {
            began: self.now,
            ended: self.now,
            is_write,
            ..IoCall::default()
        };
        let (bytes, rest) = bytes.split_at(kept.min(bytes.len()));
        let missing = rest.len() as u64;
        match is_write {
            true => self.talk.reply(at, &[Input { bytes, missing }]),
            false => self.talk.request(at, &[Input { bytes, missing }]),
        }
    }

    /// Reads a header of `header` bytes apart from the rest, as real servers do.
    fn reads(&mut self, header: usize, bytes: &[u8]) {
        self.moves(false, &bytes[..header], usize::MAX);
        self.moves(false, &bytes[header..], usize::MAX);
    }

    fn writes(&mut self, bytes: &[u8]) {
        self.moves(true, bytes, usize::MAX);
    }

    /// The names and errors of the requests that have ended since the last call.
    fn ended(&mut self) -> Vec<String> {
        let mut told = Vec::new();
        for step in self.talk.progress() {
            match step {
                Progress::Began => self.open += 1,
                Progress::Replied(_) => assert_ne!(self.open, 0),
                Progress::Ended(label, ..) => {
                    let name = label
                        .name
                        .map(|it| String::from_utf8_lossy(&it.text).into_owned());
                    let name = name.unwrap_or(label.protocol.name().into());
                    told.push(
                        label
                            .error
                            .map_or(name.clone(), |it| format!("{name} {it}")),
                    );
                    self.open -= 1;
                }
                Progress::Unpaired | Progress::Withdrawn => self.open -= 1,
            }
        }
        told
    }

    fn close(mut self) -> Vec<String> {
        self.talk.end(IoCall::default(), RequestEnding::Closed);
        let told = self.ended();
        assert_eq!(self.open, 0);
        told
    }

    #[track_caller]
    fn serves(&mut self, (request, reply, expected): &Exchange) {
        self.reads(4, request);
        self.writes(reply);
        assert_eq!(self.ended(), [*expected]);
    }
}

#[test]
fn each_reply_ends_its_request_on_a_connection_older_than_the_trace() {
    for has_eofs in [true, false] {
        let mut server = Server::joined();
        exchanges(has_eofs).iter().for_each(|it| server.serves(it));
        server.reads(4, &command(QUIT, ""));
        assert_eq!(server.close(), [""; 0]);
    }
}

#[test]
fn a_login_is_no_request_with_or_without_the_request_for_tls() {
    let asks_for_tls = [&[32, 0, 0, 1, 0, 0xaa][..], &[0; 30]].concat();
    let mut after_asking = Server::greeted();
    after_asking.reads(4, &asks_for_tls);
    // The last is fed only the plaintext from inside TLS.
    for (mut server, first) in [
        (Server::greeted(), 1),
        (after_asking, 2),
        (Server::default(), 2),
    ] {
        server.reads(4, &login(first, 0));
        server.writes(&packets(first + 1, &[b"\xfemysql_clear_password\0"]));
        server.reads(4, &packets(first + 2, &[b"\x03hush hush"]));
        server.writes(&packets(first + 3, &[&[1, 3], OK]));
        // The login's last packet has said that a backslash escapes.
        server.serves(&(command(QUERY, r"do '\'', 1"), packets(1, &[OK]), "do ?, ?"));
        server.writes(&packets(0, &[b"\xff\xbf\x0f#HY000idle for too long"]));
        assert_eq!(server.close(), [""; 0]);
    }
}

#[test]
fn a_compressed_connection_takes_turns() {
    let wrapped = |sequence, inner: Vec<u8>| {
        [&[inner.len() as u8, 0, 0, sequence, 0, 0, 0], &inner[..]].concat()
    };
    let mut from_start = Server::greeted();
    from_start.reads(4, &login(1, 0x20));
    from_start.writes(&packets(2, &[OK]));
    for mut server in [from_start, Server::joined()] {
        for _ in 0..2 {
            server.reads(7, &wrapped(0, command(QUERY, "do 1")));
            server.writes(&wrapped(1, packets(1, &[DUPLICATE])));
        }
        server.reads(7, &wrapped(0, command(CLOSE, [7, 0, 0, 0])));
        assert_eq!(server.ended(), ["unknown"; 2]);
        assert_eq!(server.open, 0);
    }
}

#[test]
fn a_command_whose_header_resembles_tls_is_still_parsed() {
    let mut server = Server::joined();
    server.moves(
        false,
        &command(QUERY, format!("{:790}", "do 1")),
        usize::MAX,
    );
    server.writes(&packets(1, &[OK]));
    assert_eq!(server.close(), ["do ?"]);
}

#[test]
fn parsing_resumes_after_a_loss_without_the_prepared_statements() {
    let (mut server, all) = (Server::joined(), exchanges(false));
    server.serves(&all[7]);
    server.talk.lose_track();
    server.writes(&all[2].1[100..]);
    server.serves(&(execute(7, 0), packets(1, &[OK]), "EXECUTE"));
}

#[test]
fn replication_is_reported_as_unparsed() {
    let mut server = Server::joined();
    server.serves(&exchanges(true)[0]);
    server.reads(4, &command(0x12, [0; 10]));
    server.writes(&packets(1, &[OK, OK]));
    assert_eq!(server.talk.shortfalls.unpairable, 1);
    assert_eq!(server.close(), [""; 0]);
}

#[test]
fn no_value_is_in_a_name_however_mysql_lets_it_be_written() {
    let name = |has_escapes, text: &[u8]| {
        let name = sql::name(Dialect::Mysql { has_escapes }, text, false);
        String::from_utf8(name.text).unwrap()
    };
    for (statement, expected) in [
        (
            r#"select "hush", 'hu''sh', "hu""sh", '"', `a` from t"#,
            "select ?, ?, ?, ?, `a` from t",
        ),
        (
            r#"select 'it\'s hush', "\"hush", 'hush\\', a"#,
            "select ?, ?, ?, a",
        ),
        (
            "select 0x68, x'68', b'1', _utf8mb4'hush', N'hush', .5",
            "select ?, x?, b?, _utf8mb4?, N?, ?",
        ),
        (
            "select a # it's\r hush\n, b -- it's hush\n, c",
            "select a , b , c",
        ),
        ("select a--1, 'x\n hush'", "select a--?, ?"),
        ("select /* /* hush */ a, '*/ hush'", "select a, ?"),
        ("select /*!40001 hush 'hush' */ a /*+ hush */", "select a"),
        ("select /*! '*/ hush' */ a", "select"),
        (
            "replace into t set a = b, c = \"hush\"",
            "replace into t set a = b, c = ?",
        ),
        ("set names hush", "set names ?"),
        ("set @a := hush, @b = hush", "set @a := ?"),
        (
            "set password for ann = password('hush')",
            "set password for ann = ?",
        ),
        (
            "create or replace user ann identified by hush",
            "create or replace user ann identified ?",
        ),
        (
            "alter user 'ann'@'%' identified with x as 'hush'",
            "alter user ?@? identified ?",
        ),
        (
            "change master to master_password='hush', master_port=1",
            "change master to master_password=?, master_port=?",
        ),
        (
            "change master to master_password=hush-hush",
            "change master to master_password=?",
        ),
        ("prepare s from 'select hush'", "prepare s from ?"),
        ("xa start 'hush'", "xa start ?"),
        (
            "create function f() language javascript as $$hush$$",
            "create function f() language javascript as ?",
        ),
    ] {
        assert_eq!(name(true, statement.as_bytes()), expected);
    }
    // The server may not take a backslash for an escape, or may take it for half of a character.
    assert_eq!(name(false, br"select 'a\', ' hush'"), "select ?");
    assert_eq!(name(true, b"select '\xbf\\', ' hush'"), "select ?");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn pipelining_and_split_reads_change_nothing(has_eofs: bool, depth in 1..4_usize, piece in 1..90_usize) {
        let (mut server, all) = (Server::greeted(), exchanges(has_eofs));
        let mut turns = vec![(login(1, 0), packets(2, &[OK]))];
        // A statement cannot be used until its id is known.
        for batch in all.split_inclusive(|it| it.0[4] == PREPARE).flat_map(|it| it.chunks(depth)) {
            turns.push((batch.iter().flat_map(|it| it.0.clone()).collect(), batch.iter().flat_map(|it| it.1.clone()).collect()));
        }
        for (index, (requests, replies)) in turns.iter().enumerate() {
            requests.chunks(piece).for_each(|it| server.moves(false, it, usize::MAX));
            replies.chunks(if index == 0 { usize::MAX } else { piece }).for_each(|it| server.writes(it));
        }
        prop_assert_eq!(server.close(), Vec::from_iter(all.iter().map(|it| it.2)));
    }

    #[test]
    fn a_short_capture_gives_no_request_anothers_name_or_error(has_eofs: bool, kept in 32..200_usize) {
        let (mut server, all) = (Server::joined(), exchanges(has_eofs));
        for (request, reply, _) in &all {
            server.moves(false, request, kept);
            server.moves(true, reply, kept);
        }
        let told = server.close();
        prop_assert_eq!(told.len(), all.len());
        for (told, (.., whole)) in told.iter().zip(&all) {
            prop_assert!(whole.starts_with(told) || told == "mysql", "{told} for {whole}");
        }
    }

    #[test]
    fn every_request_ends_once_whatever_the_bytes(has_eofs: bool, kept in 1..200_usize, damage in prop::collection::vec(any::<(u8, u8, u8)>(), 1..12)) {
        let mut calls = Vec::from_iter(exchanges(has_eofs).into_iter().flat_map(|it| [it.0, it.1]));
        let count = calls.len();
        for (call, place, byte) in damage {
            let bytes = &mut calls[usize::from(call) % count];
            let len = bytes.len();
            bytes[usize::from(place) % len] = byte;
        }
        let mut server = Server::joined();
        calls.iter().enumerate().for_each(|(index, bytes)| server.moves(index % 2 == 1, bytes, kept));
        server.close();
    }
}
