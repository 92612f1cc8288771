//! HTTP/1.0 and 1.1.

use std::mem::{self, MaybeUninit};

use httparse::{Header, ParserConfig, Status};

use super::{
    input::{Input, Likeness, Unframed, decimal},
    queue::{Expectation, Queue, Sequel},
    route,
};
use rtrace_model::{Protocol, RequestLabel, RequestName};

const LONGEST_HEAD: usize = 64 << 10;
const MOST_HEADERS: usize = 256;
const LONGEST_METHOD: usize = 20;

#[derive(Default)]
pub struct Http {
    pub requests: MessageReader,
    pub replies: MessageReader,
}

#[derive(Default)]
pub struct MessageReader {
    part: MessagePart,
    /// The head or the line so far.
    pub buffer: Vec<u8>,
    /// The request has `Expect: 100-continue`, and none of its body has come. If the server gives
    /// its final reply now, the client may or may not send the body.
    awaits_permission: bool,
}

#[derive(Clone, Copy, Default, Eq, PartialEq)]
enum MessagePart {
    #[default]
    Between,
    Head,
    Body(u64),
    ChunkSize,
    /// The bytes left of a chunk, including the line ending after it.
    Chunk(u64),
    Trailer,
    UntilClosed,
}

pub fn likeness(bytes: &[u8]) -> Likeness {
    let is_of_method = |byte: &&u8| byte.is_ascii_uppercase() || **byte == b'-';
    let (method, rest) = bytes.split_at(bytes.iter().take_while(is_of_method).count());
    match (method.len(), rest) {
        (..=LONGEST_METHOD, []) => Likeness::TooShort,
        (_, [b' ', ..]) if method == b"CONNECT" => Likeness::Yes,
        (3..=LONGEST_METHOD, [b' ', target @ ..]) => [&b"/"[..], b"* ", b"http://", b"https://"]
            .map(|start| Likeness::of_prefix(target, start))
            .into_iter()
            .fold(Likeness::No, Likeness::max),
        _ => Likeness::No,
    }
}

impl Http {
    pub fn request(&mut self, input: &mut Input<'_>, queue: &mut Queue) -> Result<(), Unframed> {
        let reader = &mut self.requests;
        if mem::take(&mut reader.awaits_permission) && queue.awaited.is_empty() {
            let is_whole_body = reader.part == MessagePart::Body(input.bytes.len() as u64);
            match likeness(input.bytes) {
                Likeness::No => {}
                Likeness::TooShort if is_whole_body || input.bytes.is_empty() => {}
                Likeness::TooShort | Likeness::Yes => reader.part = MessagePart::Between,
            }
        }
        if reader.part == MessagePart::Between {
            if let [b'\r' | b'\n', ..] = input.bytes {
                input.take(1);
                return Ok(());
            }
            queue.begin(Protocol::Http);
            reader.part = MessagePart::Head;
        }
        if reader.part != MessagePart::Head {
            return reader.body(input).map(drop);
        }
        let mut asks_permission = false;
        reader.head(input, |head| {
            describe(head, queue)?;
            let mut headers = [const { MaybeUninit::uninit() }; MOST_HEADERS];
            let mut request = httparse::Request::new(&mut []);
            match request.parse_with_uninit_headers(head, &mut headers) {
                Ok(Status::Complete(_)) => {
                    let mut names = request.headers.iter().map(|header| header.name);
                    asks_permission = names.any(|name| name.eq_ignore_ascii_case("expect"));
                    body_of(request.headers, MessagePart::Between)
                }
                // The server may accept a head that our parser rejects, so it does not count as
                // malformed.
                _ => Err(Unframed::Unseen),
            }
        })?;
        reader.awaits_permission = asks_permission;
        Ok(())
    }

    pub fn reply(&mut self, input: &mut Input<'_>, queue: &mut Queue) -> Result<(), Unframed> {
        let reader = &mut self.replies;
        let mut is_interim = false;
        let is_whole = match reader.part {
            // Some servers send a line ending after a body.
            MessagePart::Between if matches!(input.bytes, [b'\r' | b'\n', ..]) => {
                input.take(1);
                false
            }
            MessagePart::Between | MessagePart::Head => {
                let start = [&reader.buffer[..], input.bytes].map(|it| &it[..it.len().min(7)]);
                if Likeness::of_prefix(&start.concat(), b"HTTP/1.") == Likeness::No {
                    return Err(Unframed::Malformed);
                }
                reader.head(input, |head| {
                    let status = head.get(9..12).and_then(decimal).ok_or(Unframed::Unseen)?;
                    is_interim = status / 100 == 1 && status != 101;
                    match is_interim {
                        true => Ok(MessagePart::Between),
                        false => reply_head(head, status as u16, queue),
                    }
                })?
            }
            MessagePart::UntilClosed => {
                input.skip(&mut { u64::MAX });
                false
            }
            _ => reader.body(input)?,
        };
        if reader.part == MessagePart::UntilClosed {
            queue.reply_so_far();
        } else if is_whole && !is_interim {
            queue.answer();
        }
        Ok(())
    }
}

fn reply_head(head: &[u8], status: u16, queue: &mut Queue) -> Result<MessagePart, Unframed> {
    queue.is_confirmed = true;
    if let Some(oldest) = queue.awaited.front_mut() {
        oldest.label.status = Some(status);
    }
    match (status, queue.expected()) {
        (101, _) => queue.sequel = Some(Sequel::Unpairable),
        (200..300, Some(Expectation::Tunnel)) => queue.sequel = Some(Sequel::Turns),
        _ => {}
    }
    let mut headers = [const { MaybeUninit::uninit() }; MOST_HEADERS];
    let mut reply = httparse::Response::new(&mut []);
    let parsed = ParserConfig::default()
        .allow_obsolete_multiline_headers_in_responses(true)
        .parse_response_with_uninit_headers(&mut reply, head, &mut headers);
    let is_h2c = |it: &Header<'_>| it.name.eq_ignore_ascii_case("upgrade") && it.value == b"h2c";
    if status == 101
        && matches!(parsed, Ok(Status::Complete(_)))
        && reply.headers.iter().any(is_h2c)
    {
        queue.sequel = Some(Sequel::Http2);
    }
    let has_no_body = matches!(status, 204 | 304) || queue.expected() == Some(Expectation::NoBody);
    match parsed {
        _ if queue.sequel.is_some() => Ok(MessagePart::Between),
        Ok(Status::Complete(_)) if has_no_body => Ok(MessagePart::Between),
        Ok(Status::Complete(_)) => body_of(reply.headers, MessagePart::UntilClosed),
        _ => Err(Unframed::Unseen),
    }
}

fn body_of(headers: &[Header<'_>], otherwise: MessagePart) -> Result<MessagePart, Unframed> {
    let last = |name: &str| {
        let mut headers = headers.iter();
        let header = headers.rfind(|header| header.name.eq_ignore_ascii_case(name))?;
        Some(
            header
                .value
                .rsplit(|byte| *byte == b',')
                .next()?
                .trim_ascii(),
        )
    };
    match (
        last("transfer-encoding"),
        last("content-length").map(decimal),
    ) {
        (Some(coding), _) if coding.eq_ignore_ascii_case(b"chunked") => Ok(MessagePart::ChunkSize),
        (Some(_), _) | (None, Some(None)) => Err(Unframed::Unseen),
        (None, Some(Some(0))) => Ok(MessagePart::Between),
        (None, Some(Some(len))) => Ok(MessagePart::Body(len)),
        (None, None) => Ok(otherwise),
    }
}

/// Names the newest request from its head, which may be incomplete.
fn describe(head: &[u8], queue: &mut Queue) -> Result<(), Unframed> {
    let end = memchr::memchr(b'\n', head);
    let line = head[..end.unwrap_or(head.len())].trim_ascii_end();
    let mut words = line.split(|byte| *byte == b' ');
    let (method, target) = (words.next().unwrap_or_default(), words.next());
    let has_version = words
        .clone()
        .next_back()
        .is_some_and(|word| word.starts_with(b"HTTP/1."));
    match likeness(line) {
        Likeness::Yes if has_version || end.is_none() => {}
        Likeness::TooShort if end.is_none() => return Err(Unframed::Unseen),
        _ => return Err(Unframed::Malformed),
    }
    let (target, is_whole) = (target.unwrap_or_default(), words.next().is_some());
    if let Some(newest) = queue.awaited.back_mut() {
        name_http_request(&mut newest.label, method, target, is_whole);
    }
    queue.expect(match method {
        b"HEAD" => Expectation::NoBody,
        b"CONNECT" => Expectation::Tunnel,
        _ => Expectation::Usual,
    });
    Ok(())
}

/// Gives a label the method and the route, and the real path if that differs. Unless `is_whole`,
/// `target` is only the start of the request's target.
pub fn name_http_request(label: &mut RequestLabel, method: &[u8], target: &[u8], is_whole: bool) {
    // In HTTP/2, a `CONNECT` that opens a WebSocket has a path.
    let (shown, is_cut) = match method == b"CONNECT" && !target.starts_with(b"/") {
        true if is_whole => (target.rsplit(|it| *it == b'@').next(), false),
        true => (None, true),
        false => path_of(target, is_whole),
    };
    let shown = shown.unwrap_or_default();
    let name = |path: &[u8]| RequestName::new([method, b" ", path].concat(), is_cut);
    let route = shown.starts_with(b"/").then(|| route::of(shown)).flatten();
    label.name = Some(name(route.as_deref().unwrap_or(shown)));
    label.real_path = route.map(|_| name(shown));
}

/// The path of a request target, without user, password, host, parameters and query; and whether
/// that path is truncated.
fn path_of(target: &[u8], is_whole: bool) -> (Option<&[u8]>, bool) {
    let end = memchr::memchr3(b'?', b'#', b';', target);
    let (path, is_cut) = (
        &target[..end.unwrap_or(target.len())],
        !is_whole && end.is_none(),
    );
    // A proxy gets a whole URL as the target, and some servers take one within a path.
    let Some(slashes) = memchr::memmem::find(path, b"//") else {
        return (Some(path), is_cut);
    };
    let after = &path[slashes + 2..];
    let authority = &after[..memchr::memchr(b'/', after).unwrap_or(after.len())];
    let host = authority
        .rsplit(|it| *it == b'@')
        .next()
        .unwrap_or_default();
    let port = host.rsplit(|it| *it == b']').next().unwrap_or_default();
    let port = port.splitn(2, |it| *it == b':').nth(1);
    let rest = &after[authority.len()..];
    // What looks like a port may be the start of a password with a slash in it.
    let is_doubtful = port.is_some_and(|port| decimal(port).is_none() || rest.contains(&b'@'));
    if path.starts_with(b"/") {
        let has_secret = after.contains(&b'@') || after.contains(&b':');
        return match has_secret {
            true => (Some(&path[..slashes + 2]), true),
            false => (Some(path), is_cut),
        };
    }
    match rest {
        _ if is_doubtful => (None, true),
        [] if is_cut => (None, true),
        [] => (Some(b"/"), false),
        // `rest` begins with a slash, so this recurses only once.
        _ => path_of(rest, !is_cut),
    }
}

impl MessageReader {
    /// Collects a message's head, and calls `parse` when it is complete or no more of it was
    /// captured. Returns whether the message ends with its head.
    fn head(
        &mut self,
        input: &mut Input<'_>,
        parse: impl FnOnce(&[u8]) -> Result<MessagePart, Unframed>,
    ) -> Result<bool, Unframed> {
        self.part = MessagePart::Head;
        let earlier = &self.buffer;
        let before = |at: usize, back: usize| match at.checked_sub(back) {
            Some(index) => input.bytes.get(index),
            None => earlier.get(earlier.len().wrapping_sub(back - at)),
        };
        let ends_head = |at: &usize| {
            matches!(
                (before(*at, 2), before(*at, 1)),
                (_, Some(b'\n')) | (Some(b'\n'), Some(b'\r'))
            )
        };
        let end = memchr::memchr_iter(b'\n', input.bytes).find(ends_head);
        let mut head = input.take(end.map_or(usize::MAX, |end| end + 1));
        if end.is_none() || !self.buffer.is_empty() {
            self.buffer.extend_from_slice(head);
            if end.is_none() && input.missing == 0 && self.buffer.len() < LONGEST_HEAD {
                return Ok(false);
            }
        }
        let gathered = mem::take(&mut self.buffer);
        if !gathered.is_empty() {
            head = &gathered;
        }
        self.part = parse(head)?;
        match end {
            Some(_) => Ok(self.part == MessagePart::Between),
            None => Err(Unframed::Unseen),
        }
    }

    /// Consumes some of a message's body. Returns whether the message has ended.
    fn body(&mut self, input: &mut Input<'_>) -> Result<bool, Unframed> {
        self.part = match self.part {
            MessagePart::Body(mut left) => match input.skip(&mut left) {
                true => MessagePart::Between,
                false => MessagePart::Body(left),
            },
            MessagePart::Chunk(mut left) => match input.skip(&mut left) {
                true => MessagePart::ChunkSize,
                false => MessagePart::Chunk(left),
            },
            _ if !input.line(&mut self.buffer)? => return Ok(false),
            MessagePart::ChunkSize => {
                self.buffer.extend_from_slice(b"\r\n");
                let size = httparse::parse_chunk_size(&self.buffer);
                self.buffer.clear();
                match size {
                    Ok(Status::Complete((_, 0))) => MessagePart::Trailer,
                    Ok(Status::Complete((_, size))) => MessagePart::Chunk(size.saturating_add(2)),
                    _ => return Err(Unframed::Malformed),
                }
            }
            _ if mem::take(&mut self.buffer).is_empty() => MessagePart::Between,
            _ => MessagePart::Trailer,
        };
        Ok(self.part == MessagePart::Between)
    }
}
