//! Decodes the fields of one tracepoint hit.

use std::{
    io::Write,
    net::{IpAddr, SocketAddr},
};

use rtrace_ebpf::{control::UNKNOWN_PID, record::waker};

use super::{
    expression::FieldValues,
    format::{FieldFormat, FieldNotation, Part, ProbeFormat},
};
use rtrace_model::{FieldExtent, Probe, ProbeField, Record};

/// Decodes `record` into `probe`, reusing its buffers. Returns `None` if the record does not match
/// `format`.
pub fn decode(record: &Record<'_>, format: &ProbeFormat, probe: &mut Probe) -> Option<()> {
    probe.cpu = u32::from_le_bytes(*record.body.first_chunk()?);
    probe.name.clone_from(&format.name);
    probe.context = match record.header.flags {
        waker::INTERRUPT => Some("interrupt"),
        waker::SOFT_INTERRUPT => Some("softirq"),
        _ => None,
    };
    probe.text.clear();
    probe.fields.clear();
    let values = &|index: usize| integer_of(format.fields.get(index)?, record.body);
    for field in &format.fields {
        let (start, mut bytes) = (probe.text.len(), record.body.get(field.place.clone())?);
        if let FieldExtent::Dynamic(origin) = field.extent {
            let [offset, len] =
                [bytes.get(..2)?, bytes.get(2..4)?].map(|half| integer(half, false) as usize);
            bytes = record.body.get(origin + offset..)?.get(..len)?;
        }
        let mut int = integer_of(field, record.body);
        match int {
            Some(pid) if field.notation == FieldNotation::Pid && pid as i32 == UNKNOWN_PID => {
                int = None;
                probe.text.push(b'?');
            }
            Some(int) => write_integer(&mut probe.text, field, int, values),
            None => write_array(&mut probe.text, field, bytes, values),
        }
        probe.fields.push(ProbeField {
            name: field.name.clone(),
            value: start..probe.text.len(),
            is_string: field.notation == FieldNotation::Text,
            is_cut: false,
            int,
        });
    }
    Some(())
}

pub fn integer(bytes: &[u8], is_signed: bool) -> i64 {
    let is_negative = is_signed && bytes.last().is_some_and(|byte| byte.cast_signed() < 0);
    bytes.iter().rfold(-i64::from(is_negative), |value, &byte| {
        value << 8 | i64::from(byte)
    })
}

/// The value of an integer field of the hit in `body`.
fn integer_of(field: &FieldFormat, body: &[u8]) -> Option<i64> {
    (field.extent == FieldExtent::One && field.width <= 8).then_some(())?;
    let bytes = body.get(field.place.clone())?.get(..field.width)?;
    Some(integer(bytes, field.is_signed))
}

/// Appends an integer as the kernel would print it, or else as a number.
fn write_integer(out: &mut Vec<u8>, field: &FieldFormat, value: i64, values: FieldValues<'_>) {
    let start = out.len();
    if let Some(rendering) = &field.rendering {
        if rendering.is_partial {
            write_number(out, field, value);
            out.extend_from_slice(b" (");
        }
        let text = out.len();
        let mut parts = rendering.parts.iter();
        // The kernel prints a blank or a dash for some values that have no name.
        if parts.all(|part| write_part(out, part, values).is_some())
            && out[text..].iter().any(u8::is_ascii_alphanumeric)
        {
            out.truncate(out.trim_ascii_end().len());
            out.drain(text..out.len() - out[text..].trim_ascii_start().len());
            return out.extend(rendering.is_partial.then_some(b')'));
        }
    }
    out.truncate(start);
    write_number(out, field, value);
}

fn write_part(out: &mut Vec<u8>, part: &Part, values: FieldValues<'_>) -> Option<()> {
    out.extend_from_slice(part.before.as_bytes());
    let conversion = part.conversion.as_str();
    if conversion.ends_with('s') {
        return part.value.write(out, values);
    }
    let value = part.value.number(values)?;
    let (signed, unsigned) = match conversion.contains(['l', 'L', 'z']) {
        true => (value, value.cast_unsigned()),
        false => ((value as i32).into(), (value as u32).into()),
    };
    let digits = match conversion.as_bytes() {
        [b'%', b'0', digits @ b'1'..=b'9', ..] => usize::from(digits - b'0'),
        _ => 0,
    };
    match conversion.bytes().last()? {
        b'd' | b'i' => write!(out, "{signed:0digits$}"),
        b'u' => write!(out, "{unsigned:0digits$}"),
        b'x' if conversion.contains('#') => write!(out, "{unsigned:#x}"),
        b'x' | b'X' => write!(out, "{unsigned:0digits$x}"),
        _ => return None,
    }
    .ok()
}

fn write_number(out: &mut Vec<u8>, field: &FieldFormat, value: i64) {
    let spare = 64 - 8 * field.width.clamp(1, 8);
    let (unsigned, signed) = (
        value.cast_unsigned() << spare >> spare,
        value << spare >> spare,
    );
    _ = match field.notation {
        FieldNotation::Hex if value != 0 => write!(out, "{unsigned:#x}"),
        FieldNotation::Octal if value != 0 => write!(out, "0{unsigned:o}"),
        FieldNotation::Device => write!(out, "{}:{}", unsigned >> 20, unsigned & 0xf_ffff),
        _ if field.looks_signed => out.write_all(itoa::Buffer::new().format(signed).as_bytes()),
        _ => out.write_all(itoa::Buffer::new().format(unsigned).as_bytes()),
    };
}

/// Appends two hex digits for each byte. `separator` gives the text before the byte at an index.
fn write_hex(out: &mut Vec<u8>, bytes: &[u8], separator: fn(usize) -> &'static str) {
    for (index, byte) in bytes.iter().enumerate() {
        let before = if index == 0 { "" } else { separator(index) };
        _ = write!(out, "{before}{byte:02x}");
    }
}

fn write_array(out: &mut Vec<u8>, field: &FieldFormat, bytes: &[u8], values: FieldValues<'_>) {
    match (field.notation, ip_address(bytes), socket_address(bytes)) {
        (FieldNotation::Text, ..) => out.extend(bytes.iter().take_while(|byte| **byte != 0)),
        (FieldNotation::IpAddress, Some(address), _) => _ = write!(out, "{address}"),
        (FieldNotation::SocketAddress, _, Some(address)) => _ = write!(out, "{address}"),
        (FieldNotation::HardwareAddress, ..) => write_hex(out, bytes, |_| ":"),
        (FieldNotation::Uuid, ..) => write_hex(out, bytes, |index| match index {
            4 | 6 | 8 | 10 => "-",
            _ => "",
        }),
        (FieldNotation::Bytes(len), ..) => {
            let used = len
                .and_then(values)
                .and_then(|len| bytes.get(..len as usize));
            write_hex(out, used.unwrap_or(bytes), |_| "");
        }
        (FieldNotation::Bits, ..) => {
            out.push(b'[');
            let set = (0..8 * bytes.len()).filter(|bit| bytes[bit / 8] >> (bit % 8) & 1 != 0);
            for (index, bit) in set.enumerate() {
                _ = write!(out, "{}{bit}", if index == 0 { "" } else { ", " });
            }
            out.push(b']');
        }
        _ => {
            out.push(b'[');
            let width = if (1..=8).contains(&field.width) {
                field.width
            } else {
                1
            };
            for (index, element) in bytes.chunks(width).enumerate() {
                out.extend_from_slice(if index == 0 { b"" } else { b", " });
                write_number(out, field, integer(element, field.is_signed));
            }
            out.push(b']');
        }
    }
}

fn ip_address(bytes: &[u8]) -> Option<IpAddr> {
    let old = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    old.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

fn socket_address(bytes: &[u8]) -> Option<SocketAddr> {
    let &[family, _, high, low] = bytes.first_chunk()?;
    let place = match family.into() {
        libc::AF_INET => 4..8,
        libc::AF_INET6 => 8..24,
        _ => return None,
    };
    Some(SocketAddr::new(
        ip_address(bytes.get(place)?)?,
        u16::from_be_bytes([high, low]),
    ))
}
