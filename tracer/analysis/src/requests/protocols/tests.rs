use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

/// A request, its reply, and the result that parsing them must give.
struct Exchange {
    request: Vec<u8>,
    reply: Vec<u8>,
    name: String,
    /// The status or error code that identifies this reply.
    outcome: String,
}

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

fn exchange(protocol: usize, index: usize, size: usize) -> Exchange {
    let letter = char::from(b'A' + index as u8);
    // Each body looks like a message itself.
    let filler = |like: &str| like.repeat(size)[..size].to_owned();
    let (request, reply, name, outcome) = match protocol {
        0 => {
            let (body, answer) = (
                filler("GET /decoy HTTP/1.1\r\n\r\n"),
                filler("HTTP/1.1 599 X\r\n\r\n"),
            );
            let framed = match size % 2 {
                0 => format!("Content-Length: {size}\r\n\r\n{answer}"),
                _ => format!("transfer-encoding: chunked\r\n\r\n{size:x}\r\n{answer}\r\n0\r\n\r\n"),
            };
            let request = format!(
                "POST /{letter}?key=secret HTTP/1.1\r\nContent-Length: {size}\r\n\r\n{body}"
            );
            let reply = format!("HTTP/1.1 {} OK\r\n{framed}", 400 + index);
            (
                request.into(),
                reply.into(),
                format!("POST /{letter}"),
                (400 + index).to_string(),
            )
        }
        1 => {
            let request = format!(
                "*2\r\n$4\r\nft.{letter}\r\n${size}\r\n{}\r\n",
                filler("*1\r\n$5\r\ndecoy\r\n")
            );
            (
                request.into(),
                format!("-E{letter} no\r\n").into(),
                format!("FT.{letter}"),
                format!("E{letter}"),
            )
        }
        _ => {
            let text = format!("select {letter} where x = '{}'\0", filler("secret"));
            let request = match size % 2 {
                0 => message(b'Q', text.as_bytes()),
                _ => [
                    message(b'P', format!("\0{text}\0\0").as_bytes()),
                    message(b'B', &[0; 8]),
                    message(b'E', &[0; 5]),
                    message(b'S', b""),
                ]
                .concat(),
            };
            let reply = [
                message(b'E', format!("SERROR\0C{index:05}\0\0").as_bytes()),
                message(b'Z', b"I"),
            ]
            .concat();
            (
                request,
                reply,
                format!("select {letter} where x = ?"),
                format!("{index:05}"),
            )
        }
    };
    Exchange {
        request,
        reply,
        name,
        outcome,
    }
}

/// Feeds a conversation as a server sees it.
#[derive(Default)]
struct Session {
    talk: Conversation,
    now: u64,
    begun: usize,
    labels: Vec<RequestLabel>,
    others: usize,
}

impl Session {
    fn send(&mut self, is_request: bool, bytes: &[u8], kept: usize) {
        self.now += 1000;
        let at = IoCall {
            began: Nanos(self.now),
            ended: Nanos(self.now + 1),
            is_write: !is_request,
            ..IoCall::default()
        };
        let input = Input {
            bytes: &bytes[..kept.min(bytes.len())],
            missing: bytes.len().saturating_sub(kept) as u64,
        };
        match is_request {
            true => self.talk.request(at, &[input]),
            false => self.talk.reply(at, &[input]),
        }
    }

    fn close(&mut self) -> Vec<(String, Option<String>)> {
        self.talk.end(IoCall::default(), RequestEnding::Unfinished);
        for step in self.talk.progress() {
            match step {
                Progress::Began => self.begun += 1,
                Progress::Ended(label, ..) => self.labels.push(label),
                Progress::Unpaired | Progress::Withdrawn => self.others += 1,
                Progress::Replied(_) => {}
            }
            assert!(self.labels.len() + self.others <= self.begun);
        }
        assert_eq!(self.labels.len() + self.others, self.begun);
        let told = |label: &RequestLabel| {
            let name = label
                .name
                .as_ref()
                .map(|it| String::from_utf8_lossy(&it.text).into_owned());
            (
                name.unwrap_or_default(),
                label
                    .status
                    .map(|it| it.to_string())
                    .or(label.error.as_deref().map(Into::into)),
            )
        };
        self.labels.iter().map(told).collect()
    }
}

fn calls(exchanges: &[Exchange], depth: usize, piece: usize) -> Vec<(bool, Vec<u8>)> {
    let mut calls = Vec::new();
    for batch in exchanges.chunks(depth) {
        let requests = Vec::from_iter(batch.iter().flat_map(|it| it.request.clone()));
        let replies = Vec::from_iter(batch.iter().flat_map(|it| it.reply.clone()));
        calls.extend(requests.chunks(piece).map(|it| (true, it.to_vec())));
        calls.extend(replies.chunks(piece).map(|it| (false, it.to_vec())));
    }
    calls
}

fn exchanges() -> impl Strategy<Value = Vec<Exchange>> {
    let all = (0..3_usize, prop::collection::vec(0..90_usize, 1..20));
    all.prop_map(|(protocol, sizes)| {
        sizes
            .iter()
            .enumerate()
            .map(|(index, size)| exchange(protocol, index, *size))
            .collect()
    })
}

impl std::fmt::Debug for Exchange {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}", self.request.escape_ascii())
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn pipelining_and_split_reads_change_nothing(all in exchanges(), depth in 1..8_usize, piece in 1..400_usize) {
        let mut session = Session::default();
        calls(&all, depth, piece).iter().for_each(|(is_request, bytes)| session.send(*is_request, bytes, usize::MAX));
        prop_assert_eq!(session.close(), Vec::from_iter(all.iter().map(|it| (it.name.clone(), Some(it.outcome.clone())))));
    }

    #[test]
    fn no_request_gets_anothers_reply_after_a_loss_or_a_short_capture(
        all in exchanges(), depth in 1..5_usize, kept in 32..300_usize, first_lost in 0..30_usize, lost in 0..4_usize,
    ) {
        let mut session = Session::default();
        for (index, (is_request, bytes)) in calls(&all, depth, usize::MAX).iter().enumerate() {
            match (first_lost..first_lost + lost).contains(&index) {
                true => session.talk.lose_track(),
                false => session.send(*is_request, bytes, kept),
            }
        }
        for (name, outcome) in session.close() {
            let own = all.iter().find(|it| Some(&it.outcome) == outcome.as_ref());
            prop_assert!(own.is_none_or(|it| it.name.starts_with(&name)), "{name} got {outcome:?}");
            prop_assert!(!name.contains("secret"));
        }
    }

    #[test]
    fn every_request_ends_once_whatever_the_bytes(all in exchanges(), piece in 1..200_usize, damage in prop::collection::vec(any::<(u16, u8, u8)>(), 1..8)) {
        let (mut session, mut calls) = (Session::default(), calls(&all, 2, piece));
        for (call, place, byte) in damage {
            let count = calls.len();
            let bytes = &mut calls[usize::from(call) % count].1;
            let len = bytes.len();
            bytes[usize::from(place) % len] = byte;
        }
        calls.iter().for_each(|(is_request, bytes)| session.send(*is_request, bytes, 150));
        prop_assert!(session.close().len() <= session.begun);
    }
}

#[test]
fn names_have_no_passwords_or_query_strings() {
    let sql = |text: &str| message(b'Q', format!("{text}\0").as_bytes());
    for (request, name) in [
        (b"GET /a?token=secret HTTP/1.1\r\n\r\n".to_vec(), "GET /a"),
        (
            b"GET http://ann:secret@host/a;id=secret HTTP/1.1\r\n\r\n".to_vec(),
            "GET /a",
        ),
        (
            b"CONNECT ann:secret@host:443 HTTP/1.1\r\n\r\n".to_vec(),
            "CONNECT host:443",
        ),
        (
            [
                b"GET /a/",
                &[b'7'; 900][..],
                b"/b;jsessionid=secret HTTP/1.1\r\n\r\n",
            ]
            .concat(),
            "GET /a/{id}/b",
        ),
        (b"*2\r\n$4\r\nauth\r\n$6\r\nsecret\r\n".to_vec(), "AUTH"),
        (
            sql("alter role ann password 'it''s secret' -- secret"),
            "alter role ann password ?",
        ),
        (
            sql("select $x$secret$x$, E'\\'secret', 42 /* a /* b */ secret */;"),
            "select ?, E?, ?",
        ),
    ] {
        let mut session = Session::default();
        session.send(true, &request, usize::MAX);
        assert_eq!(session.close(), [(name.to_owned(), None)]);
    }
}

#[test]
fn a_word_that_redis_does_not_know_as_a_command_is_no_name() {
    let mut session = Session::default();
    let mut expected = Vec::new();
    for (request, reply, name, error) in [
        ("AUTH secret\r\n", "+OK\r\n", "AUTH", None),
        ("PING\r\n", "+PONG\r\n", "PING", None),
        ("secret\r\n", "+OK\r\n", "", None),
        (
            "*1\r\n$6\r\nsecret\r\n",
            "-ERR unknown command 'secret'\r\n",
            "",
            Some("ERR"),
        ),
        ("*1\r\n$6\r\nmy.own\r\n", "+OK\r\n", "MY.OWN", None),
        ("*1\r\n$4\r\neval\r\n", "-SECRET42\r\n", "EVAL", Some("ERR")),
        (
            "llen a\r\n",
            "-WRONGTYPE no list\r\n",
            "LLEN",
            Some("WRONGTYPE"),
        ),
        ("*1\r\n$6\r\nsecret\r\n", "", "", None),
    ] {
        session.send(true, request.as_bytes(), usize::MAX);
        session.send(false, reply.as_bytes(), usize::MAX);
        expected.push((name.to_owned(), error.map(String::from)));
    }
    assert_eq!(session.close(), expected);
}

#[test]
fn a_value_without_quotes_is_left_out_once_postgres_has_rejected_it() {
    let mut session = Session::default();
    session.send(
        true,
        &message(b'Q', b"select a from t where b = secret\0"),
        usize::MAX,
    );
    let reply = [message(b'E', b"SERROR\0C42703\0\0"), message(b'Z', b"I")];
    session.send(false, &reply.concat(), usize::MAX);
    let name = "select a from t where b = ?".to_owned();
    assert_eq!(session.close(), [(name, Some("42703".to_owned()))]);
}

#[test]
fn http2_is_left_to_its_own_parser() {
    let mut session = Session::default();
    for _ in 0..3 {
        session.send(true, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", usize::MAX);
        session.send(false, &[0, 0, 0, 4, 0, 0, 0, 0, 0], usize::MAX);
    }
    assert_eq!((session.close(), session.talk.is_http2), (Vec::new(), true));
}
