//! Decodes the fields of one tracepoint hit.

use std::{
    io::Write,
    net::{IpAddr, SocketAddr},
};

use rtrace_ebpf::record::waker;

use super::format::{FieldFormat, FieldNotation, ProbeFormat};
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
    for field in &format.fields {
        let (start, mut bytes) = (probe.text.len(), record.body.get(field.place.clone())?);
        if let FieldExtent::Dynamic(origin) = field.extent {
            let [offset, len] =
                [bytes.get(..2)?, bytes.get(2..4)?].map(|half| integer(half, false) as usize);
            bytes = record.body.get(origin + offset..)?.get(..len)?;
        }
        let is_integer = field.extent == FieldExtent::One && field.width <= 8;
        let int = is_integer.then(|| integer(&bytes[..field.width], field.is_signed));
        match int {
            Some(int) => write_named(&mut probe.text, field, int),
            None => write_array(&mut probe.text, field, bytes),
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

fn write_named(out: &mut Vec<u8>, field: &FieldFormat, value: i64) {
    let start = out.len();
    if field
        .names
        .iter()
        .try_for_each(|part| part.write(out, value))
        .is_none()
        || out.len() == start
    {
        out.truncate(start);
        write_number(out, field, value);
    }
}

fn write_number(out: &mut Vec<u8>, field: &FieldFormat, value: i64) {
    let unsigned = value.cast_unsigned() & u64::MAX >> (64 - 8 * field.width.clamp(1, 8));
    _ = match field.notation {
        FieldNotation::Hex if value != 0 => write!(out, "{unsigned:#x}"),
        FieldNotation::Octal if value != 0 => write!(out, "0{unsigned:o}"),
        _ if field.is_signed => out.write_all(itoa::Buffer::new().format(value).as_bytes()),
        _ => out.write_all(itoa::Buffer::new().format(unsigned).as_bytes()),
    };
}

fn write_array(out: &mut Vec<u8>, field: &FieldFormat, bytes: &[u8]) {
    match (field.notation, ip_address(bytes), socket_address(bytes)) {
        (FieldNotation::Text, ..) => out.extend(bytes.iter().take_while(|byte| **byte != 0)),
        (FieldNotation::IpAddress, Some(address), _) => _ = write!(out, "{address}"),
        (FieldNotation::SocketAddress, _, Some(address)) => _ = write!(out, "{address}"),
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
