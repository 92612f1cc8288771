//! Random connections, whose headers are compressed by an encoder that is not ours.

use std::collections::BTreeMap;

use httlib_hpack::Encoder;
use proptest::{
    prelude::*,
    test_runner::{RngAlgorithm, TestRng},
};

use super::{
    frames::{flag, kind},
    test_wire::{COMPRESSED, PREFACE, Paired, SETTINGS, TracedEnd, block, frame},
};
use crate::requests::Stream;
use rtrace_model::{
    Nanos, Protocol, RequestEnding,
    RequestRole::{self, Client, Server},
};

const WORDS: [&str; 8] = [
    "cart", "order", "stock", "user", "price", "search", "login", "home",
];
const GRPC_CODES: [(u32, Option<&str>); 3] =
    [(0, None), (5, Some("NOT_FOUND")), (14, Some("UNAVAILABLE"))];

struct Dice(TestRng);

/// What really happened on a stream.
#[derive(Debug, Default)]
struct Truth {
    method: &'static str,
    path: String,
    is_grpc: bool,
    status: Option<u16>,
    error: Option<&'static str>,
    is_reset: bool,
    is_uploading: bool,
    /// The offsets in the client's bytes where its HEADERS begin and end.
    request: (usize, usize),
    /// The offset in the server's bytes where the stream ends.
    end: Option<usize>,
}

#[derive(Default)]
struct Side {
    encoder: Encoder<'static>,
    bytes: Vec<u8>,
    sent: usize,
}

struct Simulation {
    dice: Dice,
    /// The client and the server.
    sides: [Side; 2],
    streams: BTreeMap<u32, Truth>,
    /// Each syscall's sender, and the offsets of its bytes.
    calls: Vec<(RequestRole, usize, usize)>,
}

impl Dice {
    fn new(seed: u32) -> Self {
        Self(TestRng::from_seed(
            RngAlgorithm::ChaCha,
            &seed.to_le_bytes().repeat(8),
        ))
    }

    fn below(&mut self, limit: usize) -> usize {
        self.0.next_u32() as usize % limit
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

impl Simulation {
    fn run(seed: u32) -> Self {
        let mut new = Self {
            dice: Dice::new(seed),
            sides: Default::default(),
            streams: BTreeMap::new(),
            calls: Vec::new(),
        };
        new.sides[0].bytes = [PREFACE, SETTINGS].concat();
        new.sides[1].bytes = SETTINGS.into();
        let is_server_first = new.dice.one_in(2);
        new.flush(is_server_first.into(), true);
        new.flush(0, true);
        (new.sides[1].bytes).extend(frame(kind::SETTINGS, flag::ACK, 0, &[]));
        new.flush(1, true);
        let grpc_share = new.dice.pick(&[1, 2, 1000]);
        for _ in 0..400 {
            match new.dice.below(12) {
                0 => new.open(grpc_share),
                1 => new.upload(),
                2..8 => new.answer(),
                _ => {
                    let (side, is_whole) = (new.dice.below(2), !new.dice.one_in(3));
                    new.flush(side, is_whole);
                }
            }
        }
        new.flush(0, true);
        new.flush(1, true);
        new
    }

    fn flush(&mut self, index: usize, is_whole: bool) {
        let side = &mut self.sides[index];
        let left = side.bytes.len() - side.sent;
        let len = if is_whole {
            left
        } else {
            self.dice.below(left + 1)
        };
        if len != 0 {
            (self.calls).push(([Client, Server][index], side.sent, side.sent + len));
            side.sent += len;
        }
    }

    /// Adds a frame, which may get padding.
    fn padded(&mut self, side: usize, (kind, flags, stream): (u8, u8, u32), payload: &[u8]) {
        let padding = self.dice.below(20);
        self.sides[side].bytes.extend(match self.dice.one_in(4) {
            true => {
                let payload = [&[padding as u8], payload, &vec![0; padding]].concat();
                frame(kind, flags | flag::PADDED, stream, &payload)
            }
            false => frame(kind, flags, stream, payload),
        });
    }

    fn headers(&mut self, side: usize, (kind, flags, stream): (u8, u8, u32), lines: &str) {
        let (dice, encoder) = (&mut self.dice, &mut self.sides[side].encoder);
        let (flags, mut bytes) = match kind {
            kind::PUSH_PROMISE => (flags, (stream + 1).to_be_bytes().into()),
            _ if dice.one_in(4) => (flags | flag::PRIORITY, vec![0, 0, 0, 0, 15]),
            _ => (flags, Vec::new()),
        };
        let fields = bytes.len();
        if dice.one_in(30) {
            let size = dice.pick(&[0, 300, 4096, 9000]);
            encoder.update_max_dynamic_size(size, &mut bytes).unwrap();
        }
        let styles = [0, 0x05, 0x14, 0x1a].map(|it| [it, COMPRESSED, COMPRESSED, COMPRESSED]);
        bytes.extend(block(encoder, lines, || dice.pick(styles.as_flattened())));
        if !dice.one_in(5) {
            return self.padded(side, (kind, flags | flag::END_HEADERS, stream), &bytes);
        }
        let (first, rest) = bytes.split_at(fields + dice.below(bytes.len() - fields));
        self.padded(side, (kind, flags, stream), first);
        (self.sides[side].bytes).extend(frame(kind::CONTINUATION, flag::END_HEADERS, stream, rest));
    }

    /// Adds a body of small numbers, since those look most like the headers of frames.
    fn data(&mut self, side: usize, stream: u32, is_last: bool) {
        let len = self.dice.below(200);
        let choices = [0, 0, 0, 0, 1, 4, stream as u8, 0x88];
        let body = Vec::from_iter((0..len).map(|_| self.dice.pick(&choices)));
        self.padded(side, (kind::DATA, is_last.into(), stream), &body);
    }

    fn open(&mut self, grpc_share: usize) {
        let (dice, stream) = (&mut self.dice, 2 * self.streams.len() as u32 + 1);
        let (is_grpc, word) = (dice.one_in(grpc_share), dice.pick(&WORDS));
        let (method, path, kind) = match is_grpc {
            true => ("POST", format!("/shop.Shop/{word}"), "application/grpc"),
            false => (
                dice.pick(&["GET", "POST", "PUT", "PATCH"]),
                format!("/{word}"),
                "text/plain",
            ),
        };
        let lines = format!(
            ":method {method}\n:scheme http\n:path {path}\n:authority shop\ncontent-type {kind}\n\
            referer /{}\nx-id {}",
            dice.pick(&WORDS),
            dice.below(50)
        );
        let start = self.sides[0].bytes.len();
        self.headers(
            0,
            (kind::HEADERS, u8::from(method == "GET"), stream),
            &lines,
        );
        let truth = Truth {
            method,
            path,
            is_grpc,
            is_uploading: method != "GET",
            request: (start, self.sides[0].bytes.len()),
            ..Truth::default()
        };
        self.streams.insert(stream, truth);
    }

    fn choose(&mut self, is_wanted: impl Fn(&Truth) -> bool) -> Option<(u32, Truth)> {
        let wanted = self.streams.iter().filter(|(_, it)| is_wanted(it));
        let wanted = Vec::from_iter(wanted.map(|(stream, _)| *stream));
        let stream = (!wanted.is_empty()).then(|| self.dice.pick(&wanted))?;
        self.streams.remove_entry(&stream)
    }

    fn upload(&mut self) {
        let Some((stream, mut truth)) = self.choose(|it| it.is_uploading) else {
            return (self.sides[0].bytes).extend(frame(kind::PING, 0, 0, &[0; 8]));
        };
        truth.is_uploading = self.dice.one_in(3);
        self.data(0, stream, truth.is_grpc && !truth.is_uploading);
        if !truth.is_grpc && !truth.is_uploading {
            let trailers = format!("x-sum {}", self.dice.below(1000));
            self.headers(0, (kind::HEADERS, flag::END_STREAM, stream), &trailers);
        }
        self.streams.insert(stream, truth);
    }

    fn answer(&mut self) {
        let received = self.sides[0].sent;
        let is_due = |it: &Truth| it.end.is_none() && it.request.1 <= received;
        let Some((stream, mut truth)) = self.choose(is_due) else {
            return;
        };
        let (roll, mut is_last) = (self.dice.below(16), false);
        match (truth.status, roll) {
            (_, 0) => {
                (self.sides[1].bytes).extend(frame(kind::RST_STREAM, 0, stream, &[0, 0, 0, 2]));
                (truth.is_reset, truth.error, is_last) = (true, Some("INTERNAL_ERROR"), true);
            }
            (None, 1) => self.headers(1, (kind::HEADERS, 0, stream), ":status 103"),
            (None, 2) => {
                let promise = format!(":method GET\n:scheme http\n:path /pushed\nx-id {stream}");
                self.headers(1, (kind::PUSH_PROMISE, 0, stream), &promise);
                self.headers(1, (kind::HEADERS, 1, stream + 1), ":status 410");
            }
            (None, _) => {
                let (status, kind) = match truth.is_grpc {
                    true => (200, "application/grpc"),
                    false => (self.dice.pick(&[200, 201, 404, 502, 503]), "text/html"),
                };
                (truth.status, is_last) = (Some(status), !truth.is_grpc && roll > 12);
                let lines = format!(":status {status}\ncontent-type {kind}\netag {roll}");
                self.headers(1, (kind::HEADERS, is_last.into(), stream), &lines);
            }
            (Some(_), 8..) if truth.is_grpc => {
                let (code, error) = self.dice.pick(&GRPC_CODES);
                (truth.error, is_last) = (error, true);
                let lines = format!("grpc-status {code}\nx-cost {roll}");
                self.headers(1, (kind::HEADERS, flag::END_STREAM, stream), &lines);
            }
            (Some(_), _) => {
                is_last = roll >= 8;
                self.data(1, stream, is_last);
            }
        }
        truth.end = is_last.then_some(self.sides[1].bytes.len());
        self.streams.insert(stream, truth);
    }

    fn bytes(&self, (sender, start, end): (RequestRole, usize, usize)) -> &[u8] {
        &self.sides[usize::from(sender == Server)].bytes[start..end]
    }

    /// The number of the syscall that moved the byte before `offset`.
    fn call_of(&self, sender: RequestRole, offset: usize) -> u64 {
        let mut calls = self.calls.iter();
        calls
            .position(|it| it.0 == sender && it.2 >= offset)
            .unwrap() as u64
            + 1
    }

    /// Checks that nothing in `paired` is false. Returns whether nothing is missing either.
    fn check(&self, paired: &Paired, seed: u32) -> bool {
        let (label, truth) = (&paired.label, self.streams.get(&paired.stream));
        let context = || format!("seed {seed}: {paired:?} for {truth:?}");
        let truth = truth.unwrap_or_else(|| panic!("{}", context()));
        let name = match label.protocol {
            Protocol::Grpc => truth.path.clone(),
            _ => format!("{} {}", truth.method, truth.path),
        };
        let has_failed_call = truth.is_grpc && truth.error.is_some();
        let status = truth
            .status
            .filter(|_| !truth.is_grpc || truth.end.is_some() && !has_failed_call);
        let end = truth.end.map(|end| self.call_of(Server, end));
        let is_answered = end.is_some() && !truth.is_reset;
        let began =
            self.call_of(Client, truth.request.0 + 1)..=self.call_of(Client, truth.request.1);
        // A call that is not known to be gRPC has its HTTP status, which is as true.
        let is_unrecognised = label.protocol == Protocol::Http2 && !is_answered;
        let is_true = (truth.is_grpc || label.protocol == Protocol::Http2)
            && paired.name().is_none_or(|it| it == name)
            && (label.status.is_none()
                || label.status == status
                || is_unrecognised && label.status == truth.status)
            && (label.error.is_none() || label.error.as_deref() == truth.error)
            && is_answered == (paired.ending == RequestEnding::Answered)
            && began.contains(&paired.calls.0)
            && paired.calls.1 == end.unwrap_or(self.calls.len() as u64 + 1);
        assert!(is_true, "{}", context());
        truth.is_grpc == (label.protocol == Protocol::Grpc)
            && (label.name.is_some(), label.status) == (true, status)
            && label.error.as_deref() == truth.error
    }
}

fn role_for(seed: u32) -> RequestRole {
    [Client, Server][seed as usize % 2]
}

#[test]
fn every_request_of_a_whole_connection_is_exact_however_its_bytes_are_split() {
    for seed in 0..60 {
        let connection = Simulation::run(seed);
        let mut end = TracedEnd::new(role_for(seed), Stream::default());
        for call in &connection.calls {
            end.send(call.0, connection.bytes(*call), usize::MAX);
        }
        end.close();
        assert_eq!(
            (end.paired.len(), end.unseen),
            (connection.streams.len(), 0),
            "{seed}"
        );
        for paired in &end.paired {
            assert!(connection.check(paired, seed), "{seed}: {paired:?}");
        }
    }
}

#[test]
fn after_a_late_start_holes_and_losses_a_name_may_be_unknown_but_is_never_wrong() {
    let (mut sent, mut found, mut named) = (0, 0, 0);
    // The later seeds have the rare bodies that pass for frames, and a hidden request's trailers.
    for seed in (0..250).chain([2008, 8263, 10518, 11613]) {
        let (connection, mut dice) = (Simulation::run(seed), Dice::new(!seed));
        let skipped = dice.below(3) * dice.below(20);
        let stream = match skipped {
            0 => Stream::default(),
            _ => Stream::joined(Nanos(0)),
        };
        let mut end = TracedEnd::new(role_for(seed), stream);
        let (hole_share, has_losses) = (dice.pick(&[4, 20, 1000]), dice.one_in(3));
        let mut report_of_loss = None;
        for (index, call) in connection.calls.iter().enumerate().skip(skipped) {
            end.call = index as u64;
            // A loss is reported late, and then the requests that ended since are discarded.
            if let Some((_, kept)) = report_of_loss.take_if(|(due, _)| *due <= index) {
                end.lose_track();
                end.paired.truncate(kept);
            }
            if has_losses && dice.one_in(40) {
                report_of_loss.get_or_insert((index + dice.below(4), end.paired.len()));
                continue;
            }
            let is_cut = index > 3 && dice.one_in(hole_share);
            let captured = if is_cut { dice.below(150) } else { usize::MAX };
            end.send(call.0, connection.bytes(*call), captured);
        }
        if let Some((_, kept)) = report_of_loss {
            end.lose_track();
            end.paired.truncate(kept);
        }
        end.call = connection.calls.len() as u64;
        end.close();
        // Until a connection is recognised, it is taken for one of an unknown protocol.
        end.paired
            .retain(|it| it.label.protocol != Protocol::Unknown);
        for paired in &end.paired {
            connection.check(paired, seed);
        }
        let is_seen = |stream: &u32| {
            end.unpaired.contains(stream) || end.paired.iter().any(|it| it.stream == *stream)
        };
        let mut ended = connection.streams.iter().filter(|(_, it)| it.end.is_some());
        let has_excuse = end.unseen != 0 || skipped != 0 || has_losses;
        assert!(
            has_excuse || ended.all(|(stream, _)| is_seen(stream)),
            "{seed}"
        );
        let is_traced = |it: &&Truth| connection.call_of(Client, it.request.0 + 1) > skipped as u64;
        sent += connection.streams.values().filter(is_traced).count();
        found += end.paired.len();
        named += end.paired.iter().filter(|it| it.name().is_some()).count();
    }
    assert!(
        found * 10 > sent * 7 && named * 10 > found * 7,
        "{named} named, {found} found of {sent}"
    );
}

#[test]
fn corrupt_bytes_cause_no_panic_and_leave_no_request_open() {
    for seed in 0..100 {
        let (mut connection, mut dice) = (Simulation::run(seed), Dice::new(!seed));
        for side in &mut connection.sides {
            for _ in 0..dice.pick(&[5, 50, 500]) {
                let at = PREFACE.len() + dice.below(side.bytes.len() - PREFACE.len());
                side.bytes[at] = dice.pick(&[0, 1, 5, 9, 0x2d, 0x7f, 0xff, at as u8]);
            }
        }
        let mut end = TracedEnd::new(role_for(seed), Stream::joined(Nanos(0)));
        for call in &connection.calls {
            let captured = dice.below(2000);
            end.send(call.0, connection.bytes(*call), captured);
        }
        end.close();
    }
}
