//! Netlink messages: their headers, and those of the common routing messages.
//!
//! Only the socket says whether data is netlink's, and describing it on every send would be dear.
//! So the plan describes it just when the data begins with a length that fits.

use linux_raw_sys::netlink::*;
use rtrace_ebpf::{piece::kind, plan::op};

use super::{
    sockaddr::{FAMILIES, HARDWARE},
    vocabulary::*,
};
use crate::model::OpenFile;

pub static PROTOCOLS: Choices = choices!("NETLINK_", netlink: NETLINK_ROUTE, NETLINK_UNUSED, NETLINK_USERSOCK, NETLINK_FIREWALL,
    NETLINK_SOCK_DIAG, NETLINK_NFLOG, NETLINK_XFRM, NETLINK_SELINUX, NETLINK_ISCSI, NETLINK_AUDIT, NETLINK_FIB_LOOKUP,
    NETLINK_CONNECTOR, NETLINK_NETFILTER, NETLINK_IP6_FW, NETLINK_DNRTMSG, NETLINK_KOBJECT_UEVENT, NETLINK_GENERIC,
    NETLINK_SCSITRANSPORT, NETLINK_ECRYPTFS, NETLINK_RDMA, NETLINK_CRYPTO, NETLINK_SMC);

macro_rules! types {
    ($($more:tt)*) => { choices!("NLMSG_", netlink: NLMSG_NOOP, NLMSG_ERROR, NLMSG_DONE, NLMSG_OVERRUN, $($more)*) };
}
static ANY_TYPES: Choices = types!();
static DIAG_TYPES: Choices = types!(SOCK_DIAG_BY_FAMILY = 20, SOCK_DESTROY = 21);
static ROUTE_TYPES: Choices = types!(
    RTM_NEWLINK,
    RTM_DELLINK,
    RTM_GETLINK,
    RTM_SETLINK,
    RTM_NEWADDR,
    RTM_DELADDR,
    RTM_GETADDR,
    RTM_NEWROUTE,
    RTM_DELROUTE,
    RTM_GETROUTE,
    RTM_NEWNEIGH,
    RTM_DELNEIGH,
    RTM_GETNEIGH,
    RTM_NEWRULE,
    RTM_DELRULE,
    RTM_GETRULE,
    RTM_NEWQDISC,
    RTM_DELQDISC,
    RTM_GETQDISC,
    RTM_NEWTCLASS,
    RTM_DELTCLASS,
    RTM_GETTCLASS,
    RTM_NEWTFILTER,
    RTM_DELTFILTER,
    RTM_GETTFILTER,
    RTM_NEWACTION,
    RTM_DELACTION,
    RTM_GETACTION,
    RTM_NEWNETCONF,
    RTM_GETNETCONF,
    RTM_NEWNSID,
    RTM_DELNSID,
    RTM_GETNSID,
    RTM_NEWSTATS,
    RTM_GETSTATS,
    RTM_NEWNEXTHOP,
    RTM_DELNEXTHOP,
    RTM_GETNEXTHOP
);

/// The high byte of the flags means one thing in a query, another in a change, and a third in a reply.
macro_rules! header_flags {
    ($($more:tt)*) => {
        flags_in("nlmsg_flags", U16, &flags!("NLM_F_", netlink: NLM_F_REQUEST, NLM_F_MULTI, NLM_F_ACK, NLM_F_ECHO,
            NLM_F_DUMP_INTR, NLM_F_DUMP_FILTERED, $($more)*)).at(6, 6)
    };
}
static ANY_FLAGS: Field = header_flags!();
static GET_FLAGS: Field = header_flags!(NLM_F_DUMP, NLM_F_ROOT, NLM_F_MATCH, NLM_F_ATOMIC);
static NEW_FLAGS: Field = header_flags!(NLM_F_REPLACE, NLM_F_EXCL, NLM_F_CREATE, NLM_F_APPEND);
static ACK_FLAGS: Field = header_flags!(NLM_F_CAPPED, NLM_F_ACK_TLVS);

const HEADER_SIZE: usize = 16;
/// The most of a payload that is decoded: an error's number and the header that it answers.
const TYPED_SIZE: usize = 20;
static HEADER: [Field; 5] = place([
    uint("nlmsg_len"),
    choice_in("nlmsg_type", U16, &ANY_TYPES),
    ANY_FLAGS,
    uint("nlmsg_seq"),
    int("nlmsg_pid"),
]);
/// JSON has the headers beside the data; text has the messages in its place.
pub static HEADERS: Field = array_in(
    "nlmsgs",
    &Type::Struct(&Struct::new("nlmsghdr", &HEADER)),
    Len::Result,
)
.json_only();

pub static INTERFACE_FLAGS: Flags = flags!("IFF_", net: IFF_UP = 1, IFF_BROADCAST = 2, IFF_DEBUG = 4, IFF_LOOPBACK = 8, IFF_POINTOPOINT = 0x10,
    IFF_NOTRAILERS = 0x20, IFF_RUNNING = 0x40, IFF_NOARP = 0x80, IFF_PROMISC = 0x100, IFF_ALLMULTI = 0x200, IFF_MASTER = 0x400,
    IFF_SLAVE = 0x800, IFF_MULTICAST = 0x1000, IFF_PORTSEL = 0x2000, IFF_AUTOMEDIA = 0x4000, IFF_DYNAMIC = 0x8000,
    IFF_LOWER_UP = 0x1_0000, IFF_DORMANT = 0x2_0000, IFF_ECHO = 0x4_0000);
static ADDRESS_FLAGS: Flags = flags!("IFA_F_", netlink: IFA_F_SECONDARY, IFA_F_NODAD, IFA_F_OPTIMISTIC, IFA_F_DADFAILED, IFA_F_HOMEADDRESS,
    IFA_F_DEPRECATED, IFA_F_TENTATIVE, IFA_F_PERMANENT);
static SCOPES: Choices = choices!(Unknown::Hex, netlink: RT_SCOPE_UNIVERSE = 0, RT_SCOPE_SITE = 200, RT_SCOPE_LINK = 253, RT_SCOPE_HOST = 254, RT_SCOPE_NOWHERE = 255);
static LINK: Field = field(
    "",
    structure!("ifinfomsg": choice_in("ifi_family", U8, &FAMILIES), choice_in("ifi_type", U16, &HARDWARE),
    int("ifi_index"), flags("ifi_flags", &INTERFACE_FLAGS), hex("ifi_change", U32)),
);
static ADDRESS: Field = field(
    "",
    structure!("ifaddrmsg": choice_in("ifa_family", U8, &FAMILIES), integer("ifa_prefixlen", U8),
    flags_in("ifa_flags", U8, &ADDRESS_FLAGS), choice_in("ifa_scope", U8, &SCOPES), uint("ifa_index")),
);
static ERROR: [Field; 3] = [
    int("error"),
    number("error", I32, Notation::Errno).label("error=-"),
    int("msg"),
];

/// Captures data sent or received through the socket in the first argument.
pub fn plan_data(compiler: &mut Compiler, address: Register, len: Register) {
    compiler.copy_data(address, len);
    if compiler.detail.bytes() == 0 {
        return;
    }
    compiler.scoped(|compiler| {
        let mut first = true;
        let most = compiler.detail.elements();
        compiler.records(
            address,
            len,
            (4, HEADER_SIZE),
            most,
            |compiler, message, len| {
                compiler.copy(
                    message,
                    len,
                    HEADER_SIZE + TYPED_SIZE + compiler.detail.bytes(),
                );
                if std::mem::take(&mut first) {
                    let later = compiler.jump_on(op::JUMP_UNLESS_EQUAL, message, address, 0);
                    compiler.emit(op::DESCRIBE, 0, 0, 0);
                    compiler.land(later);
                }
            },
        );
    });
}

/// Pushes what [`plan_data`] captured.
pub fn data(
    reader: &mut ArgumentReader,
    field: &'static Field,
    address: u64,
    len: u64,
) -> Option<()> {
    static AS_BYTES: [Field; 2] = [int("buf").json_only(), int("iov_base").json_only()];
    static AS_MESSAGES: [Field; 2] = [int("").text_only(), int("iov_base").text_only()];
    let protocol = (len >= HEADER_SIZE as u64)
        .then(|| protocol(reader))
        .flatten();
    let Some((protocol, first)) =
        protocol.and_then(|protocol| Some((protocol, message(reader, address, len)?)))
    else {
        return reader.buffer(&field.name, address, len, Content::Data);
    };
    let within_vector = usize::from(field.name.key != "buf");
    reader.buffer(&AS_BYTES[within_vector].name, address, len, Content::Data)?;
    let name = &AS_MESSAGES[within_vector].name;
    if first.1.next_multiple_of(4) >= len {
        push_message(reader, name, protocol, first);
    } else {
        push_all(reader, name, (address, len), |reader, each| {
            push_message(reader, &Name::NONE, protocol, each)
        });
    }
    push_all(reader, &HEADERS.name, (address, len), |reader, each| {
        push_header(reader, &Name::NONE, protocol, each.0)
    });
    Some(())
}

fn protocol(reader: &ArgumentReader) -> Option<u32> {
    let file = reader
        .memory
        .find(kind::FILE, reader.args[0] as i32 as u64, reader.moment, 0)?;
    let (socket, _) = OpenFile::parse(reader.bytes(file))?.socket()?;
    (i32::from(socket.family) == libc::AF_NETLINK).then_some(socket.protocol.into())
}

/// As much as was captured of the message at `address`, and its length.
fn message(reader: &ArgumentReader, address: u64, room: u64) -> Option<(Span, u64)> {
    let len = reader.number_in(reader.whole(address, HEADER_SIZE)?, U32);
    let span = reader
        .some(address, len as usize)
        .filter(|_| (HEADER_SIZE as u64..=room).contains(&len))?;
    Some((span, len))
}

fn push_all(
    reader: &mut ArgumentReader,
    name: &'static Name,
    (address, len): (u64, u64),
    each: impl Fn(&mut ArgumentReader, (Span, u64)),
) {
    reader.group(name, Group::List, |reader| {
        let mut done = 0;
        for _ in 0..reader.detail.elements() {
            let next = message(reader, address.wrapping_add(done), len.saturating_sub(done));
            let Some(next) = next.filter(|_| reader.mark() < limits::VALUES) else {
                break;
            };
            each(reader, next);
            done += next.1.next_multiple_of(4);
        }
        if done < len {
            reader.push(&Name::NONE, Value::Cut);
        }
    });
}

fn push_header(reader: &mut ArgumentReader, name: &'static Name, protocol: u32, header: Span) {
    let kind = reader.number_in(header.skip(4), U16);
    let (types, flags) = match (protocol, kind as u32) {
        (_, NLMSG_ERROR) => (&ANY_TYPES, &ACK_FLAGS),
        (NETLINK_ROUTE, 16..) => (
            &ROUTE_TYPES,
            [&NEW_FLAGS, &ANY_FLAGS, &GET_FLAGS, &ANY_FLAGS][kind as usize % 4],
        ),
        (NETLINK_SOCK_DIAG, 16..) => (&DIAG_TYPES, &GET_FLAGS),
        _ => (&ANY_TYPES, &ANY_FLAGS),
    };
    reader.group(name, Group::Struct, |reader| {
        reader.members(&HEADER[..1], header);
        reader.push(
            &HEADER[1].name,
            Value::Number(kind, Notation::Choice(types)),
        );
        reader.members(std::slice::from_ref(flags), header);
        reader.members(&HEADER[3..], header);
    });
}

fn push_message(
    reader: &mut ArgumentReader,
    name: &'static Name,
    protocol: u32,
    (message, len): (Span, u64),
) {
    if len == HEADER_SIZE as u64 {
        return push_header(reader, name, protocol, message);
    }
    let (kind, payload) = (
        reader.number_in(message.skip(4), U16) as u32,
        message.skip(HEADER_SIZE),
    );
    reader.group(name, Group::List, |reader| {
        push_header(reader, &Name::NONE, protocol, message);
        let typed = match (protocol, kind) {
            (_, NLMSG_DONE) => Some(&ELEMENT),
            (NETLINK_ROUTE, 16..=19) => Some(&LINK),
            (NETLINK_ROUTE, 20..=22) => Some(&ADDRESS),
            _ => None,
        };
        let mut used = 0;
        if kind == NLMSG_ERROR && payload.len() >= TYPED_SIZE {
            push_error(reader, protocol, payload);
            used = TYPED_SIZE;
        } else if let Some(typed) = typed.filter(|typed| typed.ty.size(reader.abi) <= payload.len())
        {
            reader.value_in(typed, payload);
            used = typed.ty.size(reader.abi);
        }
        let left = len.saturating_sub((HEADER_SIZE + used) as u64);
        if left > 0 {
            let span = payload.skip(used).take(reader.detail.bytes());
            reader.push(
                &Name::NONE,
                Value::Bytes {
                    span,
                    content: Content::Binary,
                    cut: (span.len() as u64) < left,
                },
            );
        }
    });
}

fn push_error(reader: &mut ArgumentReader, protocol: u32, payload: Span) {
    reader.group(&Name::NONE, Group::Struct, |reader| {
        match reader.number_in(payload, I32) as i64 {
            error @ ..0 => reader.push(
                &ERROR[1].name,
                Value::Number(error.unsigned_abs(), Notation::Errno),
            ),
            _ => reader.value_in(&ERROR[0], payload),
        }
        push_header(reader, &ERROR[2].name, protocol, payload.skip(4));
    });
}
