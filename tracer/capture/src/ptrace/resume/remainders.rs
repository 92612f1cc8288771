//! Builds the syscall that does the rest of the work after a short count.

use linux_raw_sys::io_uring::IORING_ENTER_GETEVENTS;

use super::call::NormalizedCall;
use crate::ptrace::rules::{reads, writes};
use rtrace_kernel::{
    open_file::{FileKind, ForeignFile},
    ptrace::{CallEntry, Detour},
};

/// The most that the kernel transfers in one call, with pages of 4 KiB.
const MAX_RW_COUNT: u64 = 0x7fff_f000;
/// The most elements in an iovec array, and the most messages in a `sendmmsg`.
const UIO_MAXIOV: u64 = 1024;
/// The most iovec elements that are copied to the program's stack, which may be a small goroutine
/// stack.
const COPIED_ELEMENTS: usize = 4;
const IO_EVENT_SIZE: u64 = 32;

/// The size of a `msghdr` in words. An `mmsghdr` has one more word, for the message's length.
const HEADER_WORDS: usize = 7;
const VECTOR: usize = 2;
const VECTOR_LENGTH: usize = 3;
const CONTROL: usize = 4;

/// The arguments with which the same syscall does the rest of the work.
pub struct Remainder {
    pub args: [u64; 6],
    /// Data that the arguments point to, to be written at [`Detour::data_address`].
    pub data: Vec<u8>,
    /// The count that this syscall asks for, if more work may remain after it.
    pub step: Option<u64>,
}

/// How strongly a syscall's count alone suggests that the syscall was interrupted.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Shortness {
    Whole,
    /// The count is short, as is normal for a read, or the requested size is not in a register.
    Possible,
    /// The count is short, although this syscall normally blocks until it has done everything.
    Unusual,
}

/// Classifies a syscall's count. This runs at every syscall exit, so it uses only registers.
pub fn shortness(name: &str, entry: &CallEntry, count: u64) -> Shortness {
    let args = entry.args;
    let below = |index: usize, shortness| match count {
        1.. if count < args[index] => shortness,
        _ => Shortness::Whole,
    };
    match name {
        "recvfrom" if args[3] as i32 & libc::MSG_WAITALL != 0 => below(2, Shortness::Unusual),
        "read" | "pread64" | "recvfrom" | "recvmmsg" | "recvmmsg_time64" => {
            below(2, Shortness::Possible)
        }
        "write" | "pwrite64" | "sendto" | "sendmmsg" => below(2, Shortness::Unusual),
        "getrandom" | "io_getevents" | "io_pgetevents" | "io_pgetevents_time64" => {
            below(1, Shortness::Unusual)
        }
        "sendfile" | "sendfile64" => below(3, Shortness::Unusual),
        "splice" | "copy_file_range" => below(4, Shortness::Possible),
        "io_uring_enter" if waits_for_completions(&args, count) => Shortness::Possible,
        "readv" | "preadv" | "preadv2" | "recvmsg" | "writev" | "pwritev" | "pwritev2"
        | "sendmsg" | "socketcall"
            if count > 0 =>
        {
            Shortness::Possible
        }
        _ => Shortness::Whole,
    }
}

/// Whether an `io_uring_enter` submitted everything and then waited. It returns the number
/// submitted whether or not the wait was interrupted.
fn waits_for_completions(args: &[u64; 6], submitted: u64) -> bool {
    args[3] as u32 & IORING_ENTER_GETEVENTS != 0
        && args[2] as u32 != 0
        && submitted == u64::from(args[1] as u32)
}

/// The work that the syscall would have done after the first `done` of its count, had nothing woken
/// it. `None` if it would have returned there. `is_resumed` is true once a remainder has added to
/// the count.
pub fn remainder_of(call: &NormalizedCall, done: u64, is_resumed: bool) -> Option<Remainder> {
    let mut rest = Builder {
        call,
        args: call.args,
        words: Vec::new(),
        pointers: Vec::new(),
        step: None,
    };
    let left = |asked: u64| {
        asked
            .min(MAX_RW_COUNT)
            .checked_sub(done)
            .filter(|left| *left > 0)
    };
    let args = call.args;
    match call.name {
        "getrandom" => (rest.args[0], rest.args[1]) = (args[0].checked_add(done)?, left(args[1])?),
        "io_getevents" | "io_pgetevents" | "io_pgetevents_time64" => {
            (rest.args[1], rest.args[2]) = (left(args[1])?, left(args[2])?);
            rest.args[3] = args[3].checked_add(done * IO_EVENT_SIZE)?;
        }
        "io_uring_enter" => rest.args[1] = waits_for_completions(&args, done).then_some(0)?,
        // The kernel has already advanced the offsets for these. A transfer into a pipe returns
        // when the pipe is full.
        "sendfile" => rest.args[3] = left(args[3]).filter(|_| takes_all(call.file(0)))?,
        "copy_file_range" => rest.args[4] = left(args[4])?,
        "splice" => {
            // `splice` moves what the pipe holds, and does not wait for more.
            let from = call.file(0).filter(|from| from.kind == FileKind::Pipe)?;
            (takes_all(call.file(2)) && from.readable()? > 0).then_some(())?;
            rest.args[4] = left(args[4])?;
        }
        "sendmmsg" | "recvmmsg" | "recvmmsg_time64" => rest.of_batch(done)?,
        name if reads(name) || writes(name) => rest.of_transfer(done, is_resumed)?,
        _ => return None,
    }
    Some(rest.finish())
}

fn takes_all(file: Option<ForeignFile>) -> bool {
    file.is_some_and(|file| match file.kind {
        FileKind::Regular => true,
        FileKind::Socket | FileKind::Terminal => file.blocks() && !file.has_error(true),
        _ => false,
    })
}

/// How many of the `asked` bytes a blocking transfer waits for before it returns.
fn least_of(call: &NormalizedCall, file: &ForeignFile, asked: u64) -> Option<u64> {
    let flags = call.message_flags();
    let is_nowait = call.name.ends_with("v2") && call.args[5] as i32 & libc::RWF_NOWAIT != 0;
    if file.kind == FileKind::Generator {
        return Some(asked);
    }
    let is_plain = flags & (libc::MSG_DONTWAIT | libc::MSG_ERRQUEUE) == 0 && !is_nowait;
    let least = match file.kind {
        _ if !is_plain => return None,
        FileKind::Pipe | FileKind::Socket | FileKind::Terminal if writes(call.name) => asked,
        FileKind::Socket if flags & libc::MSG_OOB != 0 || !file.is_stream_socket() => return None,
        FileKind::Socket if flags & libc::MSG_WAITALL != 0 => asked,
        FileKind::Socket => file.low_water_mark()?,
        FileKind::Terminal => file.raw_read_settings()?.0,
        _ => return None,
    };
    // If an error ended the transfer, leave it for the program's next syscall.
    (least > 1 && file.blocks() && !file.has_error(writes(call.name))).then_some(least.min(asked))
}

/// Whether the syscall has `MSG_PEEK`. Such a syscall has no remainder, and is repeated whole.
pub fn peeks(call: &NormalizedCall) -> bool {
    matches!(call.name, "recvfrom" | "recvmsg") && call.message_flags() & libc::MSG_PEEK != 0
}

struct Builder<'a> {
    call: &'a NormalizedCall,
    args: [u64; 6],
    words: Vec<u64>,
    /// The places that hold an index into `words`, which `finish` turns into an address.
    pointers: Vec<Place>,
    step: Option<u64>,
}

enum Place {
    Argument(usize),
    Word(usize),
}

impl Builder<'_> {
    fn elements(&self, address: u64, count: u64) -> Option<Vec<[u64; 2]>> {
        let words = self
            .call
            .words(address, 2 * count.min(UIO_MAXIOV) as usize)?;
        Some(words.as_chunks().0.to_vec())
    }

    fn of_batch(&mut self, done: u64) -> Option<()> {
        let call = self.call;
        let size = ((HEADER_WORDS + 1) * call.word()) as u64;
        let waits = call.message_flags() & (libc::MSG_DONTWAIT | libc::MSG_WAITFORONE) == 0;
        (waits && call.file(0)?.blocks()).then_some(())?;
        let (next, mut count) = (
            call.args[1].checked_add(done * size)?,
            u64::from(call.args[2] as u32),
        );
        if call.name == "sendmmsg" {
            count = count.min(UIO_MAXIOV);
            // On a stream socket, the last message may have been sent only in part. The next
            // message must not be sent after that.
            let last = call.words(next.checked_sub(size)?, HEADER_WORDS + 1)?;
            let elements = self.elements(last[VECTOR], last[VECTOR_LENGTH])?;
            (total_of(&elements) == u64::from(last[HEADER_WORDS] as u32)).then_some(())?;
        } else if call.args[4] != 0 {
            // The kernel has written back what is left of the timeout.
            let size = if call.name.ends_with("_time64") {
                8
            } else {
                call.word()
            };
            (call.time_at(call.args[4], size)?.0 > 0).then_some(())?;
        }
        (self.args[1], self.args[2]) = (next, count.checked_sub(done).filter(|left| *left > 0)?);
        Some(())
    }

    fn of_transfer(&mut self, done: u64, is_resumed: bool) -> Option<()> {
        let call = self.call;
        let file = call
            .file(0)
            .filter(|file| !matches!(file.kind, FileKind::Regular | FileKind::Other))?;
        let header = match call.name {
            "sendmsg" | "recvmsg" => Some(call.words(call.args[1], HEADER_WORDS)?),
            _ => None,
        };
        let vector = match (&header, call.name) {
            (Some(header), _) => Some((header[VECTOR], header[VECTOR_LENGTH])),
            (_, "read" | "write" | "pread64" | "pwrite64" | "sendto" | "recvfrom") => None,
            _ => Some((call.args[1], call.args[2])),
        };
        let elements = match vector {
            Some((address, count)) => self.elements(address, count)?,
            None => vec![[call.args[1], call.args[2]]],
        };
        let asked = total_of(&elements);
        (done < asked).then_some(())?;
        let least = least_of(call, &file, asked)?;
        let wanted = match least.checked_sub(done) {
            Some(missing @ 1..) => missing,
            // Once a read has its minimum, it also takes whatever else has arrived, without
            // blocking.
            _ if is_resumed => file.readable().filter(|it| *it > 0)?.min(asked - done),
            _ => return None,
        };
        let (first, mut left) = within(&elements, done, wanted);
        let mut length = left.len() as u64;
        let own_array =
            vector.map(|(address, _)| address.wrapping_add((2 * first * call.word()) as u64));
        let address = own_array.filter(|_| left == elements[first..]);
        if address.is_none() {
            left.truncate(COPIED_ELEMENTS);
            length = left.len() as u64;
        }
        self.step = (done < least).then(|| total_of(&left));
        let copy = if address.is_none() {
            left.concat()
        } else {
            Vec::new()
        };
        match header {
            None if vector.is_none() => [self.args[1], self.args[2]] = *left.first()?,
            None => {
                (self.args[1], self.args[2]) = (address.unwrap_or(0), length);
                self.pointers
                    .extend(address.is_none().then_some(Place::Argument(1)));
            }
            // The first part has overwritten `msg_controllen`. Without a control buffer, any file
            // descriptors that arrive with the remainder would be lost.
            Some(header)
                if call.name == "recvmsg" && header[CONTROL] != 0 && file.is_unix_socket() =>
            {
                return None;
            }
            Some(_) => {
                // The address and the control messages were transferred with the first part.
                self.words = vec![0; HEADER_WORDS];
                self.words[VECTOR] = address.unwrap_or(HEADER_WORDS as u64);
                self.words[VECTOR_LENGTH] = length;
                self.args[1] = 0;
                self.pointers.push(Place::Argument(1));
                self.pointers
                    .extend(address.is_none().then_some(Place::Word(VECTOR)));
            }
        }
        self.words.extend(copy);
        // With `MSG_FASTOPEN`, the first part has already made the connection.
        match call.name {
            "sendto" => self.args[3] &= !(libc::MSG_FASTOPEN as u64),
            "sendmsg" => self.args[2] &= !(libc::MSG_FASTOPEN as u64),
            _ => {}
        }
        Some(())
    }

    fn finish(mut self) -> Remainder {
        let (call, word) = (self.call, self.call.word());
        let own_words = self.words.len();
        let len = word * (own_words + if call.is_indirect { self.args.len() } else { 0 });
        let address =
            |index: u64| Detour::data_address(&call.entry, len).wrapping_add(index * word as u64);
        for place in &self.pointers {
            let pointer = match *place {
                Place::Argument(index) => &mut self.args[index],
                Place::Word(index) => &mut self.words[index],
            };
            *pointer = address(*pointer);
        }
        if call.is_indirect {
            self.words.extend(self.args);
            self.args = call.entry.args;
            self.args[1] = address(own_words as u64);
        }
        let bytes = self
            .words
            .iter()
            .flat_map(|it| it.to_le_bytes().into_iter().take(word));
        Remainder {
            args: self.args,
            data: bytes.collect(),
            step: self.step,
        }
    }
}

fn total_of(elements: &[[u64; 2]]) -> u64 {
    elements
        .iter()
        .fold(0_u64, |total, [_, len]| total.saturating_add(*len))
        .min(MAX_RW_COUNT)
}

/// The buffers that hold the `wanted` bytes after the first `done`, and the index of the first of
/// them.
fn within(elements: &[[u64; 2]], mut done: u64, mut wanted: u64) -> (usize, Vec<[u64; 2]>) {
    let (mut first, mut left) = (0, Vec::new());
    for &[address, len] in elements {
        if left.is_empty() && done >= len {
            (first, done) = (first + 1, done - len);
        } else if wanted > 0 {
            let taken = (len - done).min(wanted);
            left.push([address.wrapping_add(done), taken]);
            (done, wanted) = (0, wanted - taken);
        }
    }
    (first, left)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_an_iovec_starts_and_ends_inside_elements() {
        let elements = [[100, 10], [200, 0], [300, 10], [400, 10]];
        assert_eq!(
            within(&elements, 4, 8),
            (0, vec![[104, 6], [200, 0], [300, 2]])
        );
        assert_eq!(within(&elements, 10, 20), (2, vec![[300, 10], [400, 10]]));
        assert_eq!(within(&elements, 29, 1), (3, vec![[409, 1]]));
    }
}
