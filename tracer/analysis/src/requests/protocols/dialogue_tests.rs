//! Whole conversations that real programs have only rarely, or only by chance of timing.

use std::collections::VecDeque;

use super::*;

/// What a syscall moves: the bytes that are captured, and how many more are not.
enum Says {
    Client(Vec<u8>, u64),
    Server(Vec<u8>, u64),
    /// Two seconds pass.
    Nothing,
}

fn client(bytes: impl AsRef<[u8]>) -> Says {
    Says::Client(bytes.as_ref().into(), 0)
}

fn server(bytes: impl AsRef<[u8]>) -> Says {
    Says::Server(bytes.as_ref().into(), 0)
}

/// Plays a conversation as its server sees it, and then closes the connection. Describes each
/// request with the indexes of its first and last syscalls, and then what was missed.
fn outcome_of(mut talk: Conversation, script: &[Says]) -> Vec<String> {
    let (mut now, mut open, mut told) = (Nanos(0), VecDeque::new(), Vec::new());
    let (mut replied, mut times) = (0, Vec::new());
    for index in 0..=script.len() {
        now.0 += 1000;
        times.push(now);
        let at = |is_write| IoCall {
            began: now,
            ended: now,
            is_write,
            ..IoCall::default()
        };
        match script.get(index) {
            Some(&Says::Client(ref bytes, missing)) => {
                talk.request(at(false), &[Input { bytes, missing }]);
            }
            Some(&Says::Server(ref bytes, missing)) => {
                talk.reply(at(true), &[Input { bytes, missing }]);
            }
            Some(Says::Nothing) => now.0 += 2 * QUIET.0,
            None => talk.end(at(false), RequestEnding::Closed),
        }
        for step in talk.progress() {
            match step {
                Progress::Began => open.push_back(index),
                Progress::Replied(_) => replied = index,
                Progress::Withdrawn => _ = open.pop_front().unwrap(),
                Progress::Unpaired => told.push(format!("unpaired {}", open.pop_front().unwrap())),
                Progress::Ended(label, ending, at) => {
                    let name = label.name.map(|it| String::from_utf8(it.text).unwrap());
                    let words = [
                        Some(name.unwrap_or(label.protocol.name().into())),
                        label.status.map(|it| it.to_string()),
                        label.error.map(String::from),
                        (ending == RequestEnding::Closed).then(|| "closed".into()),
                    ];
                    let words = Vec::from_iter(words.into_iter().flatten()).join(" ");
                    let end = at.map_or(replied, |at| times.partition_point(|it| *it < at.ended));
                    told.push(format!("{words} {}-{end}", open.pop_front().unwrap()));
                }
            }
        }
    }
    assert!(open.is_empty());
    told.extend((talk.shortfalls.unseen != 0).then(|| "uncopied".into()));
    told.extend((talk.shortfalls.unpairable != 0).then(|| "unparsed".into()));
    told
}

fn outcome(script: &[Says]) -> Vec<String> {
    outcome_of(Conversation::default(), script)
}

fn status(code: u16) -> Says {
    server(format!("HTTP/1.1 {code} X\r\nContent-Length: 0\r\n\r\n"))
}

fn command(name: &str) -> Says {
    client(format!("*1\r\n${}\r\n{name}\r\n", name.len()))
}

/// A command whose second argument, and anything after it, is not captured.
fn cut_command() -> Says {
    Says::Client(b"*3\r\n$4\r\nMSET\r\n$900\r\n".into(), 2000)
}

fn record(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind, 3, 3][..], &(body.len() as u16).to_be_bytes(), body].concat()
}

/// A record of TLS 1.3 that holds this many bytes.
fn sealed(len: usize) -> Vec<u8> {
    record(23, &vec![0xee; len + 17])
}

/// Three syscalls, in which a client that takes tickets and has these extensions shakes hands.
fn handshake(extensions: &[u8]) -> Vec<Says> {
    let extensions = [&[0, 45, 0, 2, 1, 1], extensions].concat();
    let lists = [0, 2, 0x13, 1, 1, 0, 0, extensions.len() as u8];
    let offer = [&[1][..], &[0; 38], &lists, &extensions].concat();
    let choice = [&[2][..], &[0; 38], &[0x13, 1, 0, 0, 0]].concat();
    vec![
        client(record(22, &offer)),
        server([record(22, &choice), sealed(1500)].concat()),
        client([record(20, &[1]), sealed(36)].concat()),
    ]
}

fn after_handshake<const N: usize>(script: [Says; N]) -> Vec<String> {
    outcome(&Vec::from_iter(handshake(&[]).into_iter().chain(script)))
}

#[test]
fn a_proxy_header_is_skipped_wherever_the_reads_split_it() {
    let request = b"GET /a HTTP/1.1\r\n\r\n";
    for header in [
        &b"PROXY TCP6 ::1 ::1 40000 80\r\n"[..],
        b"PROXY UNKNOWN\r\n",
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0fabcdefghijkl\x04\0\0",
    ] {
        for split in 1..header.len() {
            let (start, rest) = header.split_at(split);
            let script = [client(start), client([rest, request].concat()), status(200)];
            assert_eq!(outcome(&script), ["GET /a 200 1-2"], "{split}");
        }
    }
}

#[test]
fn a_body_that_the_server_has_refused_may_come_or_not() {
    let head = "PUT /a HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 25\r\n\r\n";
    for body in ["", "x".repeat(25).as_str()] {
        let next = client(format!("{body}GET /b HTTP/1.1\r\n\r\n"));
        let script = [client(head), status(401), next, status(200)];
        assert_eq!(outcome(&script), ["PUT /a 401 0-1", "GET /b 200 2-3"]);
    }
    let decoy = client("GET /decoy12 HTTP/1.1\r\n\r\n");
    let script = [client(head), status(100), decoy, status(201)];
    assert_eq!(outcome(&script), ["PUT /a 201 0-3"]);
}

#[test]
fn other_protocols_are_not_taken_for_redis_or_postgres() {
    let set = || client("set k 0 0 4\r\nPING\r\n");
    assert_eq!(outcome(&[set(), server("STORED\r\n")]), ["unknown 0-1"]);
    assert!(outcome(&[client("get k\r\n")]).is_empty());
    let mail = [server("+OK\r\n"), client("AUTH PLAIN\r\n"), server("+\r\n")];
    assert_eq!(outcome(&mail), ["unknown 1-2"]);
    let kafka = [client(b"\0\0\0\x08\0\x03\0\0\0\0\0\x01"), server([0; 8])];
    assert_eq!(outcome(&kafka), ["unknown 0-1"]);
}

#[test]
fn a_message_that_gets_no_reply_does_not_begin_the_next_request() {
    let unanswered = client("set k 0 0 1 noreply\r\n1\r\ndelete j noreply\r\n");
    let script = [unanswered, client("incr k 1\r\n"), server("2\r\n")];
    assert_eq!(outcome(&script), ["unknown 1-2"]);
    let mysql = [
        server(b"\x01\0\0\0\x0a"),
        client([5, 0, 0, 0]),
        client([0x19, 1, 0, 0, 0]),
        client([1, 0, 0, 0, 0x0e]),
        server([7, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0]),
    ];
    assert_eq!(outcome(&mysql), ["PING 3-4"]);
}

#[test]
fn a_hole_is_a_gap_only_if_it_hid_a_request() {
    let ok = || server("+OK\r\n");
    assert_eq!(
        outcome(&[cut_command(), ok(), command("GET"), ok()]),
        ["MSET 0-1", "GET 2-3"]
    );
    assert_eq!(
        outcome(&[cut_command(), ok(), ok()]),
        ["MSET 0-1", "uncopied"]
    );
    assert_eq!(outcome(&[cut_command()]), ["MSET closed 0-1", "uncopied"]);
}

#[test]
fn the_late_reply_to_a_hidden_request_is_not_given_to_the_next() {
    let script = [
        cut_command(),
        server("+OK\r\n"),
        command("GET"),
        server("-HIDDEN\r\n"),
        server("+OK\r\n"),
        Says::Nothing,
        command("PING"),
        server("+PONG\r\n"),
    ];
    assert_eq!(
        outcome(&script),
        ["MSET 0-1", "unpaired 2", "PING 6-7", "uncopied"]
    );
}

#[test]
fn the_first_turn_after_attaching_is_shown_or_counted() {
    let script = [client([1]), server([2]), client([3]), server([4])];
    let joined = |silence| outcome_of(Conversation::joined(silence), &script);
    assert_eq!(joined(Nanos(0)), ["unpaired 1", "unknown 2-3"]);
    assert_eq!(joined(QUIET), ["unknown 0-1", "unknown 2-3"]);
}

#[test]
fn tickets_and_alerts_are_not_replies() {
    let (data, ticket, alert) = (|| sealed(100), || server(sealed(217)), || sealed(2));
    assert_eq!(
        after_handshake([
            client(data()),
            ticket(),
            ticket(),
            client(data()),
            server(data())
        ]),
        ["unknown 3-7"]
    );
    assert_eq!(
        after_handshake([
            client(data()),
            ticket(),
            ticket(),
            Says::Nothing,
            server(alert())
        ]),
        ["unknown closed 3-8"]
    );
    assert_eq!(
        after_handshake([client(data()), ticket(), Says::Nothing, client(alert())]),
        ["unpaired 3"]
    );
    assert!(after_handshake([client(alert()), ticket(), server(alert())]).is_empty());
    let (header, body) = (server(&alert()[..5]), server(&alert()[5..]));
    assert_eq!(
        after_handshake([ticket(), client(data()), server(data()), header, body]),
        ["unknown 4-5"]
    );
}

#[test]
fn a_reply_as_short_as_an_alert_is_still_a_reply() {
    let (ask, short) = (|| client(sealed(100)), || server(sealed(2)));
    assert_eq!(
        after_handshake([ask(), short(), ask(), server(sealed(9))]),
        ["unknown 3-4", "unknown 5-6"]
    );
}

#[test]
fn http2_and_early_data_inside_tls_are_gaps() {
    let only_http2 = b"\0\x10\0\x05\0\x03\x02h2";
    let either = b"\0\x10\0\x0e\0\x0c\x02h2\x08http/1.1";
    for (extensions, second, expected) in [
        (&only_http2[..], 50, &["unparsed"][..]),
        (either, 9, &["unparsed"]),
        (either, 50, &["unknown 3-4", "unknown 5-6"]),
        (
            &[0, 42, 0, 0],
            50,
            &["unknown 3-4", "unknown 5-6", "unparsed"],
        ),
    ] {
        let mut script = handshake(extensions);
        for len in [70, second] {
            script.extend([client(sealed(len)), server(sealed(27))]);
        }
        assert_eq!(outcome(&script), expected);
    }
}

#[test]
fn a_login_to_postgres_inside_tls_is_no_request() {
    for turns in [&[400][..], &[13, 400], &[43, 93, 450]] {
        let mut script = vec![client([0, 0, 0, 8, 4, 0xd2, 0x16, 0x2f]), server("S")];
        script.extend(handshake(&[]));
        for len in turns.iter().chain(&[60]) {
            script.extend([client(sealed(80)), server(sealed(*len))]);
        }
        let last = script.len() - 1;
        assert_eq!(outcome(&script), [format!("unknown {}-{last}", last - 1)]);
    }
}

#[test]
fn dns_replies_over_tcp_end_their_own_queries_in_any_order() {
    let message = |id: u8, [high, low]: [u8; 2], kind: u8| {
        let header = [0, 21, 0, id, high, low, 0, 1, 0, 0, 0, 0, 0, 0];
        [&header[..], b"\x03org\0\0", &[kind, 0, 1]].concat()
    };
    let queries = [message(1, [1, 0], 1), message(2, [1, 0], 28)].concat();
    for split in 1..23 {
        let (start, rest) = queries.split_at(split);
        let missing = message(2, [0x81, 0x83], 28);
        let (head, tail) = missing.split_at(split);
        let mut script = vec![client(start), client(rest), server(head), server(tail)];
        let told = outcome(&script);
        assert_eq!(told, ["A org closed 0-4", "AAAA org NXDOMAIN 1-3"]);
        script.push(server(message(1, [0x81, 0x80], 1)));
        assert_eq!(outcome(&script), ["A org 0-4", "AAAA org NXDOMAIN 1-3"]);
    }
    assert_eq!(
        outcome(&[client(message(1, [0, 0], 252))]),
        ["unpaired 0", "unparsed"]
    );
}
