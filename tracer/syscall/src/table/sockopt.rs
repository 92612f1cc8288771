//! The values of socket options.

use linux_raw_sys::{
    if_packet::{
        PACKET_ADD_MEMBERSHIP, PACKET_DROP_MEMBERSHIP, PACKET_RX_RING, PACKET_STATISTICS,
        PACKET_TX_RING,
    },
    net::*,
    netlink::NETLINK_LIST_MEMBERSHIPS,
};
use rtrace_ebpf::plan::op;

use super::{
    instructions::{SOCKET_FILTER, SOCKET_STEP},
    option_names::{OPTION_LEVELS, TO_GET, TO_SET},
    sockaddr::{IP_PROTOCOLS, SOCKADDR, ipv4},
    time::TIMEVAL,
    vocabulary::*,
};

pub static UCRED: Type = structure!("": int("pid"), integer("uid", Id), integer("gid", Id));

static INTEGER: Field = int("optval");
static BYTES: Field = bytes_in("buf", Len::Result);
static IN_JSON: [Field; 2] = [INTEGER.json_only(), BYTES.json_only()];
static IN_TEXT: Field = ELEMENT.text_only();
/// A timeout, which is decoded only in JSON. Text shows it as bytes, as strace does.
static TIMEOUT: Field = field("timeout", TIMEVAL).json_only();
static LINGER: Field = field("linger", structure!("": int("l_onoff"), int("l_linger")));
static FILTER: Field = field("prog", SOCKET_FILTER).flattened();
static MEMBERSHIP: Field = field(
    "mreq",
    structure!("ip_mreq": ipv4("imr_multiaddr"), ipv4("imr_interface")),
)
.flattened();
static MEMBERSHIP6: Field = field(
    "mreq",
    structure!("": field("ipv6mr_multiaddr", Type::Chars(16, Content::Ipv6)).label(""),
    interface("ipv6mr_interface")),
)
.flattened();

/// An option's decoded value. JSON has its text form under `attr`, beside the raw integer or bytes.
const fn also(ty: Type) -> Field {
    field("attr", ty).flattened()
}

static GROUP: Field =
    also(structure!("": interface("gr_interface"), field("gr_group", SOCKADDR).at(8, 4)));
static PACKET_GROUP: Field = also(structure!("packet_mreq": interface("mr_ifindex"),
    choice_in("mr_type", U16, &choices!("PACKET_MR_", if_packet: PACKET_MR_MULTICAST, PACKET_MR_PROMISC, PACKET_MR_ALLMULTI, PACKET_MR_UNICAST)),
    uint16("mr_alen"), field("mr_address", Type::Shown(&Type::Chars(8, Content::Hardware), &LINK_ADDRESS))));
static LINK_ADDRESS: Custom = Custom {
    width: None,
    plan: no_plan,
    decode: |reader, field, scope| {
        let span = scope.span().take(reader.member(scope, "mr_alen") as usize);
        reader.push(
            &field.name,
            Value::Bytes {
                span,
                content: Content::Hardware,
                cut: false,
            },
        );
    },
    yields: &[],
};

static ICMP_TYPES: Choices = choices!(Unknown::Decimal, general: ICMP_ECHOREPLY = 0, ICMP_DEST_UNREACH = 3, ICMP_SOURCE_QUENCH = 4,
    ICMP_REDIRECT = 5, ICMP_ECHO = 8, ICMP_TIME_EXCEEDED = 11, ICMP_PARAMETERPROB = 12, ICMP_TIMESTAMP = 13, ICMP_TIMESTAMPREPLY = 14,
    ICMP_INFO_REQUEST = 15, ICMP_INFO_REPLY = 16, ICMP_ADDRESS = 17, ICMP_ADDRESSREPLY = 18);
static ICMP_SET: Custom = Custom {
    width: Some(U32),
    plan: no_plan,
    decode: |reader, _, scope| {
        static COMPLEMENT: Field = ELEMENT.label("~").text_only();
        let set = reader.number(scope, U32) as u32;
        let (name, set) = if set.count_ones() > 16 {
            (&COMPLEMENT.name, !set)
        } else {
            (&IN_TEXT.name, set)
        };
        reader.group(name, Group::Set, |reader| {
            for kind in (0..32).filter(|kind| set >> kind & 1 != 0) {
                reader.push(
                    &Name::NONE,
                    Value::Number(kind, Notation::Choice(&ICMP_TYPES)),
                );
            }
        });
    },
    yields: &[],
};

static NOTHING: Flags = Flags {
    constants: &[],
    rest: Rest::Silent,
};
static PORT_RANGE: [BitField; 3] = [
    optional_part("", 0xffff, Notation::Unsigned, ""),
    BitField {
        before: "..",
        mask: 0,
        shift: 0,
        notation: Notation::Flags(&NOTHING),
        after: "",
        shown_if_zero: true,
    },
    optional_part("", 0xffff_0000, Notation::Unsigned, ""),
];

static GIVEN: [(u32, &[u32], Field); 11] = [
    (SOL_SOCKET, &[SO_LINGER], LINGER),
    (
        SOL_SOCKET,
        &[SO_ATTACH_FILTER, SO_ATTACH_REUSEPORT_CBPF],
        FILTER,
    ),
    (SOL_IP, &[IP_ADD_MEMBERSHIP, IP_DROP_MEMBERSHIP], MEMBERSHIP),
    (
        SOL_IPV6,
        &[
            IPV6_ADD_MEMBERSHIP,
            IPV6_DROP_MEMBERSHIP,
            IPV6_JOIN_ANYCAST,
            IPV6_LEAVE_ANYCAST,
        ],
        MEMBERSHIP6,
    ),
    (SOL_IP, &[MCAST_JOIN_GROUP, MCAST_LEAVE_GROUP], GROUP),
    (SOL_IPV6, &[MCAST_JOIN_GROUP, MCAST_LEAVE_GROUP], GROUP),
    (
        SOL_PACKET,
        &[PACKET_ADD_MEMBERSHIP, PACKET_DROP_MEMBERSHIP],
        PACKET_GROUP,
    ),
    (
        SOL_PACKET,
        &[PACKET_RX_RING, PACKET_TX_RING],
        also(uniform!("tpacket_req", uint: tp_block_size tp_block_nr tp_frame_size tp_frame_nr)),
    ),
    (SOL_SOCKET, &[SO_TXREHASH], REHASH),
    (SOL_IP, &[IP_LOCAL_PORT_RANGE], PORTS),
    (SOL_RAW, &[1], ICMP),
];
static TAKEN: [(u32, &[u32], Field); 8] = [
    (
        SOL_SOCKET,
        &[SO_ERROR],
        number("error", I32, Notation::Errno),
    ),
    (SOL_SOCKET, &[SO_LINGER], LINGER),
    (SOL_SOCKET, &[SO_PEERCRED], field("ucred", UCRED)),
    (
        SOL_PACKET,
        &[PACKET_STATISTICS],
        also(uniform!("tpacket_stats_v3", uint: tp_packets tp_drops tp_freeze_q_cnt)),
    ),
    (
        SOL_IP,
        &[IP_PROTOCOL],
        choice("", &IP_PROTOCOLS).text_only(),
    ),
    (SOL_SOCKET, &[SO_TXREHASH], REHASH),
    (SOL_IP, &[IP_LOCAL_PORT_RANGE], PORTS),
    (SOL_RAW, &[1], ICMP),
];
static REHASH: Field = choice(
    "",
    &choices!(Unknown::DecimalFamily("SOCK_TXREHASH_"), general: SOCK_TXREHASH_DISABLED = 0,
    SOCK_TXREHASH_ENABLED = 1, SOCK_TXREHASH_DEFAULT = 255),
)
.text_only();
static PORTS: Field =
    number("", U32, Notation::Explained(&Notation::Packed(&PORT_RANGE))).text_only();
static ICMP: Field = custom("", &ICMP_SET).text_only();

/// The size of the largest decoded option value, apart from those for multicast groups.
const TYPED_SIZE: usize = 20;

/// The `SOL_SOCKET` options whose value is not always an `int`.
const NO_INTEGERS: [u32; 30] = [
    0,
    SO_TYPE,
    SO_ERROR,
    SO_LINGER,
    SO_PEERCRED,
    SO_RCVTIMEO_OLD,
    SO_SNDTIMEO_OLD,
    SO_SECURITY_AUTHENTICATION,
    SO_SECURITY_ENCRYPTION_TRANSPORT,
    SO_SECURITY_ENCRYPTION_NETWORK,
    SO_BINDTODEVICE,
    SO_ATTACH_FILTER,
    SO_PEERNAME,
    SO_PEERSEC,
    SO_PROTOCOL,
    SO_DOMAIN,
    SO_MAX_PACING_RATE,
    SO_BPF_EXTENSIONS,
    SO_ATTACH_BPF,
    SO_ATTACH_REUSEPORT_CBPF,
    SO_ATTACH_REUSEPORT_EBPF,
    SO_MEMINFO,
    SO_COOKIE,
    SO_PEERGROUPS,
    SO_TXTIME,
    SO_BINDTOIFINDEX,
    SO_RCVTIMEO_NEW,
    SO_SNDTIMEO_NEW,
    SO_NETNS_COOKIE,
    SO_BUF_LOCK,
];

const fn value<const OUT: bool>() -> Custom {
    const fn source(out: bool) -> (Flow, Len) {
        if out {
            (Flow::Out, Len::Behind(4))
        } else {
            (Flow::In, Len::Int(4))
        }
    }
    static YIELDS: [&Field; 12] = [
        &INTEGER,
        &BYTES,
        &TIMEOUT,
        &LINGER,
        &FILTER,
        &MEMBERSHIP,
        &GROUP,
        &PACKET_GROUP,
        &GIVEN[7].2,
        &TAKEN[0].2,
        &TAKEN[2].2,
        &TAKEN[3].2,
    ];
    Custom {
        width: Some(ULong),
        plan: |compiler, frame| {
            if OUT && compiler.phase == CallPhase::Entry {
                compiler.keep_room(4);
            }
            compiler.during(source(OUT).0, |compiler| {
                let len = compiler.len(source(OUT).1, frame);
                compiler.copy(3, len, compiler.detail.bytes().max(TYPED_SIZE));
                match OUT {
                    true => plan_attached_filter(compiler, len),
                    false => plan_large(compiler, len),
                }
            });
        },
        decode: |reader, _, scope| {
            if OUT && (reader.args[1] as u32, reader.args[2] as u32) == (SOL_SOCKET, SO_GET_FILTER)
            {
                return push_attached_filter(reader, scope);
            }
            let len = reader.len(source(OUT).1, scope);
            reader.follow(&INTEGER.name, source(OUT).0, reader.args[3], |reader| {
                push_value(reader, OUT, len as usize)
            });
        },
        yields: &YIELDS,
    }
}

static SET: Custom = value::<false>();
static GOT: Custom = value::<true>();

/// Captures the option values that are longer than [`TYPED_SIZE`], or that contain pointers.
fn plan_large(compiler: &mut Compiler, len: Register) {
    let (level, option) = (compiler.low_half(1), compiler.low_half(2));
    for (on, options, field) in &GIVEN {
        let size = field.ty.size(compiler.abi);
        for &wanted in *options {
            compiler.unless(op::JUMP_UNLESS_EQUAL, option, wanted.into(), |compiler| {
                compiler.unless(op::JUMP_UNLESS_EQUAL, level, (*on).into(), |compiler| {
                    compiler.unless(op::JUMP_IF_BELOW, len, size as u64, |compiler| {
                        if size > TYPED_SIZE {
                            compiler.copy_fixed(3, size);
                        }
                        compiler.value(&field.ty, PlanPosition::at(3));
                    });
                });
            });
        }
    }
}

/// For `SO_GET_FILTER`, the option's length counts instructions, and not bytes.
fn plan_attached_filter(compiler: &mut Compiler, count: Register) {
    let option = compiler.low_half(2);
    compiler.unless(
        op::JUMP_UNLESS_EQUAL,
        option,
        SO_GET_FILTER.into(),
        |compiler| {
            let level = compiler.low_half(1);
            compiler.unless(
                op::JUMP_UNLESS_EQUAL,
                level,
                SOL_SOCKET.into(),
                |compiler| {
                    let bounds = (SOCKET_STEP.size(compiler.abi), compiler.detail.elements());
                    compiler.array(3, count, bounds, |_, _| {});
                },
            );
        },
    );
}

fn push_attached_filter(reader: &mut ArgumentReader, scope: Scope) {
    // With a length of 0, the syscall only stores the number of instructions.
    static STEPS: Field = array_out("prog", &SOCKET_STEP, Len::Behind(4))
        .flattened()
        .followed_if(|call, scope| {
            call.success().is_none() || call.len(Len::Behind(4), scope) != 0
        });
    reader.value(&STEPS, &STEPS.ty, scope);
}

fn push_value(reader: &mut ArgumentReader, out: bool, len: usize) -> Option<()> {
    let (level, option, address) = (reader.args[1] as u32, reader.args[2] as u32, reader.args[3]);
    let span = reader.some(address, len)?;
    let is_torn = ArgumentReader::is_torn(address, span, len);
    let table: &[_] = if out { &TAKEN } else { &GIVEN };
    let typed = table
        .iter()
        .find(|typed| typed.0 == level && typed.1.contains(&option))
        .map(|typed| &typed.2);
    let is_integer = level == SOL_NETLINK
        || level == SOL_SOCKET && option <= SO_INQ && !NO_INTEGERS.contains(&option);
    let start = reader.mark();
    let typed = typed.filter(|_| (level, option) != (SOL_IP, IP_LOCAL_PORT_RANGE) || len == 4);
    match typed.map(|field| (field, field.ty.size(reader.abi))) {
        _ if out && len == 0 || len > i32::MAX as usize => {
            reader.push(&IN_TEXT.name, Value::Unfilled(address))
        }
        Some((field, size)) if size <= span.len() || out && len >= 4 && size > 4 && !is_torn => {
            reader.pointee(field, &field.ty, span.take(size));
            if !matches!(field.name.key, "" | "attr") {
                return Some(());
            }
        }
        // An older recording captured too little of the value to decode it.
        Some((_, size)) if size <= len && !is_torn => {}
        None if out && (level, option) == (SOL_NETLINK, NETLINK_LIST_MEMBERSHIPS) => {
            reader.elements(&IN_TEXT.name, &UINT, span, len as u64 / 4);
        }
        None if !is_integer => {}
        None if len >= 4 && span.len() < 4 => return None,
        None if len >= 4 => reader.pointee(&IN_TEXT, &INT, span),
        _ if out => reader.shown_bytes(&IN_TEXT.name, span, Content::Binary),
        _ => reader.push(&IN_TEXT.name, Value::Unfilled(address)),
    }
    let [integer, bytes] = if reader.mark() == start {
        [&INTEGER, &BYTES]
    } else {
        IN_JSON.each_ref()
    };
    let is_name = matches!(
        (level, option),
        (SOL_SOCKET, SO_BINDTODEVICE) | (SOL_TCP, TCP_CONGESTION | TCP_ULP)
    );
    if len == 4 && span.len() == 4 && !is_name {
        reader.pointee(integer, &INT, span);
    } else if reader
        .buffer(&bytes.name, address, len as u64, Content::Data)
        .is_none()
    {
        reader.push(&bytes.name, Value::Unreadable(address));
    }
    if level == SOL_SOCKET
        && matches!(option, SO_RCVTIMEO_OLD | SO_SNDTIMEO_OLD)
        && span.len() >= TIMEVAL.size(reader.abi)
    {
        reader.value_in(&TIMEOUT, span);
    }
    Some(())
}

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("setsockopt", NETWORK, &[fd("fd"), choice("level", &OPTION_LEVELS), TO_SET, custom("", &SET).at(3, 3), int("optlen")]),
    call("getsockopt", NETWORK, &[fd("fd"), choice("level", &OPTION_LEVELS), TO_GET, custom("", &GOT).at(3, 3), buffer_size("optlen", &INT)]),
];
