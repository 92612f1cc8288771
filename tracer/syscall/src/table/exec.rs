//! `execve` and `execveat`.
//!
//! A successful exec destroys the old address space before it returns. So strings whose pages were
//! not resident at the entry cannot be read again, and are taken from the kernel's own copies.

use rtrace_ebpf::{
    piece::{INTERPRETED, kind},
    plan::{op, plan_flag},
};

use super::vocabulary::*;

static STRING: Type = Type::Pointer(Flow::Along, Pointee::String(Content::Data));
static STRINGS: Field = array_in("", &STRING, Len::Fixed(0));
static ENVC: Field = uint("envc");

static PATH: Custom = Custom {
    width: Some(ULong),
    plan: |compiler, frame| compiler.pointer(Flow::In, Pointee::String(Content::Path), frame),
    decode: |reader, field, scope| {
        let address = reader.number(scope, ULong);
        reader.follow(&field.name, Flow::In, address, |reader| {
            reader
                .string(&field.name, address, Content::Path)
                .or_else(|| {
                    let span = given_path(reader, address == reader.args[0])?;
                    reader.push(
                        &field.name,
                        Value::Bytes {
                            span,
                            content: Content::Path,
                            cut: false,
                        },
                    );
                    Some(())
                })
        });
    },
    yields: &[&path("")],
};

static ARGV: Custom = Custom {
    width: Some(ULong),
    plan: |compiler, frame| plan_strings(compiler, frame, compiler.detail.exec_strings(), true),
    decode: |reader, field, scope| strings(reader, field, scope, kind::EXEC_ARGS),
    yields: &[&STRINGS],
};

static ENVP: Custom = Custom {
    width: Some(ULong),
    plan: |compiler, frame| match compiler.detail.verbose {
        true => plan_strings(compiler, frame, compiler.detail.exec_strings(), true),
        false => plan_strings(compiler, frame, limits::COUNTED, false),
    },
    decode: |reader, field, scope| match reader.detail.verbose {
        true => strings(reader, field, scope, kind::EXEC_ENV),
        false => count_variables(reader, reader.number(scope, ULong)),
    },
    yields: &[&STRINGS, &ENVC],
};

/// Captures an array of string pointers, up to the null pointer or `most + 1` pointers. If
/// `contents` is set, also captures the strings.
fn plan_strings(compiler: &mut Compiler, frame: PlanPosition, most: usize, contents: bool) {
    let (array, word) = (compiler.address(frame), compiler.abi.word());
    compiler.during(Flow::In, |compiler| {
        compiler.unless(op::JUMP_IF_EQUAL, array, 0, |compiler| {
            let (cursor, last) = (
                compiler.duplicate(array),
                compiler.sum(array, (most * word) as u64),
            );
            let top = compiler.here();
            let string = compiler.load(cursor, 0, word);
            let ended = compiler.jump_if(op::JUMP_IF_EQUAL, string, 0);
            if contents {
                compiler.copy_string(string, Content::Data);
            }
            compiler.apply(op::ADD, cursor, word as u64);
            let again = compiler.jump_on(op::JUMP_IF_BELOW, cursor, last, 0);
            compiler.aim(again, top);
            compiler.land(ended);
            compiler.emit(op::SUBTRACT, cursor, array, (word as u64).wrapping_neg());
            compiler.copy(array, cursor, (most + 1) * word);
        });
    });
}

/// Returns the captured pointers, the number before the null pointer, and whether there was one.
fn pointers(reader: &ArgumentReader, address: u64) -> Option<(Span, usize, bool)> {
    let (span, word) = (reader.some(address, usize::MAX)?, reader.abi.word());
    let end = reader
        .bytes(span)
        .chunks_exact(word)
        .position(|pointer| pointer.iter().all(|&byte| byte == 0));
    // If the array continues into a page that was not resident, use the kernel's complete copy.
    if end.is_none()
        && ArgumentReader::is_torn(address, span, usize::MAX)
        && reader.memory.only(kind::EXEC_COUNTS).is_some()
    {
        return None;
    }
    Some((span, end.unwrap_or(span.len() / word), end.is_some()))
}

fn count_variables(reader: &mut ArgumentReader, address: u64) {
    reader.follow(&ENVC.name, Flow::In, address, |reader| {
        let counted = pointers(reader, address).map(|(_, count, ended)| (count as u32, !ended));
        let (count, cut) = counted.or_else(|| {
            Some((
                (reader.memory.only(kind::EXEC_COUNTS)?.key >> 32) as u32,
                false,
            ))
        })?;
        reader.push(
            &ENVC.name,
            Value::Counted {
                address,
                count,
                noun: &["var", "vars"],
                cut,
            },
        );
        Some(())
    });
}

/// Recovers the path that the program passed from the kernel's copy, which may have a `/dev/fd/N/`
/// prefix.
fn given_path(reader: &ArgumentReader, plain: bool) -> Option<Span> {
    let span = reader.up_to_nul(reader.memory.only(kind::EXEC_PATH)?.span);
    let fd = reader.args[0] as i32;
    let rest = reader
        .bytes(span)
        .strip_prefix(b"/dev/fd/")
        .filter(|_| !plain && fd != libc::AT_FDCWD);
    Some(
        match rest.map(|rest| (rest.len(), memchr::memchr(b'/', rest))) {
            Some((len, slash)) => {
                span.skip(span.len() - len + slash.map_or(len, |slash| slash + 1))
            }
            None => span,
        },
    )
}

/// The kernel's copies of the new program's arguments or environment, as far as they were captured.
struct Copies {
    rest: Span,
    /// Whether there were more strings than were captured.
    cut: bool,
    /// Whether the first string is lost, because a script's interpreter replaced it.
    first_lost: bool,
}

impl Copies {
    fn new(reader: &ArgumentReader, kind: u8) -> Option<Self> {
        let piece = reader.memory.only(kind)?;
        let cut = piece.key & !INTERPRETED > piece.span.len() as u64;
        let mut copies = Self {
            rest: piece.span,
            cut,
            first_lost: false,
        };
        if piece.key & INTERPRETED != 0 {
            let script = reader.bytes(reader.up_to_nul(reader.memory.only(kind::EXEC_PATH)?.span));
            while reader.bytes(copies.next(reader)??.0) != script {}
            copies.first_lost = true;
        }
        Some(copies)
    }

    /// The next string and whether it is truncated. The inner `None` stands for a lost string.
    fn next(&mut self, reader: &ArgumentReader) -> Option<Option<(Span, bool)>> {
        if std::mem::take(&mut self.first_lost) {
            return Some(None);
        }
        let (string, left) = (reader.up_to_nul(self.rest), self.rest.len());
        self.rest = self.rest.skip(string.len() + 1);
        (left > 0).then_some(Some((string, string.len() == left)))
    }
}

fn strings(reader: &mut ArgumentReader, field: &'static Field, scope: Scope, kind: u8) {
    let address = reader.number(scope, ULong);
    reader.follow(&field.name, Flow::In, address, |reader| {
        let (given, mut copies) = (pointers(reader, address), Copies::new(reader, kind));
        let (count, ended) = match (given, &copies) {
            (Some((_, count, ended)), _) => (count, ended),
            (None, Some(copies)) => {
                let strings = reader
                    .bytes(copies.rest)
                    .split_inclusive(|&byte| byte == 0)
                    .count();
                (strings + usize::from(copies.first_lost), !copies.cut)
            }
            (None, None) => return None,
        };
        // The plan captures one pointer more than it captures strings. Recordings from the first
        // release have at most `ELEMENTS` strings, so the pointer after those has none.
        let lacks_last = given.is_some() && !ended && count == limits::ELEMENTS + 1;
        let shown = (count - usize::from(lacks_last)).min(reader.detail.exec_strings());
        let total = count as u64 + u64::from(!ended);
        reader.list(&field.name, total, shown, |reader, index| {
            let limit = reader.detail.bytes();
            let copy = copies.as_mut().and_then(|copies| copies.next(reader)?);
            let copy = copy.map(|(span, cut)| (span.take(limit), cut || span.len() > limit));
            let pointer = given
                .map(|(span, ..)| reader.number_in(span.skip(index * reader.abi.word()), ULong));
            // A long string may have been read only up to a page that was not resident.
            let string = match (
                pointer.and_then(|pointer| reader.shown_string(pointer)),
                copy,
            ) {
                (Some((start, true)), Some((more, _))) if more.len() > start.len() => copy,
                (string, _) => string.or(copy),
            };
            let value = match string {
                Some((span, cut)) => Value::Bytes {
                    span,
                    content: Content::Data,
                    cut,
                },
                None => Value::Unreadable(pointer.unwrap_or(address)),
            };
            reader.push(&Name::NONE, value);
        });
        if let (Some((span, _, false)), true) = (given, shown == count) {
            reader.note_fault(address, span, reader.abi.word(), count + 1);
        }
        Some(())
    });
}

static EXEC_AT: Flags = flags!("AT_", general: AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH, AT_EXECVE_CHECK);

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("execve", FILE | PROCESS, &[custom("path", &PATH), custom("argv", &ARGV), custom("envp", &ENVP)]).marked(plan_flag::EXECS),
    call("execveat", FILE | DESC | PROCESS, &[dirfd("dirfd"), custom("path", &PATH), custom("argv", &ARGV), custom("envp", &ENVP), flags("flags", &EXEC_AT)]).marked(plan_flag::EXECS),
];
