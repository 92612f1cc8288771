//! Pairs the requests of an HTTP/2 connection, including gRPC's, with their replies.
//!
//! Each request has a stream of its own, so replies may come in any order. Bytes that were not seen
//! cost the frame boundaries, which are then searched for, and the table of earlier headers, which
//! fills again.

mod boundary;
mod exchanges;
mod frames;
mod head;
mod hpack;
#[cfg(test)]
mod property_tests;
#[cfg(test)]
mod test_wire;
#[cfg(test)]
mod tests;

use std::{iter, mem};

pub use self::boundary::{Search, Sniffed, Sniffer};
use self::{
    exchanges::{End, Exchanges},
    frames::{Block, FrameReader, Message, kind},
    head::Head,
    hpack::Table,
};
use super::protocols::{Input, IoCall, Progress};
use rtrace_model::{RequestEnding, RequestLabel, RequestRole};

pub struct Http2 {
    /// The traced end's role. It may be a guess until a block of headers has shown it.
    role: RequestRole,
    is_role_certain: bool,
    /// What the traced end reads, and what it writes.
    directions: [Direction; 2],
    exchanges: Exchanges,
    /// The blocks of headers since the progress was last taken, as they were sent.
    new_blocks: Vec<Vec<u8>>,
    hidden: Hidden,
    /// Some stream may end with trailers from the client. gRPC's never do.
    may_have_client_trailers: bool,
    /// How many times requests were missed, or may have been, because bytes were not captured.
    pub unseen: u64,
}

struct Direction {
    framing: Framing,
    table: Table,
    /// Frames may have been missed since the last block of headers.
    has_gap: bool,
}

enum Framing {
    Known(FrameReader),
    Sought(Search),
}

/// Whether requests were hidden in the gaps since the last one that was seen.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Hidden {
    No,
    /// The next request's stream id will tell, or a reply to a stream that is not known.
    Possible,
    Reported,
}

impl Direction {
    fn new(is_at_start: bool) -> Self {
        let search = Search {
            carried: Vec::new(),
            is_at_start,
        };
        Self {
            framing: Framing::Sought(search),
            table: Table::default(),
            has_gap: false,
        }
    }
}

impl Http2 {
    /// For a connection that turns to HTTP/2 in the next bytes. `upgrade` is the HTTP/1 request
    /// that asked for that, which has begun already.
    pub fn opened(role: RequestRole, upgrade: Option<RequestLabel>) -> Self {
        let mut exchanges = Exchanges::default();
        if let Some(label) = upgrade {
            exchanges.adopt(label);
        }
        Self {
            role,
            is_role_certain: false,
            directions: [Direction::new(true), Direction::new(true)],
            exchanges,
            new_blocks: Vec::new(),
            hidden: Hidden::No,
            may_have_client_trailers: false,
            unseen: 0,
        }
    }

    /// For a connection whose start was not seen. `search` is for the direction of the next bytes.
    pub fn joined(role: RequestRole, is_write: bool, search: Search) -> Self {
        let mut joined = Self::opened(role, None);
        joined.lose_track();
        joined.directions[usize::from(is_write)].framing = Framing::Sought(search);
        joined
    }

    pub fn role(&self) -> RequestRole {
        self.role
    }

    /// The number of open streams.
    pub fn count(&self) -> usize {
        self.exchanges.count()
    }

    /// Roughly how many bytes the connection holds on the heap, besides a fixed amount per stream.
    pub fn weight(&self) -> usize {
        let directions = self.directions.iter().map(|it| match &it.framing {
            Framing::Known(reader) => it.table.weight() + reader.weight(),
            Framing::Sought(search) => it.table.weight() + search.carried.capacity(),
        });
        size_of::<Self>() + directions.sum::<usize>() + self.exchanges.heads_weight
    }

    /// Takes the changes to requests since the last call of this method, each with its stream.
    pub fn progress(&mut self) -> impl Iterator<Item = (u32, Progress)> + use<> {
        self.new_blocks = Vec::new();
        mem::take(&mut self.exchanges.progress).into_iter()
    }

    /// Calls `visit` with each header's value that was spelt out since the progress was last taken.
    pub fn each_new_header(&self, mut visit: impl FnMut(&[u8])) {
        for block in &self.new_blocks {
            hpack::each_literal(block, &mut visit);
        }
    }

    /// Processes the bytes that one syscall moved, in either direction.
    pub fn follow(&mut self, at: IoCall, inputs: &[Input<'_>]) {
        self.exchanges.now = at;
        let mut inputs = inputs.iter().copied().filter(|it| !it.is_empty());
        while let Some(mut input) = inputs.next() {
            self.read_frames(&mut input);
            let direction = &mut self.directions[usize::from(at.is_write)];
            let (Framing::Sought(search), false) = (&mut direction.framing, input.is_empty())
            else {
                continue;
            };
            let is_known = |stream| self.exchanges.is_open(stream);
            let (run, start) = search.find(iter::once(input).chain(&mut inputs), is_known);
            let is_at_start = search.is_at_start;
            if start.is_some() {
                direction.framing = Framing::Known(FrameReader::default());
            }
            // The client's preface is not a frame.
            let is_preface = self.is_from_client() && is_at_start;
            if start != Some(0) && !is_preface {
                self.note_gap(start.is_none() && run.missing != 0);
            }
            if let Some(start) = start {
                self.read_frames(&mut Input {
                    bytes: &run.bytes[start..],
                    missing: run.missing,
                });
            }
        }
    }

    /// Ends every open request, because the connection or the trace has ended.
    pub fn end(&mut self, at: IoCall, ending: RequestEnding) {
        let replies = &self.directions[usize::from(self.role == RequestRole::Server)];
        if self.hidden == Hidden::Possible && (self.exchanges.has_strays() || replies.has_gap) {
            self.report_hidden();
        }
        self.exchanges.now = at;
        // A frame that was found by its looks and never ended may be false, and have hidden others.
        let is_in_doubt = |it: &Direction| {
            it.has_gap && matches!(&it.framing, Framing::Known(reader) if reader.is_inside_frame())
        };
        if self.directions.iter().any(is_in_doubt) {
            self.exchanges.note_gap();
        }
        self.exchanges.end_all(End::Outlived(ending));
    }

    /// Gives up on the open requests, because some syscalls may have been missed.
    pub fn lose_track(&mut self) {
        self.exchanges.end_all(End::Lost);
        self.directions = [Direction::new(false), Direction::new(false)];
        (self.hidden, self.may_have_client_trailers) = (Hidden::No, true);
    }

    fn is_from_client(&self) -> bool {
        self.exchanges.now.is_write == (self.role == RequestRole::Client)
    }

    fn direction(&mut self) -> &mut Direction {
        &mut self.directions[usize::from(self.exchanges.now.is_write)]
    }

    /// Consumes `input` for as long as the frame boundaries are known.
    fn read_frames(&mut self, input: &mut Input<'_>) {
        while let Framing::Known(reader) = &mut self.direction().framing {
            match reader.read(input) {
                Ok(Some(message)) => self.take(message),
                Ok(None) => return,
                Err(_) => {
                    if let Some(mut block) = reader.block.take() {
                        // The block may go on beyond this syscall, so the stream's end is not known.
                        (block.is_cut, block.first.flags) = (true, 0);
                        self.take(Message::Headers(block));
                    }
                    self.direction().framing = Framing::Sought(Search::default());
                    self.note_gap(true);
                }
            }
        }
    }

    /// Frames may have been missed. Unless `is_hole`, the bytes were searched for requests.
    fn note_gap(&mut self, is_hole: bool) {
        self.direction().has_gap = true;
        self.exchanges.note_gap();
        match (self.is_from_client(), self.hidden, self.exchanges.last) {
            (true, Hidden::No, 0) if is_hole => self.report_hidden(),
            (true, Hidden::No, 1..) => self.hidden = Hidden::Possible,
            _ => {}
        }
    }

    fn report_hidden(&mut self) {
        (self.hidden, self.may_have_client_trailers) = (Hidden::Reported, true);
        self.unseen += 1;
    }

    /// A client may read a reply before its request is reported, but a server cannot write one.
    fn note_reply(&mut self, stream: u32) {
        let is_unasked = stream > self.exchanges.last && stream % 2 == 1;
        if is_unasked && self.hidden == Hidden::Possible && self.exchanges.now.is_write {
            self.report_hidden();
        }
    }

    fn take(&mut self, message: Message) {
        let is_reply = !self.is_from_client();
        match message {
            Message::Headers(block) => {
                self.take_block(&block);
                self.new_blocks.push(block.bytes);
            }
            Message::Data(frame, _) if is_reply => {
                (self.exchanges).reply(frame.stream, None, frame.ends_stream());
            }
            Message::Data(frame, true) => self.exchanges.note_grpc_message(frame.stream),
            Message::Reset(stream, code) if is_reply || self.exchanges.is_open(stream) => {
                self.note_reply(stream);
                self.exchanges.end(stream, End::Reset(code));
            }
            Message::GoAway(last) if is_reply => self.exchanges.go_away(last),
            Message::Data(..) | Message::Reset(..) | Message::GoAway(_) => {}
        }
    }

    fn take_block(&mut self, block: &Block) {
        let (stream, last) = (block.first.stream, self.exchanges.last);
        let is_next = last != 0 && stream == last + 2;
        // A gap in an upload need not cost the table, which may be the only source of gRPC's names.
        // The gap hid no block if no trailers are possible and this is the very next request.
        let may_keep_table = self.is_from_client() && is_next && !self.may_have_client_trailers;
        let sender = || Head::decode(&block.bytes, &mut Table::default()).0.sender();
        let direction = self.direction();
        if mem::take(&mut direction.has_gap)
            && !(may_keep_table && sender() == Some(RequestRole::Client))
        {
            direction.table.forget();
        }
        let (mut head, decoded) = Head::decode(&block.bytes, &mut direction.table);
        if block.is_cut || decoded.is_err() {
            direction.table.forget();
            head.has_unknown = true;
        }
        if block.first.kind == kind::PUSH_PROMISE || stream % 2 == 0 {
            return;
        }
        if let (false, Some(sender)) = (self.is_role_certain, head.sender()) {
            self.role = own_role(sender, self.exchanges.now.is_write);
            self.is_role_certain = true;
        }
        if !self.is_from_client() {
            self.note_reply(stream);
            return (self.exchanges).reply(stream, Some(&head), block.first.ends_stream());
        }
        // After a gap, a new stream's block may be the trailers of a request that was hidden.
        let is_new = last != 0 && stream > last;
        let is_request =
            head.sender() == Some(RequestRole::Client) || is_new && self.hidden == Hidden::No;
        if is_request && !self.exchanges.is_open(stream) {
            if self.hidden == Hidden::Possible && !is_next {
                self.report_hidden();
            }
            self.hidden = Hidden::No;
            self.may_have_client_trailers |= !head.is_grpc() && !block.first.ends_stream();
            self.exchanges.begin(stream, head);
        } else if (is_new || block.is_cut && last == 0) && self.hidden != Hidden::Reported {
            self.report_hidden();
        }
    }
}

/// The traced end's role, if it wrote or read bytes that `sender` sent.
pub fn own_role(sender: RequestRole, is_write: bool) -> RequestRole {
    match is_write == (sender == RequestRole::Client) {
        true => RequestRole::Client,
        false => RequestRole::Server,
    }
}
