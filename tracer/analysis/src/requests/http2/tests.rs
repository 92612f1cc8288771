//! Short dialogues, each about one rule.

use httlib_hpack::Encoder;

use super::{
    exchanges::MOST_OPEN,
    frames::{HEADER, flag, kind},
    test_wire::{COMPRESSED, PREFACE, Paired, SETTINGS, TracedEnd, block, data, frame, headers},
};
use crate::requests::Stream;
use rtrace_model::{
    Nanos,
    RequestRole::{self, Client, Server},
};

const ALL: usize = usize::MAX;

/// Both ends of a connection, of which one is traced.
struct Dialogue {
    end: TracedEnd,
    requests: Encoder<'static>,
    replies: Encoder<'static>,
}

fn get(path: &str) -> String {
    format!(":method GET\n:scheme http\n:path {path}\n:authority shop\ncookie hush")
}

fn call(path: &str) -> String {
    format!(":method POST\n:scheme http\n:path {path}\ncontent-type application/grpc+proto")
}

impl Dialogue {
    fn unopened(role: RequestRole) -> Self {
        Self {
            end: TracedEnd::new(role, Stream::default()),
            requests: Encoder::default(),
            replies: Encoder::default(),
        }
    }

    fn new(role: RequestRole) -> Self {
        let mut new = Self::unopened(role);
        new.end.send(Server, SETTINGS, ALL);
        new.end.send(Client, &[PREFACE, SETTINGS].concat(), ALL);
        new
    }

    /// Goes on as if the trace began here.
    fn join(&mut self, role: RequestRole) {
        self.end = TracedEnd::new(role, Stream::joined(Nanos(u64::MAX)));
    }

    fn request(&mut self, stream: u32, lines: &str, is_last: bool) {
        let bytes = headers(&mut self.requests, stream, lines, is_last);
        self.end.send(Client, &bytes, ALL);
    }

    fn reply(&mut self, stream: u32, lines: &str, is_last: bool) {
        let bytes = headers(&mut self.replies, stream, lines, is_last);
        self.end.send(Server, &bytes, ALL);
    }

    fn answer_call(&mut self, stream: u32, code: u32) {
        self.reply(stream, ":status 200\ncontent-type application/grpc", false);
        self.reply(
            stream,
            &format!("grpc-status {code}\ngrpc-message hush"),
            true,
        );
    }

    fn close(&mut self) -> Vec<String> {
        self.end.close();
        Vec::from_iter(self.end.paired.iter().map(Paired::line))
    }
}

#[test]
fn a_call_is_named_by_its_method_and_any_other_path_by_its_route() {
    let mut talk = Dialogue::new(Server);
    let requests = [
        (call("/k8s.io.v1beta1.X509Svc2048/Get"), 0),
        (call("/shop.Stock/Take"), 16),
        (call("/shop.Stock/Take"), 77),
        (call("/reset/7c1d9e04b2?hush"), 12),
        (get("/reset/a7c1d9e04b2;hush"), 3),
        (call("/reset/a7c1d9e04b2").replace("grpc", "grpc-web"), 0),
        (":method CONNECT\n:authority hush@shop:443".into(), 0),
        (get("/chat/12?hush").replace("GET", "CONNECT"), 0),
        (get("/").replace("GET", "hush"), 0),
        (get("hush"), 0),
    ];
    for (stream, (lines, code)) in (1..).step_by(2).zip(requests) {
        talk.request(stream, &lines, true);
        talk.answer_call(stream, code);
    }
    let expected = [
        "grpc /k8s.io.v1beta1.X509Svc2048/Get 200",
        "grpc /shop.Stock/Take UNAUTHENTICATED",
        "grpc /shop.Stock/Take CODE_77",
        "grpc POST /reset/{id} UNIMPLEMENTED",
        "http2 GET /reset/{id} 200",
        "http2 POST /reset/{id} 200",
        "http2 CONNECT shop:443 200",
        "http2 CONNECT /chat/{id} 200",
        "http2 200",
        "http2 200",
    ];
    assert_eq!(talk.close(), expected);
}

#[test]
fn a_reset_a_goaway_and_a_close_each_end_their_streams() {
    let mut talk = Dialogue::new(Client);
    for stream in [1, 3, 5, 7, 9] {
        talk.request(stream, &get("/a"), true);
    }
    talk.reply(1, ":status 200", false);
    for (sender, bytes) in [
        (Client, frame(kind::RST_STREAM, 0, 1, &[0, 0, 0, 8])),
        (Server, frame(kind::RST_STREAM, 0, 3, &[0, 0, 0, 7])),
        (Client, frame(kind::GOAWAY, 0, 0, &[0; 8])),
        (Server, frame(kind::GOAWAY, 0, 0, b"\0\0\0\x07\0\0\0\0hush")),
    ] {
        talk.end.send(sender, &bytes, ALL);
    }
    talk.request(11, &get("/late"), true);
    talk.reply(7, ":status 204", true);
    let expected = [
        "http2 GET /a 200 CANCEL closed",
        "http2 GET /a REFUSED_STREAM closed",
        "http2 GET /a GOAWAY closed",
        "http2 GET /late GOAWAY closed",
        "http2 GET /a 204",
        "http2 GET /a closed",
    ];
    assert_eq!(talk.close(), expected);
}

#[test]
fn the_request_that_upgrades_a_connection_is_answered_on_the_first_stream() {
    for role in [Client, Server] {
        let mut talk = Dialogue::unopened(role);
        let request = b"GET /item/12 HTTP/1.1\r\nUpgrade: h2c\r\n\r\n";
        talk.end.send(Client, request, ALL);
        let switch = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n";
        talk.end.send(Server, &[switch, SETTINGS].concat(), ALL);
        talk.end.send(Client, &[PREFACE, SETTINGS].concat(), ALL);
        talk.request(3, &get("/next"), true);
        talk.reply(3, ":status 200", true);
        talk.reply(1, ":status 404", true);
        let expected = ["http2 GET /next 200", "http2 GET /item/{id} 404"];
        assert_eq!(talk.close(), expected);
        assert_eq!((talk.end.paired[1].calls, talk.end.unseen), ((1, 6), 0));
    }
}

#[test]
fn a_preface_is_found_after_a_proxy_header_and_one_byte_at_a_time() {
    let mut talk = Dialogue::unopened(Server);
    let request = headers(&mut talk.requests, 1, &get("/a"), true);
    talk.end.send(Client, b"PROXY UNKNOWN\r\nP", ALL);
    for byte in [&PREFACE[1..], SETTINGS, &request].concat() {
        talk.end.send(Client, &[byte], ALL);
    }
    talk.reply(1, ":status 200", true);
    assert_eq!(talk.close(), ["http2 GET /a 200"]);
}

#[test]
fn a_reply_may_be_reported_before_the_write_of_its_request() {
    let mut talk = Dialogue::new(Client);
    talk.answer_call(1, 5);
    talk.request(1, &call("/shop.Stock/Take"), true);
    assert_eq!(talk.close(), ["grpc /shop.Stock/Take NOT_FOUND"]);
    assert_eq!(talk.end.paired[0].calls, (5, 4));
}

#[test]
fn an_older_connection_has_only_the_names_and_statuses_that_are_sent_again() {
    let mut talk = Dialogue::new(Server);
    talk.request(1, &call("/shop.Stock/Old"), true);
    talk.answer_call(1, 5);
    talk.join(Server);
    talk.end
        .send(Client, &frame(kind::PING, 0, 0, &[7; 8]), ALL);
    talk.end
        .send(Server, &frame(kind::PING, 1, 0, &[7; 8]), ALL);
    for (stream, method, code) in [(3, "Old", 5), (5, "New", 5), (7, "New", 0), (9, "Old", 0)] {
        talk.request(stream, &call(&format!("/shop.Stock/{method}")), false);
        let message: &[u8] = if stream < 7 {
            b"hush"
        } else {
            b"\0\0\0\0\x04hush"
        };
        talk.end.send(
            Client,
            &frame(kind::DATA, flag::END_STREAM, stream, message),
            ALL,
        );
        talk.answer_call(stream, code);
    }
    let expected = [
        "http2",
        "http2 POST /shop.Stock/New",
        "grpc /shop.Stock/New",
        "grpc",
    ];
    assert_eq!(talk.close(), expected);
}

#[test]
fn an_older_connection_is_recognised_from_a_header_that_is_read_alone() {
    let mut talk = Dialogue::unopened(Server);
    talk.join(Server);
    let request = headers(&mut talk.requests, 41, &get("/a"), true);
    talk.end.send(Client, &request[..HEADER], ALL);
    talk.end.send(Client, &request[HEADER..], ALL);
    talk.reply(41, ":status 200", true);
    assert_eq!(talk.close(), ["http2 GET /a 200"]);
    assert_eq!((talk.end.unpaired.len(), talk.end.unseen), (0, 0));
}

#[test]
fn the_headers_correct_a_role_that_the_ports_gave_wrongly() {
    let mut talk = Dialogue::unopened(Client);
    talk.join(Client);
    let request = headers(&mut talk.requests, 41, &get("/a"), true);
    talk.end.send(Server, &request, ALL);
    let reply = headers(&mut talk.replies, 41, ":status 200", true);
    talk.end.send(Client, &reply, ALL);
    assert_eq!(talk.close(), ["http2 GET /a 200"]);
    assert_eq!(talk.end.paired[0].role, Server);
}

#[test]
fn frames_in_the_body_of_an_older_http1_connection_are_left_alone() {
    let mut talk = Dialogue::unopened(Server);
    talk.join(Server);
    let body = headers(&mut talk.requests, 1, &get("/inner"), true);
    let head = format!("PUT /a HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
    for _ in 0..2 {
        talk.end.send(Client, head.as_bytes(), ALL);
        talk.end.send(Client, &body, ALL);
        talk.end.send(Server, b"HTTP/1.1 204 OK\r\n\r\n", ALL);
    }
    assert_eq!(talk.close(), ["http PUT /a 204"; 2]);
}

#[test]
fn a_hole_in_a_grpc_upload_costs_the_names_only_if_it_hid_a_request() {
    for (hides_request, expected) in [(false, "grpc /shop.Stock/Put 200"), (true, "grpc 200")] {
        let (mut talk, put) = (Dialogue::new(Server), call("/shop.Stock/Put"));
        talk.request(1, &put, false);
        let mut upload = [data(1, 900, false), data(1, 900, true)].concat();
        if hides_request {
            upload.extend(headers(&mut talk.requests, 3, &call("/a.B/C"), true));
        }
        talk.end.send(Client, &upload, 100);
        let next = if hides_request { 5 } else { 3 };
        talk.request(next, &put, true);
        talk.answer_call(next, 0);
        talk.answer_call(1, 0);
        assert_eq!(talk.close(), [expected, "grpc /shop.Stock/Put 200"]);
        assert_eq!(talk.end.unseen, u64::from(hides_request));
    }
}

#[test]
fn the_trailers_of_a_hidden_request_are_not_taken_for_the_next_request() {
    let mut talk = Dialogue::new(Server);
    talk.request(1, &call("/shop.Stock/First"), false);
    let hidden = headers(&mut talk.requests, 3, &call("/shop.Stock/Second"), false);
    talk.end.send(Client, &hidden, 0);
    let ping = frame(kind::PING, 0, 0, &[0; 8]);
    talk.end.send(Client, &ping, ALL);
    talk.request(3, "x-sum 7", true);
    talk.request(5, &call("/shop.Stock/Second"), true);
    talk.reply(5, ":status 502", true);
    assert_eq!(
        (talk.close(), talk.end.unseen),
        (vec!["http2 502".into()], 1)
    );
}

#[test]
fn a_stream_that_may_have_ended_in_a_hole_is_lost_unless_it_is_heard_from_again() {
    let mut talk = Dialogue::new(Client);
    for stream in [1, 3, 5] {
        talk.request(stream, &get("/a"), true);
        talk.reply(stream, ":status 200", false);
    }
    talk.end.send(Server, &data(5, 900, true), 100);
    let hidden_end = [data(1, 900, false), data(1, 900, true), data(3, 900, false)].concat();
    talk.end.send(Server, &hidden_end[..2000], 100);
    let rest = [&hidden_end[2000..], &data(3, 10, true)].concat();
    talk.end.send(Server, &rest, ALL);
    assert_eq!(talk.close(), ["http2 GET /a 200"; 2]);
    assert_eq!((talk.end.paired[1].stream, talk.end.unpaired), (3, vec![1]));
}

#[test]
fn memory_is_bounded_for_any_number_of_streams_entries_and_continuations() {
    let mut talk = Dialogue::new(Server);
    let mut literal = |lines: &str| block(&mut talk.requests, lines, || COMPRESSED & !0x10);
    let request = [b"\x3f\xff\xff\xff\x7f", &literal(&get("/a"))[..]].concat();
    let mut weights = Vec::new();
    for round in 0..3 {
        let streams = (0..MOST_OPEN as u32).map(|it| (round * MOST_OPEN as u32 + it) * 2 + 1);
        let frames = streams.flat_map(|it| frame(kind::HEADERS, flag::END_HEADERS, it, &request));
        talk.end.send(Client, &Vec::from_iter(frames), ALL);
        weights.push(talk.end.stream.weight());
    }
    assert_eq!(
        (weights[1], talk.end.unpaired.len()),
        (weights[2], 2 * MOST_OPEN)
    );
    talk.end.send(Client, &frame(kind::HEADERS, 0, 1, &[]), ALL);
    for _ in 0..100 {
        let more = frame(kind::CONTINUATION, 0, 1, &[0x82; 16 << 10]);
        talk.end.send(Client, &more, ALL);
    }
    assert!(talk.end.stream.weight() < weights[2] + (256 << 10));
}
