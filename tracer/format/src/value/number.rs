//! Formats a number in each [`Notation`], for text and for JSON strings.

use std::{io::Write, net::Ipv6Addr};

use super::digits::{self, decimal, hex};
use rtrace_model::{Choices, Content, Errno, Flags, Notation, Rest, Unknown};
use rtrace_syscall::signal_name;

#[inline]
pub fn put(out: &mut Vec<u8>, text: &str) {
    out.extend_from_slice(text.as_bytes());
}

#[inline]
pub fn text(out: &mut Vec<u8>, value: u64, notation: Notation) {
    match notation {
        Notation::Signed => decimal(out, value as i64),
        Notation::Unsigned => decimal(out, value),
        Notation::Address if value == 0 => put(out, "NULL"),
        Notation::Offset | Notation::Hex | Notation::Address => hex(out, value),
        Notation::Flags(flags) => flags_text(out, value, flags),
        _ => rarer_text(out, value, notation),
    }
}

fn rarer_text(out: &mut Vec<u8>, value: u64, notation: Notation) {
    let start = out.len();
    match notation {
        Notation::Choice(choices) | Notation::Special(choices) => choice_text(out, value, choices),
        Notation::Remarked(choices) => {
            decimal(out, value as i64);
            match (choices.name(value), choices.unknown) {
                (Some(name), _) => remark(out, |out| put(out, name)),
                (None, Unknown::Family(prefix)) => family(out, prefix),
                (None, _) => {}
            }
        }
        Notation::Explained(&meaning) => {
            hex(out, value);
            let mut named = false;
            match meaning {
                Notation::Flags(flags) => _ = flags.split(value, |_| named = true),
                Notation::Choice(choices) => named = choices.name(value).is_some(),
                _ => named = value != 0,
            }
            if named {
                remark(out, |out| text(out, value, meaning));
            } else if !matches!(meaning, Notation::Packed(_)) {
                out.truncate(start);
                text(out, value, meaning);
            }
        }
        Notation::Ioctl(requests) if requests.name(value).is_some() => {
            let names = requests
                .constants
                .iter()
                .rev()
                .filter(|it| it.value == value);
            for request in names {
                put(out, if out.len() > start { " or " } else { "" });
                put(out, request.name);
            }
        }
        Notation::Seconds => {
            decimal(out, value as i64);
            date(out, value as i64, 0, 0);
        }
        Notation::Date => {
            date(out, value as i64, 0, 0);
            out.truncate(out.len().saturating_sub(" */".len()).max(start));
            out.drain(start..out.len().min(start + " /* ".len()));
        }
        Notation::Mask(width) => {
            put(out, if value == 0 { "00" } else { "0x" });
            digits::bare_hex(out, value, u32::from(width).saturating_sub(2));
        }
        Notation::Wrapped(function) => {
            put(out, function);
            out.push(b'(');
            decimal(out, value);
            out.push(b')');
        }
        Notation::NetworkChoice(choices) => {
            put(out, "htons(");
            choice_text(out, value, choices);
            out.push(b')');
        }
        Notation::SignalSet => {
            // The complement is shorter once most signals are in the set.
            let inverted = value.count_ones() >= 42;
            put(out, if inverted { "~[" } else { "[" });
            signals(out, if inverted { !value } else { value }, " ", "SIG".len());
            out.push(b']');
        }
        Notation::Limit(infinity) if value == u64::MAX => put(out, infinity),
        Notation::Limit(_) if value > 1024 && value.is_multiple_of(1024) => {
            decimal(out, value / 1024);
            put(out, "*1024");
        }
        Notation::Limit(_) => decimal(out, value),
        Notation::Ticks => {
            decimal(out, value);
            if value != 0 {
                put(out, " /* ");
                decimal(out, value / 100);
                out.push(b'.');
                digits::padded(out, value % 100, 2);
                put(out, " s */");
            }
        }
        _ => word(out, value, notation),
    }
}

fn choice_text(out: &mut Vec<u8>, value: u64, choices: &Choices) {
    if !choice(out, value, choices)
        && let Unknown::Family(prefix)
        | Unknown::WideFamily(prefix)
        | Unknown::DecimalFamily(prefix) = choices.unknown
    {
        family(out, prefix);
    }
}

fn family(out: &mut Vec<u8>, prefix: &str) {
    remark(out, |out| {
        put(out, prefix);
        put(out, if prefix.contains('?') { "" } else { "???" });
    });
}

fn remark(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
    put(out, " /* ");
    body(out);
    put(out, " */");
}

/// Appends the name of `value`, or else its number. Returns whether it had a name.
fn choice(out: &mut Vec<u8>, value: u64, choices: &Choices) -> bool {
    let name = choices.name(value);
    match (name, choices.unknown) {
        (Some(name), _) => put(out, name),
        (None, Unknown::Decimal | Unknown::DecimalFamily(_)) => decimal(out, value as i64),
        (None, Unknown::Family(_)) if (value as i64) < 0 => hex(out, (value as u32).into()),
        (None, _) => hex(out, value),
    }
    name.is_some()
}

fn flags_text(out: &mut Vec<u8>, value: u64, flags: &Flags) {
    let start = out.len();
    let prefix = if matches!(flags.rest, Rest::Positions(_)) {
        "1<<"
    } else {
        ""
    };
    let named = flag_words(out, value, flags, ("|", prefix));
    match flags.rest {
        // strace prints `|` after each multi-bit field of a terminal mode, even if no flag follows.
        Rest::Silent if named && flags.has_only_fields(value) => out.push(b'|'),
        Rest::Silent => {}
        _ if out.len() == start => out.push(b'0'),
        Rest::Family(prefix) | Rest::Positions(prefix) if !named => family(out, prefix),
        _ => {}
    }
}

/// Appends the flags in `value`, separated by `between`. Returns whether any had a name.
#[inline]
pub(crate) fn flag_words(
    out: &mut Vec<u8>,
    value: u64,
    flags: &Flags,
    (between, prefix): (&str, &str),
) -> bool {
    let start = out.len();
    let separate = |out: &mut Vec<u8>| {
        if out.len() > start {
            put(out, between);
        }
    };
    let mut rest = flags.split(value, |name| {
        separate(out);
        put(out, prefix);
        put(out, name);
    });
    let named = out.len() > start;
    let signal = if matches!(flags.rest, Rest::Signal) {
        rest & 0xff
    } else {
        0
    };
    let shift = match flags.rest {
        Rest::HugePages(shift) | Rest::Access(Some(shift)) => shift,
        _ => "",
    };
    let huge = if shift.is_empty() { 0 } else { rest >> 26 & 63 };
    let permissions = match flags.rest {
        Rest::Octal => Some(rest),
        Rest::Access(_) => Some(rest & 0o777),
        _ => None,
    };
    rest -= signal | huge << 26 | permissions.unwrap_or(0);
    if rest != 0 {
        separate(out);
        match flags.rest {
            Rest::Decimal => decimal(out, rest),
            _ => hex(out, rest),
        }
    }
    if huge != 0 {
        separate(out);
        decimal(out, huge);
        put(out, "<<");
        put(out, shift);
    }
    if let Some(permissions) = permissions {
        separate(out);
        digits::octal(out, permissions);
    }
    if signal != 0 {
        separate(out);
        word(out, signal, Notation::Signal);
    }
    named
}

/// Appends the names of the signals in `set`, each without its first `skip` letters.
pub(crate) fn signals(out: &mut Vec<u8>, mut set: u64, between: &str, skip: usize) {
    while let Some(name) = signal_name(set.trailing_zeros() + 1) {
        put(out, &name[skip..]);
        set &= set - 1;
        if set != 0 {
            put(out, between);
        }
    }
}

/// Appends a number that JSON shows as one string, without quotes. The text needs no escaping.
pub(crate) fn word(out: &mut Vec<u8>, value: u64, notation: Notation) {
    let name_or_number = |out: &mut Vec<u8>, name| match name {
        Some(name) => put(out, name),
        None => decimal(out, value as i64),
    };
    match notation {
        Notation::WakeOperation => wake_operation(out, value),
        Notation::Packed(parts) => {
            for part in parts
                .iter()
                .filter(|part| part.shown_if_zero || value & part.mask != 0)
            {
                put(out, part.before);
                text(out, (value & part.mask) >> part.shift, part.notation);
                put(out, part.after);
            }
        }
        Notation::IoPriority => {
            put(out, "IOPRIO_PRIO_VALUE(");
            match ["NONE", "RT", "BE", "IDLE"].get((value >> 13) as usize) {
                Some(class) => out.extend("IOPRIO_CLASS_".bytes().chain(class.bytes())),
                None => {
                    hex(out, value >> 13);
                    family(out, "IOPRIO_CLASS_");
                }
            }
            put(out, ", ");
            decimal(out, value & 0x1fff);
            out.push(b')');
        }
        Notation::Choice(choices) | Notation::NetworkChoice(choices) => {
            choice(out, value, choices);
        }
        Notation::Signal => name_or_number(out, u32::try_from(value).ok().and_then(signal_name)),
        Notation::Errno => name_or_number(
            out,
            u16::try_from(value)
                .ok()
                .and_then(|number| Errno(number).name()),
        ),
        Notation::Device => {
            put(out, "makedev(");
            hex(out, value >> 8 & 0xfff | value >> 32 & 0xffff_f000);
            put(out, ", ");
            hex(out, value & 0xff | value >> 12 & 0xffff_ff00);
            out.push(b')');
        }
        Notation::WaitStatus => wait_status(out, value as u32),
        Notation::Ioctl(requests) => match requests.name(value) {
            Some(name) => put(out, name),
            None => {
                let directions = [
                    "_IOC_NONE",
                    "_IOC_WRITE",
                    "_IOC_READ",
                    "_IOC_READ|_IOC_WRITE",
                ];
                put(out, "_IOC(");
                put(out, directions[(value >> 30 & 3) as usize]);
                for part in [value >> 8 & 0xff, value & 0xff, value >> 16 & 0x3fff] {
                    put(out, ", ");
                    hex(out, part);
                }
                out.push(b')');
            }
        },
        _ => digits::address(out, value),
    }
}

fn wake_operation(out: &mut Vec<u8>, value: u64) {
    let part = |out: &mut Vec<u8>, prefix: &str, names: &[&str], code: u64, shift: &str| {
        match names.get(code as usize) {
            Some(name) => out.extend(prefix.bytes().chain(name.bytes())),
            None => hex(out, code),
        }
        put(out, shift);
        if !names.is_empty() && code as usize >= names.len() {
            family(out, prefix);
        }
        out.push(b'|');
    };
    if value >> 31 != 0 {
        put(out, "FUTEX_OP_OPARG_SHIFT<<28|");
    }
    part(
        out,
        "FUTEX_OP_",
        &["SET", "ADD", "OR", "ANDN", "XOR"],
        value >> 28 & 7,
        "<<28",
    );
    part(out, "", &[], value >> 12 & 0xfff, "<<12");
    part(
        out,
        "FUTEX_OP_CMP_",
        &["EQ", "NE", "LT", "LE", "GT", "GE"],
        value >> 24 & 15,
        "<<24",
    );
    hex(out, value & 0xfff);
}

fn wait_status(out: &mut Vec<u8>, status: u32) {
    let (low, high) = (status & 0x7f, status >> 8 & 0xff);
    let mut rest = status & !0xffff;
    if status == 0xffff {
        put(out, "{WIFCONTINUED(s)}");
    } else if status & 0xff == 0x7f {
        put(out, "{WIFSTOPPED(s) && WSTOPSIG(s) == ");
        word(out, (high & 0x7f).into(), Notation::Signal);
        put(out, if high & 0x80 == 0 { "}" } else { " | 0x80}" });
    } else if low == 0 {
        put(out, "{WIFEXITED(s) && WEXITSTATUS(s) == ");
        decimal(out, high);
        out.push(b'}');
    } else {
        put(out, "{WIFSIGNALED(s) && WTERMSIG(s) == ");
        word(out, low.into(), Notation::Signal);
        put(
            out,
            if status & 0x80 == 0 {
                "}"
            } else {
                " && WCOREDUMP(s)}"
            },
        );
    }
    let event = match rest >> 16 {
        event @ 1..=7 => [
            "FORK",
            "VFORK",
            "CLONE",
            "EXEC",
            "VFORK_DONE",
            "EXIT",
            "SECCOMP",
        ][event as usize - 1],
        128 => "STOP",
        _ => "",
    };
    if !event.is_empty() {
        put(out, "|PTRACE_EVENT_");
        put(out, event);
        put(out, "<<16");
        rest = 0;
    }
    if rest != 0 {
        out.push(b'|');
        hex(out, rest.into());
    }
}

/// Appends a network address. It needs no escaping.
pub(crate) fn network_address(out: &mut Vec<u8>, bytes: &[u8], content: Content) {
    if let (Content::Ipv6, Ok(octets)) = (content, <[u8; 16]>::try_from(bytes)) {
        let _ = write!(out, "{}", Ipv6Addr::from(octets));
        return;
    }
    for (index, &byte) in bytes.iter().enumerate() {
        if index > 0 {
            out.push(if content == Content::Ipv4 { b'.' } else { b':' });
        }
        if content == Content::Ipv4 {
            decimal(out, byte)
        } else {
            digits::bare_hex(out, byte.into(), 2)
        }
    }
}

/// Appends a C comment with the local date and time, unless the time is zero or out of range.
pub(crate) fn date(out: &mut Vec<u8>, seconds: i64, fraction: u32, digits: u8) {
    let valid =
        (seconds != 0 || fraction != 0) && u64::from(fraction) < 10_u64.pow(digits.min(9).into());
    let Some(instant) = jiff::Timestamp::from_second(seconds).ok().filter(|_| valid) else {
        return;
    };
    let local = instant.to_zoned(jiff::tz::TimeZone::system());
    let _ = write!(out, " /* {}", local.strftime("%Y-%m-%dT%H:%M:%S"));
    if fraction != 0 {
        out.push(b'.');
        digits::padded(out, fraction.into(), digits.into());
    }
    let _ = write!(out, "{} */", local.strftime("%z"));
}
