//! Splits one direction of an HTTP/2 connection into frames, and joins the parts of header blocks.

use std::mem;

use crate::requests::protocols::Input;

pub const HEADER: usize = 9;
/// No frame is longer, unless its receiver has allowed that.
pub const USUAL_LONGEST: usize = 16 << 10;
/// The rest of a longer header block is treated as not captured.
const LONGEST_BLOCK: usize = 64 << 10;
/// A gRPC message begins with a flag for compression, and its length.
const GRPC_PREFIX: usize = 5;

pub mod kind {
    pub const DATA: u8 = 0;
    pub const HEADERS: u8 = 1;
    pub const PRIORITY: u8 = 2;
    pub const RST_STREAM: u8 = 3;
    pub const SETTINGS: u8 = 4;
    pub const PUSH_PROMISE: u8 = 5;
    pub const PING: u8 = 6;
    pub const GOAWAY: u8 = 7;
    pub const WINDOW_UPDATE: u8 = 8;
    pub const CONTINUATION: u8 = 9;
    pub const PRIORITY_UPDATE: u8 = 16;
}

pub mod flag {
    pub const END_STREAM: u8 = 1;
    pub const ACK: u8 = 1;
    pub const END_HEADERS: u8 = 4;
    pub const PADDED: u8 = 8;
    pub const PRIORITY: u8 = 0x20;
}

/// The header of a frame.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// The length of the payload.
    pub len: usize,
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
}

/// The frames that matter to a request.
pub enum Message {
    Headers(Block),
    /// Also says whether the payload has the form of one gRPC message.
    Data(Frame, bool),
    /// Has the stream, and the error code if that was captured.
    Reset(u32, Option<u32>),
    /// Has the last stream that the sender may still answer.
    GoAway(u32),
}

pub struct Block {
    /// A HEADERS or a PUSH_PROMISE.
    pub first: Frame,
    pub bytes: Vec<u8>,
    /// `bytes` is only the start of the block.
    pub is_cut: bool,
}

/// The next frame's header was not captured, or makes no sense.
pub struct BoundaryLost;

#[derive(Default)]
pub struct FrameReader {
    /// The header so far, or the start of the payload if there is a `current` frame.
    buffer: Vec<u8>,
    /// The frame whose payload is being read, and how much of that is left.
    current: Option<(Frame, u64)>,
    /// Some of the payload is not in `buffer`.
    is_cut: bool,
    /// A block that awaits a CONTINUATION.
    pub block: Option<Block>,
}

impl Frame {
    /// Returns `None` if `bytes` is shorter than a header.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let [high, middle, low, kind, flags, stream @ ..] = *bytes.first_chunk::<HEADER>()?;
        Some(Self {
            len: u32::from_be_bytes([0, high, middle, low]) as usize,
            kind,
            flags,
            stream: u32::from_be_bytes(stream),
        })
    }

    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn ends_stream(self) -> bool {
        matches!(self.kind, kind::DATA | kind::HEADERS) && self.has(flag::END_STREAM)
    }

    fn is_valid(self) -> bool {
        let Self { len, stream, .. } = self;
        stream >> 31 == 0
            && match self.kind {
                kind::DATA | kind::HEADERS | kind::PUSH_PROMISE | kind::CONTINUATION => stream != 0,
                kind::PRIORITY => stream != 0 && len == 5,
                kind::RST_STREAM => stream != 0 && len == 4,
                kind::SETTINGS => stream == 0 && len % 6 == 0 && len <= USUAL_LONGEST,
                kind::PING => stream == 0 && len == 8,
                kind::GOAWAY => stream == 0 && (8..=USUAL_LONGEST).contains(&len),
                kind::WINDOW_UPDATE => len == 4,
                _ => len <= USUAL_LONGEST,
            }
    }

    /// Whether the frame is valid, and has no type or flag from a rare extension.
    pub fn is_usual(self) -> bool {
        let allowed = match self.kind {
            kind::DATA => flag::END_STREAM | flag::PADDED,
            kind::HEADERS => flag::END_STREAM | flag::END_HEADERS | flag::PADDED | flag::PRIORITY,
            kind::PUSH_PROMISE => flag::END_HEADERS | flag::PADDED,
            kind::CONTINUATION => flag::END_HEADERS,
            kind::SETTINGS if self.len == 0 => flag::ACK,
            kind::PING => flag::ACK,
            kind::PRIORITY | kind::RST_STREAM | kind::SETTINGS => 0,
            kind::GOAWAY | kind::WINDOW_UPDATE => 0,
            kind::PRIORITY_UPDATE if self.stream == 0 && self.len >= 4 => 0,
            _ => return false,
        };
        self.flags & !allowed == 0 && self.is_valid()
    }

    /// Whether the frame holds exactly one gRPC message. `payload` may be only the payload's start.
    pub fn is_grpc_message(self, payload: &[u8]) -> bool {
        let Some(&[0 | 1, ref len @ ..]) = payload.first_chunk::<GRPC_PREFIX>() else {
            return false;
        };
        self.kind == kind::DATA && u32::from_be_bytes(*len) as usize + GRPC_PREFIX == self.len
    }

    /// The part of a header block that is in `payload`, which may be only the payload's start.
    pub fn fragment(self, payload: &[u8]) -> Option<&[u8]> {
        let is_padded = self.kind != kind::CONTINUATION && self.has(flag::PADDED);
        let padding = if is_padded { *payload.first()? } else { 0 };
        let fields = match self.kind {
            kind::HEADERS if self.has(flag::PRIORITY) => 5,
            kind::PUSH_PROMISE => 4,
            _ => 0,
        };
        let end = self.len.checked_sub(padding.into())?;
        payload.get(usize::from(is_padded) + fields..end.min(payload.len()))
    }
}

impl FrameReader {
    /// Roughly how many bytes the reader holds on the heap.
    pub fn weight(&self) -> usize {
        self.buffer.capacity() + self.block.as_ref().map_or(0, |it| it.bytes.capacity())
    }

    pub fn is_inside_frame(&self) -> bool {
        self.current.is_some()
    }

    /// Consumes `input` up to the end of the next message. Returns `None` once `input` is used up.
    pub fn read(&mut self, input: &mut Input<'_>) -> Result<Option<Message>, BoundaryLost> {
        loop {
            let (frame, mut left) = match self.current.take() {
                Some(current) => current,
                None => match self.read_header(input)? {
                    Some(frame) => (frame, frame.len as u64),
                    None => return Ok(None),
                },
            };
            let wanted = match frame.kind {
                kind::HEADERS | kind::PUSH_PROMISE | kind::CONTINUATION => LONGEST_BLOCK,
                kind::RST_STREAM | kind::GOAWAY => 4,
                kind::DATA => GRPC_PREFIX,
                _ => 0,
            };
            if !self.is_cut {
                let kept = input.take((left as usize).min(wanted - self.buffer.len()));
                self.buffer.extend_from_slice(kept);
                left -= kept.len() as u64;
            }
            self.is_cut |= left != 0 && !input.is_empty();
            if !input.skip(&mut left) {
                self.current = Some((frame, left));
                return Ok(None);
            }
            let message = self.finish(frame);
            self.buffer.clear();
            self.buffer.shrink_to(256);
            self.is_cut = false;
            if message.is_some() {
                return Ok(message);
            }
        }
    }

    fn read_header(&mut self, input: &mut Input<'_>) -> Result<Option<Frame>, BoundaryLost> {
        (input.fill(&mut self.buffer, HEADER)).map_err(|_| BoundaryLost)?;
        let Some(frame) = Frame::parse(&self.buffer) else {
            return Ok(None);
        };
        self.buffer.clear();
        let continued = (frame.kind == kind::CONTINUATION).then_some(frame.stream);
        match frame.is_valid() && continued == self.block.as_ref().map(|it| it.first.stream) {
            true => Ok(Some(frame)),
            false => Err(BoundaryLost),
        }
    }

    fn finish(&mut self, frame: Frame) -> Option<Message> {
        let number = self.buffer.first_chunk().copied().map(u32::from_be_bytes);
        match frame.kind {
            kind::DATA => return Some(Message::Data(frame, frame.is_grpc_message(&self.buffer))),
            kind::RST_STREAM => return Some(Message::Reset(frame.stream, number)),
            kind::GOAWAY => return number.map(Message::GoAway),
            kind::HEADERS | kind::PUSH_PROMISE | kind::CONTINUATION => {}
            _ => return None,
        }
        let block = self.block.get_or_insert(Block {
            first: frame,
            bytes: Vec::new(),
            is_cut: false,
        });
        let fragment = frame.fragment(&self.buffer);
        let fragment = fragment.filter(|_| !block.is_cut && block.bytes.len() < LONGEST_BLOCK);
        block.bytes.extend_from_slice(fragment.unwrap_or_default());
        block.is_cut |= mem::take(&mut self.is_cut) || fragment.is_none();
        (self.block.take_if(|_| frame.has(flag::END_HEADERS))).map(Message::Headers)
    }
}
