//! Decodes the arguments and result of a function call or a static probe.

use std::{
    io::Write,
    sync::{Arc, LazyLock},
};

use rtrace_ebpf::uprobe::{
    ARGUMENTS, FunctionCall, MORE_ARGUMENTS, MoreArguments, UNREADABLE, ending,
};
use zerocopy::FromBytes;

use rtrace_model::{Function, FunctionEnding, FunctionFormat, ProbeField, Record, ValueType};

/// The most arguments that are listed. Those that a record has no room for are shown as `?`.
const MOST_SHOWN: usize = 32;

/// Decodes `record` into `function`, reusing its buffers. Returns the function's entry time.
pub fn decode_function(
    record: &Record<'_>,
    format: &FunctionFormat,
    function: &mut Function,
) -> Option<u64> {
    static RESULT: LazyLock<Arc<str>> = LazyLock::new(|| "result".into());
    let (body, strings) = record.split::<FunctionCall>()?;
    let call = &mut function.call;
    call.name.clone_from(&format.name);
    (call.cpu, call.is_in_user_code) = (body.position as u32, true);
    call.text.clear();
    call.fields.clear();
    let in_body = |index: usize| {
        let is_read = body.unread >> index & 1 == 0;
        is_read.then_some((body.values[index], body.strings[index]))
    };
    let argument = |index: usize| match index.checked_sub(ARGUMENTS) {
        None => in_body(index),
        Some(index) => {
            let (more, _) = MoreArguments::read_from_prefix(strings).ok()?;
            let is_read = index < MORE_ARGUMENTS && more.unread >> index & 1 == 0;
            is_read.then(|| (more.values[index], more.strings[index]))
        }
    };
    let mut field = |value: Option<(u64, [u16; 2])>, name: &Arc<str>, kind: ValueType| {
        let [start, len] = value.map_or([0, UNREADABLE], |(_, string)| string);
        let string = strings
            .get(start.into()..)
            .and_then(|rest| rest.get(..len.into()));
        let is_shown = |text: &&[u8]| {
            len != UNREADABLE
                && (kind == ValueType::String || kind == ValueType::PerhapsString && is_text(text))
        };
        let (string, word) = (string.filter(is_shown), value.map(|(word, _)| word));
        let (start, limit) = (call.text.len(), usize::from(format.string_limit));
        let int = match string {
            Some(string) => {
                call.text.extend(string.iter().take(limit));
                word.map(u64::cast_signed)
            }
            None => write_word(&mut call.text, kind, word),
        };
        ProbeField {
            name: name.clone(),
            value: start..call.text.len(),
            is_string: string.is_some(),
            is_cut: string.is_some_and(|it| it.len() > limit),
            int,
        }
    };
    let arguments = format.arguments.iter().take(MOST_SHOWN).enumerate();
    call.fields
        .extend(arguments.map(|(index, (name, kind))| field(argument(index), name, *kind)));
    function.ending = match record.header.flags & ending::MASK {
        ending::RETURNED => FunctionEnding::Returned,
        ending::TAIL_CALL => FunctionEnding::TailCall,
        _ => FunctionEnding::Never,
    };
    let has_result =
        function.ending == FunctionEnding::Returned && format.result != ValueType::Void;
    function.result = has_result.then(|| field(in_body(ARGUMENTS), &RESULT, format.result));
    function.module.clone_from(&format.module);
    (function.position, function.is_tallied) =
        (body.position, record.header.flags & ending::TALLIED != 0);
    function.returns_to = body.returns_to;
    Some(body.entered)
}

/// Guesses whether `bytes` is a string. At least three bytes are required, because a structure may
/// well begin with one or two printable bytes.
fn is_text(bytes: &[u8]) -> bool {
    let first = bytes
        .utf8_chunks()
        .next()
        .filter(|it| it.invalid().len() + it.valid().len() == bytes.len());
    first.is_some_and(|it| {
        it.valid().len() > 2
            && !it
                .valid()
                .contains(|it: char| it.is_control() && !it.is_whitespace())
    })
}

/// Appends a register's value as the type `kind`, and returns it as an integer.
fn write_word(out: &mut Vec<u8>, kind: ValueType, word: Option<u64>) -> Option<i64> {
    let Some(word) = word.filter(|_| !matches!(kind, ValueType::Void | ValueType::Hidden)) else {
        out.push(b'?');
        return None;
    };
    let spare = |bytes: u8| 64 - 8 * u32::from(bytes.clamp(1, 8));
    let int = match kind {
        ValueType::Signed(bytes) => word.cast_signed() << spare(bytes) >> spare(bytes),
        ValueType::Unsigned(bytes) => (word << spare(bytes) >> spare(bytes)).cast_signed(),
        ValueType::Bool => (word as u8 != 0).into(),
        _ => word.cast_signed(),
    };
    _ = match kind {
        ValueType::Signed(_) => write!(out, "{int}"),
        ValueType::Unsigned(_) => write!(out, "{}", int.cast_unsigned()),
        ValueType::Bool => write!(out, "{}", int != 0),
        ValueType::Pointer | ValueType::String if word == 0 => write!(out, "NULL"),
        ValueType::Raw | ValueType::PerhapsString if word < 1 << 20 => write!(out, "{word}"),
        _ => write!(out, "{word:#x}"),
    };
    Some(int)
}
