//! Finds where frames begin, in bytes whose past was not seen.
//!
//! Nine bytes of a body can look like a frame's header. So a place counts only if the frames from
//! there on fit together, and they include a whole block of headers or belong to known streams.

use std::mem;

use super::{
    frames::{Frame, HEADER, USUAL_LONGEST, flag, kind},
    head::Head,
    hpack::{BadBlock, Table},
};
use crate::requests::protocols::Input;
use rtrace_model::RequestRole;

/// These two limit the work for bytes that are full of what look like frames.
const LONGEST_CHAIN: usize = 8;
const MOST_BLOCKS: u32 = 32;
/// How many bytes are kept for the next syscall, which may complete a frame that they begin.
const CARRIED: usize = 2 << 10;

/// Searches one direction of an HTTP/2 connection.
#[derive(Default)]
pub struct Search {
    /// The latest bytes, with no hole after them.
    pub carried: Vec<u8>,
    /// The connection has only just turned to HTTP/2, so this direction begins with SETTINGS.
    pub is_at_start: bool,
}

/// Bytes that follow each other, and the hole after them.
pub struct Run {
    pub bytes: Vec<u8>,
    pub missing: u64,
}

/// Looks for HTTP/2 in one direction of a connection whose protocol is not known.
#[derive(Default)]
pub struct Sniffer {
    /// The last syscall's bytes, if they were a frame's header and no more. Go reads frames so.
    header: Option<[u8; HEADER]>,
}

pub enum Sniffed {
    Nothing,
    /// The next syscall will tell.
    Header,
    /// Has the sender's role if a block of headers shows it, and the search to go on with.
    Frames(Option<RequestRole>, Search),
}

/// What is known of some frames that follow each other.
#[derive(Default)]
struct Chain {
    sender: Option<RequestRole>,
    /// How many of them are about the connection or about a known stream.
    familiar: u32,
    /// One has a form that other protocols' messages are very unlikely to have.
    is_distinctive: bool,
    /// The last frame ends where the syscall's bytes do.
    is_exact: bool,
}

impl Run {
    /// Adds `inputs` to `bytes`, up to and including the first hole.
    fn gather<'a>(mut bytes: Vec<u8>, inputs: impl Iterator<Item = Input<'a>>) -> Self {
        let mut missing = 0;
        for input in inputs {
            bytes.extend_from_slice(input.bytes);
            missing = input.missing;
            if missing != 0 {
                break;
            }
        }
        Self { bytes, missing }
    }
}

impl Search {
    /// Takes `inputs` up to their first hole. Returns them, and where in them a frame begins. That
    /// frame did not end in an earlier syscall.
    pub fn find<'a>(
        &mut self,
        inputs: impl Iterator<Item = Input<'a>>,
        is_known: impl Fn(u32) -> bool,
    ) -> (Run, Option<usize>) {
        let (old, mut blocks) = (self.carried.len(), 0);
        let run = Run::gather(mem::take(&mut self.carried), inputs);
        let start = (0..run.bytes.len()).find(|start| {
            let bytes = &run.bytes[*start..];
            let Some(first) = Frame::parse(bytes).filter(|it| it.is_usual()) else {
                return false;
            };
            let is_familiar = first.stream == 0 || is_known(first.stream);
            match first.kind {
                _ if start + HEADER + first.len <= old => false,
                kind::SETTINGS if self.is_at_start => true,
                kind::CONTINUATION => false,
                // Nobody sends an empty frame for nothing, but zeros in a body look like one.
                kind::DATA if first.len == 0 && !first.ends_stream() => false,
                _ if !is_familiar && first.kind != kind::HEADERS => false,
                _ => Chain::walk(bytes, run.missing, &is_known, &mut blocks).is_some_and(|it| {
                    it.sender.is_some() || it.familiar + u32::from(it.is_exact) >= 2
                }),
            }
        });
        if start.is_none() && run.missing == 0 {
            self.carried = run.bytes[run.bytes.len().saturating_sub(CARRIED)..].to_vec();
        }
        self.is_at_start &= start.is_some() || run.missing == 0;
        (run, start)
    }
}

impl Sniffer {
    /// Whether the bytes of a syscall begin with HTTP/2 frames.
    pub fn sniff(&mut self, inputs: &[Input<'_>]) -> Sniffed {
        let first = inputs.first().map_or(&[][..], |it| it.bytes);
        let carried = self.header.take();
        if carried.is_none() && !Frame::parse(first).is_some_and(Frame::is_usual) {
            return Sniffed::Nothing;
        }
        let carried = carried.map_or(Vec::new(), Vec::from);
        let run = Run::gather(carried.clone(), inputs.iter().copied());
        let chain = Chain::walk(&run.bytes, run.missing, |_| false, &mut 0).unwrap_or_default();
        if chain.sender.is_some() || chain.is_distinctive && chain.is_exact {
            let search = Search {
                carried,
                is_at_start: false,
            };
            return Sniffed::Frames(chain.sender, search);
        }
        let is_alone = run.missing == 0 && run.bytes.len() == carried.len() + HEADER;
        if is_alone && Frame::parse(first).is_some_and(Frame::is_usual) {
            self.header = first.try_into().ok();
        }
        self.header.map_or(Sniffed::Nothing, |_| Sniffed::Header)
    }
}

impl Chain {
    /// Returns `None` if `bytes` cannot begin with a frame. `blocks` counts those that are decoded.
    fn walk(
        bytes: &[u8],
        missing: u64,
        is_known: impl Fn(u32) -> bool,
        blocks: &mut u32,
    ) -> Option<Self> {
        let (mut chain, mut end, mut ended_stream) = (Self::default(), 0, None);
        let total = (bytes.len() as u64).saturating_add(missing);
        for _ in 0..LONGEST_CHAIN {
            let Some(frame) = bytes.get(end..).and_then(Frame::parse) else {
                break;
            };
            if !frame.is_usual() || frame.kind == kind::DATA && ended_stream == Some(frame.stream) {
                return None;
            }
            let start = end + HEADER;
            end = start + frame.len;
            let payload = &bytes[start..end.min(bytes.len())];
            // If a long frame were false, it would hide the true ones for a long time.
            if frame.len > USUAL_LONGEST && end as u64 > total {
                return None;
            }
            let is_continuation =
                |it: Frame| it.kind == kind::CONTINUATION && it.stream == frame.stream;
            let is_block_in_order = frame.has(flag::END_HEADERS)
                || end as u64 == total
                || bytes
                    .get(end..)
                    .and_then(Frame::parse)
                    .is_some_and(is_continuation);
            if frame.kind == kind::HEADERS && payload.len() == frame.len && *blocks < MOST_BLOCKS {
                *blocks += 1;
                match Head::decode(frame.fragment(payload)?, &mut Table::default()) {
                    (_, Err(BadBlock::Malformed)) => return None,
                    (_, Err(BadBlock::Short)) if frame.has(flag::END_HEADERS) => return None,
                    (head, _) if frame.stream % 2 == 1 && is_block_in_order => {
                        chain.sender = chain.sender.or(head.sender());
                    }
                    _ => {}
                }
            }
            chain.familiar += u32::from(frame.stream == 0 || is_known(frame.stream));
            chain.is_distinctive |= matches!(frame.kind, kind::PING | kind::WINDOW_UPDATE)
                || frame.is_grpc_message(payload);
            ended_stream = frame.ends_stream().then_some(frame.stream).or(ended_stream);
        }
        chain.is_exact = end as u64 == total;
        Some(chain)
    }
}
