//! Makes HTTP/2 frames for tests, and follows them as pairing does.

use std::sync::Arc;

use httlib_hpack::Encoder;
use rustc_hash::FxHashMap;

use super::frames::{flag, kind};
use crate::requests::{
    PairingStep, Stream,
    protocols::{Input, IoCall},
};
use rtrace_model::{Nanos, RequestEnding, RequestLabel, RequestRole, Tid};

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const SETTINGS: &[u8] = b"\0\0\x06\x04\0\0\0\0\0\0\x03\0\0\0\x64";
pub const COMPRESSED: u8 =
    Encoder::BEST_FORMAT | Encoder::WITH_INDEXING | Encoder::HUFFMAN_NAME | Encoder::HUFFMAN_VALUE;

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let len = (payload.len() as u32).to_be_bytes();
    [&len[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

pub fn data(stream: u32, len: usize, is_last: bool) -> Vec<u8> {
    frame(kind::DATA, is_last.into(), stream, &vec![b'x'; len])
}

/// Encodes lines of the form `name value`. `style` gives the encoder's flags for each.
pub fn block(encoder: &mut Encoder<'_>, lines: &str, mut style: impl FnMut() -> u8) -> Vec<u8> {
    let mut block = Vec::new();
    for (name, value) in lines.lines().filter_map(|line| line.split_once(' ')) {
        let field = (Vec::from(name), Vec::from(value), style());
        encoder.encode(field, &mut block).unwrap();
    }
    block
}

pub fn headers(encoder: &mut Encoder<'_>, stream: u32, lines: &str, is_last: bool) -> Vec<u8> {
    let flags = flag::END_HEADERS | u8::from(is_last);
    frame(
        kind::HEADERS,
        flags,
        stream,
        &block(encoder, lines, || COMPRESSED),
    )
}

#[derive(Debug)]
pub struct Paired {
    pub stream: u32,
    pub role: RequestRole,
    pub label: RequestLabel,
    pub ending: RequestEnding,
    /// The numbers of the syscalls in which it began and ended.
    pub calls: (u64, u64),
}

/// One end of a connection. Its syscalls are numbered from 1, and each ends at its number.
pub struct TracedEnd {
    pub stream: Stream,
    role: RequestRole,
    pub call: u64,
    open: FxHashMap<u64, (u32, RequestRole, u64)>,
    pub paired: Vec<Paired>,
    pub unpaired: Vec<u32>,
    pub unseen: u64,
}

impl TracedEnd {
    pub fn new(role: RequestRole, stream: Stream) -> Self {
        Self {
            stream,
            role,
            call: 0,
            open: FxHashMap::default(),
            paired: Vec::new(),
            unpaired: Vec::new(),
            unseen: 0,
        }
    }

    /// Moves `bytes` in one syscall, of which the first `captured` are seen.
    pub fn send(&mut self, sender: RequestRole, bytes: &[u8], captured: usize) {
        let (seen, unseen) = bytes.split_at(captured.min(bytes.len()));
        let input = Input {
            bytes: seen,
            missing: unseen.len() as u64,
        };
        self.call += 1;
        let at = IoCall {
            began: Nanos(self.call),
            ended: Nanos(self.call),
            tid: Tid(1),
            is_write: sender == self.role,
        };
        match sender {
            RequestRole::Client => self.stream.request(at, &[input]),
            RequestRole::Server => self.stream.reply(at, &[input]),
        }
        self.take_steps();
    }

    pub fn lose_track(&mut self) {
        self.stream.lose_track();
        self.take_steps();
    }

    pub fn close(&mut self) {
        self.call += 1;
        let at = IoCall {
            ended: Nanos(self.call),
            ..IoCall::default()
        };
        self.stream.end(at, RequestEnding::Closed);
        self.take_steps();
        assert!(self.open.is_empty(), "{:?}", self.open);
    }

    fn take_steps(&mut self) {
        let (mut steps, socket) = (Vec::new(), Arc::from([]));
        (self.stream).take_steps(7, Some((self.role, &socket)), &mut steps);
        for (queue, step) in steps {
            match step {
                PairingStep::Began(it) => {
                    let earlier = self.open.insert(queue, (it.stream, it.role, self.call));
                    assert_eq!(earlier, None);
                }
                PairingStep::Ended(label, ending, at) => {
                    let (stream, role, began) = self.open.remove(&queue).unwrap();
                    self.paired.push(Paired {
                        stream,
                        role,
                        label,
                        ending,
                        calls: (began, at.map_or(0, |it| it.ended.0)),
                    });
                }
                PairingStep::Unpaired => self.unpaired.push(self.open.remove(&queue).unwrap().0),
                PairingStep::Withdrawn => _ = self.open.remove(&queue).unwrap(),
                PairingStep::PassedOver(missed) => self.unseen += missed.unseen,
                _ => {}
            }
        }
    }
}

impl Paired {
    pub fn name(&self) -> Option<&str> {
        (self.label.name.as_ref()).map(|name| str::from_utf8(&name.text).unwrap())
    }

    /// The protocol, name, status, error and ending, as far as they are known.
    pub fn line(&self) -> String {
        let words = [
            Some(self.label.protocol.name().into()),
            self.name().map(String::from),
            self.label.status.map(|it| it.to_string()),
            self.label.error.as_deref().map(String::from),
            (self.ending != RequestEnding::Answered).then(|| self.ending.name().into()),
        ];
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    }
}
