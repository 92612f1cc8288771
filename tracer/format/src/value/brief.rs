//! The shorter notation of a call that does not fit on its row of a terminal. It leaves out only
//! what a reader can supply, so a path, a number or a flag is never missing.

use super::escape::{self, Hex};

/// The prefixes that the call or the field already implies. The first match is taken.
const OF_CONSTANTS: [&str; 17] = [
    "O_",
    "AT_",
    "S_",
    "PROT_",
    "MAP_",
    "MADV_",
    "MREMAP_",
    "CLONE_",
    "SA_",
    "SOCK_",
    "MSG_",
    "FUTEX_",
    "EPOLL_CTL_",
    "STATX_",
    "RLIMIT_",
    "GRND_",
    "CLOCK_",
];
const OF_FIELDS: [&str; 11] = [
    "st_", "stx_", "sa_", "si_", "sin_", "sin6_", "sun_", "tv_", "msg_", "iov_", "rlim_",
];
/// Text is seldom wider than this at the default `-s`. Binary data is up to four times as wide.
const WIDEST_BUFFER: usize = 44;
const SHORTENED_BUFFER: usize = 28;

pub fn field(key: &str) -> &str {
    let stripped = OF_FIELDS.iter().find_map(|it| key.strip_prefix(it));
    stripped.unwrap_or(key)
}

/// Drops the prefixes of the constants in `out[start..]`, which must be the text of one number.
pub fn constants(out: &mut Vec<u8>, start: usize) {
    let (mut read, mut written) = (start, start);
    let mut begins_name = true;
    while read < out.len() {
        if begins_name && out[read].is_ascii_uppercase() {
            let begins = |it: &&&str| out[read..].starts_with(it.as_bytes());
            read += OF_CONSTANTS.iter().find(begins).map_or(0, |it| it.len());
        }
        let Some(&byte) = out.get(read) else { break };
        begins_name = byte == b'|';
        out[written] = byte;
        (read, written) = (read + 1, written + 1);
    }
    out.truncate(written);
}

/// The part to show of a buffer that is truncated anyway. `out` is only scratch space.
pub fn buffer<'a>(out: &mut Vec<u8>, bytes: &'a [u8], hex: Hex) -> &'a [u8] {
    let start = out.len();
    escape::quoted(out, bytes, hex);
    let width = out.len() - start;
    out.truncate(start);
    match width > WIDEST_BUFFER {
        true => &bytes[..bytes.len() * SHORTENED_BUFFER / width],
        false => bytes,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_prefix_at_the_start_of_a_name_is_dropped() {
        let mut out = b"O_X ".to_vec();
        out.extend(b"O_RDONLY|SO_REUSEADDR|MAP_FIXED|0644");
        constants(&mut out, 4);
        assert_eq!(out, b"O_X RDONLY|SO_REUSEADDR|FIXED|0644");
    }
}
