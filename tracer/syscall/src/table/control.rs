//! The control messages (ancillary data) of a `msghdr`.

use linux_raw_sys::net::*;

use super::{
    option_names::{IP, IPV6, LEVELS, UDP, UNNAMED},
    sockaddr::{IP_PROTOCOLS, SOCKADDR, ipv4},
    sockopt::UCRED,
    time::{TIMESPEC, TIMESPEC64, TIMEVAL},
    vocabulary::*,
};

static SOCKET_TYPES: Choices = choices!("SCM_", net: SCM_RIGHTS, SCM_CREDENTIALS, SCM_SECURITY, SCM_PIDFD = 4, SO_TIMESTAMP_OLD,
    SO_TIMESTAMPNS_OLD, SO_TIMESTAMPING_OLD, SO_TIMESTAMP_NEW, SO_TIMESTAMPNS_NEW, SO_TIMESTAMPING_NEW, SO_RXQ_OVFL, SO_MARK, SCM_TXTIME,
    SO_WIFI_STATUS, SCM_TIMESTAMPING_OPT_STATS, SCM_TIMESTAMPING_PKTINFO);
static SECURITY: Choices = choices!("IP_", net: SCM_SECURITY);

const fn data(ty: Type) -> Field {
    field("cmsg_data", ty).flattened()
}

/// An array of as many elements as fit in the control message.
const fn several(element: &'static Type) -> Field {
    data(Type::Inline(element, 0))
}

static DESCRIPTORS: Field = array_in("fds", &FD, Len::Result).label("cmsg_data=");
static RAW_DATA: Field = data(Type::Chars(0, Content::Binary));
static LABEL: Field = data(Type::Chars(0, Content::Data));
static ERROR: Type = structure!("": uint("ee_errno"), uint8("ee_origin"), uint8("ee_type"), uint8("ee_code"), uint("ee_info"),
    uint("ee_data"), field("offender", SOCKADDR));

static TYPED_DATA: [(u32, &[u32], Field); 19] = [
    (SOL_SOCKET, &[SCM_CREDENTIALS], data(UCRED)),
    (SOL_SOCKET, &[SCM_SECURITY], LABEL),
    (SOL_SOCKET, &[SOCKET_TYPES.value("SCM_PIDFD")], data(FD)),
    (SOL_SOCKET, &[SO_TIMESTAMP_OLD], data(TIMEVAL)),
    (
        SOL_SOCKET,
        &[SO_TIMESTAMP_NEW],
        data(structure!("__kernel_sock_timeval": int64("tv_sec"), int64("tv_usec"))),
    ),
    (SOL_SOCKET, &[SO_TIMESTAMPNS_OLD], data(TIMESPEC)),
    (SOL_SOCKET, &[SO_TIMESTAMPNS_NEW], data(TIMESPEC64)),
    (
        SOL_SOCKET,
        &[SO_TIMESTAMPING_OLD],
        data(Type::Inline(&TIMESPEC, 3)),
    ),
    (
        SOL_SOCKET,
        &[SO_TIMESTAMPING_NEW],
        data(Type::Inline(&TIMESPEC64, 3)),
    ),
    (
        SOL_IP,
        &[IP_PKTINFO],
        data(
            structure!("in_pktinfo": interface("ipi_ifindex"), ipv4("ipi_spec_dst"), ipv4("ipi_addr")),
        ),
    ),
    (SOL_IP, &[IP_TTL, IP_CHECKSUM], several(&UINT)),
    (SOL_IP, &[IP_TOS, IP_RECVOPTS, IP_RETOPTS], several(&HEX8)),
    (
        SOL_IP,
        &[IP_PROTOCOL],
        data(Type::Inline(
            &Type::Number(U32, Notation::Choice(&IP_PROTOCOLS)),
            1,
        )),
    ),
    (SOL_IP, &[SCM_SECURITY], LABEL),
    (SOL_IP, &[IP_RECVERR], data(ERROR)),
    (SOL_IP, &[IP_ORIGDSTADDR], data(SOCKADDR)),
    (SOL_IPV6, &[IPV6_RECVERR], data(ERROR)),
    (
        SOL_IPV6,
        &[IPV6_PKTINFO],
        data(
            structure!("in6_pktinfo": field("ipi6_addr", Type::Chars(16, Content::Ipv6)), int("ipi6_ifindex")),
        ),
    ),
    (SOL_IPV6, &[IPV6_HOPLIMIT, IPV6_TCLASS], several(&INT)),
];

/// Whether to decode the messages of this level. The strace format decodes only `SOL_SOCKET` and
/// `SOL_IP`, as strace does.
fn is_decoded(reader: &ArgumentReader, level: u32) -> bool {
    !reader.detail.strace_lines || matches!(level, SOL_SOCKET | SOL_IP)
}

fn has_names(reader: &ArgumentReader, header: Scope) -> bool {
    is_decoded(reader, reader.member(header, "cmsg_level") as u32)
}

static CONTROL_HEADER: [Field; 4] = place([
    size("cmsg_len"),
    choice("cmsg_level", &LEVELS),
    switch!(Len::Member("cmsg_level"), u32::MAX;
        [SOL_SOCKET] => [choice("cmsg_type", &SOCKET_TYPES).at(12, 8)],
        [SOL_IP] => [choice("cmsg_type", &SECURITY).at(12, 8).when(|reader, header| reader.member(header, "cmsg_type") == 3),
            choice("cmsg_type", &IP).at(12, 8).when(|reader, header| reader.member(header, "cmsg_type") != 3)],
        [SOL_IPV6] => [choice("cmsg_type", &IPV6).at(12, 8)],
        [SOL_UDP] => [choice("cmsg_type", &UDP).at(12, 8)],
        _ => [choice("cmsg_type", &UNNAMED).at(12, 8)],
    ).when(has_names),
    hex32("cmsg_type").at(12, 8).when(|reader, header| !has_names(reader, header)),
]);
pub static CONTROL: Type =
    structure!("": CONTROL_HEADER[0], CONTROL_HEADER[1], CONTROL_HEADER[2], DESCRIPTORS, RAW_DATA);

/// Pushes the `len` bytes of control messages at `address`.
pub fn push_control(
    reader: &mut ArgumentReader,
    name: &'static Name,
    address: u64,
    len: u64,
) -> Option<()> {
    let word = reader.abi.word();
    let (header, wanted) = (word + 8, len.min(limits::RECORDS as u64) as usize);
    if wanted < header {
        reader.push(name, Value::Unfilled(address));
        return Some(());
    }
    let all = reader
        .some(address, wanted)
        .filter(|&all| !ArgumentReader::is_torn(address, all, wanted))?;
    reader.group(name, Group::List, |reader| {
        let (mut rest, mut room) = (all, reader.detail.elements().max(1));
        let mut goes_on = true;
        while goes_on && rest.len() >= header && room > 0 && reader.mark() < limits::VALUES {
            let len = reader.number_in(rest, ULong).min(rest.len() as u64) as usize;
            reader.group(&Name::NONE, Group::Struct, |reader| {
                reader.members(&CONTROL_HEADER, rest);
                push_data(reader, rest.skip(word), rest.take(len).skip(header));
            });
            goes_on = len >= header;
            rest = rest.skip(len.next_multiple_of(word).max(header));
            room -= 1;
        }
        if !rest.is_empty() || (all.len() as u64) < len {
            reader.push(&Name::NONE, Value::Cut);
        }
        if !rest.is_empty() && (!goes_on || rest.len() < header) {
            reader.remark_address(address.wrapping_add((all.len() - rest.len()) as u64));
        }
    });
    Some(())
}

fn push_data(reader: &mut ArgumentReader, kind: Span, data: Span) {
    let (level, kind) = (
        reader.number_in(kind, U32) as u32,
        reader.number_in(kind.skip(4), U32) as u32,
    );
    let typed = TYPED_DATA
        .iter()
        .find(|typed| typed.0 == level && typed.1.contains(&kind) && is_decoded(reader, level));
    let all = |reader: &mut ArgumentReader, field: &'static Field, element: &'static Type| {
        let size = element.size(reader.abi);
        reader.elements(
            &field.name,
            element,
            data.take(size * reader.detail.elements()),
            (data.len() / size) as u64,
        );
    };
    // A socket address varies in length, so only its two bytes of family are required.
    let least = |field: &Field| match field.ty.size(reader.abi) {
        size if size >= SOCKADDR.size(reader.abi) => size - SOCKADDR.size(reader.abi) + 2,
        size => size,
    };
    match typed
        .map(|typed| &typed.2)
        .filter(|field| least(field) <= data.len())
    {
        _ if (level, kind) == (SOL_SOCKET, SCM_RIGHTS) && data.len() >= 4 => {
            all(reader, &DESCRIPTORS, &FD)
        }
        _ if data.is_empty() => {}
        Some(field) => match field.ty {
            Type::Inline(element, 0) if data.len() >= element.size(reader.abi) => {
                all(reader, field, element)
            }
            Type::Inline(_, 0) => reader.shown_bytes(&field.name, data, Content::Binary),
            Type::Chars(_, content) => reader.shown_bytes(&field.name, data, content),
            _ => reader.value_in(field, data),
        },
        None => reader.shown_bytes(&RAW_DATA.name, data, Content::Binary),
    }
}
