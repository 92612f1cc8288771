//! Reads the lengths of TLS records, which are the only thing that ciphertext shares with its
//! plaintext.

use crate::requests::protocols::Input;

const HEADER: usize = 5;
const HANDSHAKE: u8 = 22;
const DATA: u8 = 23;
const LONGEST_PLAINTEXT: u64 = 16 << 10;
/// How much longer a record is than its plaintext: with ChaCha20 in TLS 1.2, in TLS 1.3, and with
/// AES-GCM in TLS 1.2.
const SEALS: [u64; 3] = [16, 17, 24];

/// The type and the length of the record that the bytes begin.
fn header(bytes: &[u8]) -> Option<(u8, u16)> {
    match *bytes {
        [kind @ 20..=DATA, 3, 0..=3, high @ 0..=0x48, low, ..] => {
            Some((kind, u16::from_be_bytes([high, low])))
        }
        _ => None,
    }
}

pub fn begins_record(inputs: &[Input<'_>]) -> bool {
    inputs.first().is_some_and(|it| header(it.bytes).is_some())
}

pub fn begins_handshake(inputs: &[Input<'_>]) -> bool {
    let first = inputs.first().and_then(|it| header(it.bytes));
    matches!(first, Some((HANDSHAKE, _)))
}

/// Calls `visit` for each record whose header is in a syscall's bytes, if they begin with one. It
/// is given whether the record is marked as data, and the length of its body.
pub fn each_record(inputs: &[Input<'_>], mut visit: impl FnMut(bool, u16)) {
    let (mut start, mut filled, mut left) = ([0; HEADER], 0, 0);
    for mut input in inputs.iter().copied() {
        while input.skip(&mut left) && !input.is_empty() {
            let taken = input.take(HEADER - filled);
            start[filled..][..taken.len()].copy_from_slice(taken);
            filled += taken.len();
            if filled < HEADER && input.missing == 0 {
                break;
            }
            let Some((kind, len)) = header(&start[..filled]) else {
                return;
            };
            visit(kind == DATA, len);
            (filled, left) = (0, len.into());
        }
    }
}

/// Whether a record of this length can be the first that carries `plaintext` bytes.
pub fn can_carry(record: u16, plaintext: u64) -> bool {
    let seal = u64::from(record).wrapping_sub(plaintext.min(LONGEST_PLAINTEXT));
    SEALS.contains(&seal)
}
