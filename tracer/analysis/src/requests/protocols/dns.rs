//! DNS messages. Only the header and the question are read, and none of the answers.

use std::hash::Hasher;

use rustc_hash::FxHasher;

use super::route;
use rtrace_model::{Protocol, RequestLabel, RequestName};

pub const HEADER: usize = 12;
/// A header, the longest name, and a question's type and class.
pub const PARSED: usize = HEADER + 255 + 4;
const LONGEST_LABEL: u8 = 63;
/// The names of the response codes from 1 on.
const ERRORS: [&str; 5] = ["FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED"];
#[rustfmt::skip]
const TYPES: [(u16, &str); 22] = [
    (1, "A"), (2, "NS"), (5, "CNAME"), (6, "SOA"), (12, "PTR"), (15, "MX"), (16, "TXT"), (28, "AAAA"),
    (33, "SRV"), (35, "NAPTR"), (43, "DS"), (44, "SSHFP"), (46, "RRSIG"), (47, "NSEC"), (48, "DNSKEY"),
    (52, "TLSA"), (64, "SVCB"), (65, "HTTPS"), (251, "IXFR"), (252, "AXFR"), (255, "ANY"), (257, "CAA"),
];
/// Some resolvers give each letter a random case, so a shorter label is judged only in lower case.
const SHORTEST_MIXED_TOKEN: usize = 11;
/// A name with this many labels of one hex digit spells out an IPv6 address.
const FEWEST_NIBBLES: usize = 8;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Message {
    id: u16,
    /// A hash of the question. A reply that refuses its query may leave the question out.
    question: Option<u64>,
    pub is_reply: bool,
    code: u8,
}

impl Message {
    /// Returns `None` unless the bytes are an ordinary query or a reply to one. The test is strict
    /// enough for datagrams on any port. `is_cut` means that the datagram had further bytes.
    pub fn parse(bytes: &[u8], is_cut: bool) -> Option<Self> {
        const REPLY: u16 = 0x8000;
        const OPCODE: u16 = 0x7800;
        let (header, rest) = bytes.split_first_chunk::<HEADER>()?;
        let [id, flags, questions, answers, authorities, extras] =
            std::array::from_fn(|at| u16::from_be_bytes([header[2 * at], header[2 * at + 1]]));
        let (is_reply, code) = (flags & REPLY != 0, (flags & 0xf) as u8);
        let question = match (is_reply, questions, answers, authorities, extras) {
            _ if flags & OPCODE != 0 => return None,
            (false, 1, 0, 0, ..=2) | (true, 1, ..) => Some(question(rest, is_cut)?),
            (true, 0, 0, 0, ..=1) if code != 0 => None,
            _ => return None,
        };
        Some(Self {
            id,
            question,
            is_reply,
            code,
        })
    }

    /// Whether the two messages belong to the same query.
    pub fn matches(&self, other: &Self) -> bool {
        let questions = self.question.zip(other.question);
        self.id == other.id && questions.is_none_or(|(one, other)| one == other)
    }

    /// The error that a reply reports, if any.
    pub fn error(&self) -> Option<&'static str> {
        let index = usize::from(self.code.checked_sub(1)?);
        Some(ERRORS.get(index).unwrap_or(&"ERR"))
    }
}

/// The label of the request that a query begins. It has no name if the question was cut.
pub fn label(query: &[u8]) -> RequestLabel {
    let (name, real) = names(query).unzip();
    RequestLabel {
        protocol: Protocol::Dns,
        real_path: real.filter(|it| Some(it) != name.as_ref()),
        name,
        ..RequestLabel::default()
    }
}

/// A query's type and domain name: first with `{id}` for each run of ids, and then as it is.
fn names(query: &[u8]) -> Option<(RequestName, RequestName)> {
    let (mut rest, mut labels) = (query.get(HEADER..)?, Vec::new());
    while let len @ 1.. = *rest.split_off_first()? {
        labels.push(rest.split_off(..usize::from(len))?);
    }
    let number = u16::from_be_bytes(*rest.first_chunk()?);
    let known = TYPES.iter().find(|it| it.0 == number);
    let kind = known.map_or_else(|| format!("TYPE{number}"), |it| it.1.to_owned());
    let name = |labels: &[&[u8]]| {
        let domain = match labels {
            [] => b".".to_vec(),
            _ => labels.join(&b'.').to_ascii_lowercase(),
        };
        RequestName::new([kind.as_bytes(), b" ", &domain].concat(), false)
    };
    let is_nibble = |label: &[u8]| matches!(label, [digit] if digit.is_ascii_hexdigit());
    let has_address = labels.iter().filter(|it| is_nibble(it)).count() >= FEWEST_NIBBLES;
    let mut shown = Vec::from_iter(labels.iter().map(|&label| {
        let is_id = route::is_id(&label.to_ascii_lowercase())
            || label.len() >= SHORTEST_MIXED_TOKEN && route::is_id(label)
            || has_address && is_nibble(label);
        if is_id { route::PLACEHOLDER } else { label }
    }));
    shown.dedup_by(|one, other| one == other && *one == route::PLACEHOLDER);
    Some((name(&shown), name(&labels)))
}

/// A hash of the question at the start of `bytes`, or of as much of it as was captured.
fn question(bytes: &[u8], is_cut: bool) -> Option<u64> {
    let mut end = 0;
    while let Some(len @ 1..=LONGEST_LABEL) = bytes.get(end) {
        end += 1 + usize::from(*len);
    }
    let question = match bytes.get(end..).unwrap_or_default() {
        // The classes are the Internet, Chaos and "any".
        [0, _, _, 0, 1 | 3 | 255, ..] => &bytes[..end + 5],
        rest @ ([] | [0, ..]) if is_cut && rest.len() < 5 => bytes,
        _ => return None,
    };
    let mut hasher = FxHasher::default();
    for byte in question {
        hasher.write_u8(byte.to_ascii_lowercase());
    }
    Some(hasher.finish())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn query(kind: u16, domain: &str) -> Vec<u8> {
        let mut bytes = b"\0\x07\x01\0\0\x01\0\0\0\0\0\0".to_vec();
        for label in domain.split_terminator('.') {
            bytes.push(label.len() as u8);
            bytes.extend(label.bytes());
        }
        [&bytes[..], &[0], &kind.to_be_bytes(), &[0, 1]].concat()
    }

    fn text(name: Option<RequestName>) -> Option<String> {
        name.map(|it| String::from_utf8(it.text).unwrap())
    }

    #[test]
    fn a_query_is_named_by_its_type_and_its_domain_without_ids() {
        let nibbles = "b.a.9.8.f.e.0.0.".repeat(4) + "ip6.arpa";
        for (kind, domain, expected) in [
            (1, "example.com", "A example.com"),
            (28, "wWw.ExAmPlE.cOm", "AAAA www.example.com"),
            (
                33,
                "_grpc._tcp.cart.svc.cluster.local",
                "SRV _grpc._tcp.cart.svc.cluster.local",
            ),
            (
                1,
                "s3.eu-west-1.amazonaws.com",
                "A s3.eu-west-1.amazonaws.com",
            ),
            (1, "a.root-servers.net", "A a.root-servers.net"),
            (2, "", "NS ."),
            (999, "example.com", "TYPE999 example.com"),
            (16, "6e1f0c9ab47d3528.example.com", "TXT {id}.example.com"),
            (16, "xQvRtLzPwKdNbHsJ.example.com", "TXT {id}.example.com"),
            (1, "ann@example.org", "A {id}.org"),
            (1, "\x1b[2J.example.com", "A {id}.example.com"),
            (12, "7.0.0.10.in-addr.arpa", "PTR {id}.in-addr.arpa"),
            (12, &nibbles, "PTR {id}.ip6.arpa"),
        ] {
            assert_eq!(text(label(&query(kind, domain)).name).unwrap(), expected);
        }
    }

    #[test]
    fn the_real_name_is_kept_apart_and_a_cut_question_has_none() {
        let whole = query(1, "4711.example.com");
        assert_eq!(text(label(&whole).real_path).unwrap(), "A 4711.example.com");
        assert_eq!(label(&query(1, "example.com")).real_path, None);
        assert_eq!(label(&whole[..whole.len() - 3]).name, None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_damaged_query_has_no_control_character_in_its_name(damage in prop::collection::vec(any::<(u8, u8)>(), 1..4), len in 0..60_usize) {
            let mut bytes = query(1, "some.example.com");
            let whole = bytes.len();
            damage.iter().for_each(|(place, byte)| bytes[usize::from(*place) % whole] = *byte);
            bytes.truncate(len);
            Message::parse(&bytes, len < whole);
            let name = label(&bytes).name.unwrap_or_default();
            prop_assert!(!name.text.iter().any(u8::is_ascii_control));
        }
    }
}
