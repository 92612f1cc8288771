//! DNS over TCP, where each message follows its length in two bytes. Replies come in any order.

use super::{
    dns::{self, Message},
    input::{Input, Likeness, Unframed},
    queue::{Expectation, Queue, Sequel},
};
use rtrace_model::Protocol;

const PREFIX: usize = 2;
/// A header, the root's name, and a type and a class.
const SHORTEST_QUERY: u8 = dns::HEADER as u8 + 5;

#[derive(Default)]
pub struct DnsStream {
    pub queries: MessageReader,
    pub replies: MessageReader,
}

#[derive(Default)]
pub struct MessageReader {
    /// The current message's length, and its start.
    bytes: Vec<u8>,
    /// The bytes left of the message. `None` until its start is complete.
    left: Option<u64>,
}

/// Whether the bytes begin a query. One of over 255 bytes is rare, and is not looked for.
pub fn likeness(bytes: &[u8]) -> Likeness {
    match *bytes {
        [0, len @ SHORTEST_QUERY..=255, ref rest @ ..] => {
            let is_partial = rest.len() < usize::from(len);
            match Message::parse(rest, is_partial) {
                None if rest.len() < dns::HEADER => Likeness::TooShort,
                Some(query) if !query.is_reply && is_partial => Likeness::TooShort,
                Some(query) if !query.is_reply => Likeness::Yes,
                _ => Likeness::No,
            }
        }
        _ => Likeness::No,
    }
}

/// Whether the bytes are a query's length and no more. A server reads that before the rest.
pub fn is_lone_length(bytes: &[u8]) -> bool {
    matches!(bytes, [0, SHORTEST_QUERY..=255])
}

impl MessageReader {
    /// Returns the message and its first bytes, once it is complete.
    fn read(&mut self, input: &mut Input<'_>) -> Result<Option<(Message, Vec<u8>)>, Unframed> {
        input.fill(&mut self.bytes, PREFIX)?;
        let Some(prefix) = self.bytes.first_chunk() else {
            return Ok(None);
        };
        let len = usize::from(u16::from_be_bytes(*prefix));
        if self.left.is_none()
            && input.fill(&mut self.bytes, PREFIX + len.min(dns::PARSED)) != Ok(false)
        {
            self.left = Some((PREFIX + len - self.bytes.len()) as u64);
        }
        if self.left.take_if(|left| input.skip(left)).is_none() {
            return Ok(None);
        }
        let start = self.bytes.split_off(PREFIX);
        self.bytes.clear();
        let message = Message::parse(&start, start.len() < len).ok_or(Unframed::Malformed)?;
        Ok(Some((message, start)))
    }
}

impl DnsStream {
    /// Roughly how many bytes the parser holds on the heap.
    pub fn weight(&self) -> usize {
        self.queries.bytes.capacity() + self.replies.bytes.capacity()
    }

    pub fn request(&mut self, input: &mut Input<'_>, queue: &mut Queue) -> Result<(), Unframed> {
        let Some((query, bytes)) = self.queries.read(input)? else {
            return Ok(());
        };
        if query.is_reply {
            return Err(Unframed::Malformed);
        }
        let label = dns::label(&bytes);
        // The reply to a zone transfer is any number of messages.
        let name = label.name.as_ref().map_or(&[][..], |it| &it.text);
        if name.starts_with(b"AXFR ") || name.starts_with(b"IXFR ") {
            queue.sequel = Some(Sequel::Unpairable);
        }
        queue.begin(Protocol::Dns);
        if let Some(newest) = queue.awaited.back_mut() {
            (newest.label, newest.expects) = (label, Expectation::Dns(query));
        }
        Ok(())
    }

    pub fn reply(&mut self, input: &mut Input<'_>, queue: &mut Queue) -> Result<(), Unframed> {
        if let Some((reply, _)) = self.replies.read(input)? {
            let is_its_query = |it| matches!(it, Expectation::Dns(query) if query.matches(&reply));
            queue.answer_out_of_order(is_its_query, reply.error());
        }
        Ok(())
    }
}
