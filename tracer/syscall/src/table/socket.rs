//! Creating and connecting sockets, and sending and receiving through them.

use linux_raw_sys::net::{AF_BLUETOOTH, AF_CAN, AF_INET, AF_INET6, AF_NETLINK, AF_PACKET, AF_SMC};
use rtrace_ebpf::plan::plan_flag;

use super::{
    message::{MESSAGE_FLAGS, MESSAGE_IN, MESSAGE_OUT, MESSAGES_IN, MESSAGES_OUT},
    netlink::{self, PROTOCOLS as NETLINK_PROTOCOLS},
    netlink_plan,
    open::PAIR,
    sockaddr::{ETHERNET_TYPES, FAMILIES, IP_PROTOCOLS, SOCKADDR},
    time::{TIMESPEC, TIMESPEC64},
    vocabulary::*,
};
use crate::indirect::SOCKETCALL;

static TYPES: Flags = flags!("SOCK_", net: SOCK_STREAM & 0xf, SOCK_DGRAM & 0xf, SOCK_RAW & 0xf, SOCK_RDM & 0xf, SOCK_SEQPACKET & 0xf,
    SOCK_DCCP & 0xf = 6, SOCK_PACKET & 0xf = 10, SOCK_CLOEXEC = libc::O_CLOEXEC, SOCK_NONBLOCK = libc::O_NONBLOCK);

static PROTOCOL: Field = switch!(Len::Int(0), u32::MAX;
    [AF_INET, AF_INET6] => [choice("protocol", &IP_PROTOCOLS)],
    [AF_CAN] => [choice("protocol", &choices!("CAN_", net: CAN_RAW = 1, CAN_BCM = 2, CAN_TP16 = 3, CAN_TP20 = 4, CAN_MCNET = 5,
        CAN_ISOTP = 6, CAN_J1939 = 7))],
    [AF_BLUETOOTH] => [choice("protocol", &choices!("BTPROTO_", net: BTPROTO_L2CAP = 0, BTPROTO_HCI = 1, BTPROTO_SCO = 2, BTPROTO_RFCOMM = 3,
        BTPROTO_BNEP = 4, BTPROTO_CMTP = 5, BTPROTO_HIDP = 6, BTPROTO_AVDTP = 7))],
    [AF_SMC] => [choice("protocol", &choices!("SMCPROTO_", net: SMCPROTO_SMC = 0, SMCPROTO_SMC6 = 1))],
    [AF_NETLINK] => [choice("protocol", &NETLINK_PROTOCOLS)],
    [AF_PACKET] => [number("protocol", Big16, Notation::NetworkChoice(&ETHERNET_TYPES))],
    _ => [choice_in("protocol", U32, &Choices { constants: &[], unknown: Unknown::Decimal })],
);

/// The data that the second argument points to. On a netlink socket it is decoded as messages.
const fn payload<const OUT: bool>() -> Custom {
    const fn source(out: bool) -> (Flow, Len) {
        if out {
            (Flow::Out, Len::ResultUpTo(2))
        } else {
            (Flow::In, Len::Arg(2))
        }
    }
    static YIELDS: [&Field; 2] = [&bytes_in("", Len::Result), &netlink::HEADERS];
    Custom {
        width: Some(ULong),
        plan: |compiler, frame| {
            compiler.during(source(OUT).0, |compiler| {
                let len = compiler.len(source(OUT).1, frame);
                netlink_plan::plan_data(compiler, 1, len);
            });
        },
        decode: |reader, field, scope| {
            let (address, len) = (reader.args[1], reader.len(source(OUT).1, scope));
            reader.follow(&field.name, source(OUT).0, address, |reader| {
                reader.dump(address, len, None);
                netlink::data(reader, field, address, len)
            });
        },
        yields: &YIELDS,
    }
}
static SENT: Custom = payload::<false>();
static RECEIVED: Custom = payload::<true>();

/// An address that the kernel fills in, and the length that the argument `len` points to.
const fn peer(len: u8) -> [Field; 2] {
    [
        sized_out("sockaddr", &SOCKADDR, Len::Behind(len)),
        updated("addrlen", &INT),
    ]
}

/// Declares the remark on the time that remains of `recvmmsg`'s timeout.
macro_rules! left {
    ($time:ident) => {{
        static LEFT: [Field; 1] = [output("left", &$time).label("left ").at(4, 4).unless_zero()];
        static REMARK: Custom = Custom {
            width: None,
            plan: |compiler, _| compiler.arguments(&LEFT, 0),
            decode: |reader, _, _| _ = reader.arguments(&LEFT, 0),
            yields: &[&LEFT[0]],
        };
        Returns::Remarked(&REMARK)
    }};
}

const SOCKET: Field = fd("fd");
const FLAGS: Field = flags("flags", &MESSAGE_FLAGS);
const DOMAIN: Field = choice("domain", &FAMILIES);

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("socketcall", DESC, &[int("call"), address("argp")]).on_i386(SOCKETCALL),
    call("socket", NETWORK, &[DOMAIN, flags("type", &TYPES), PROTOCOL]).opens(),
    call("socketpair", NETWORK, &[DOMAIN, flags("type", &TYPES), PROTOCOL, output("fds", &PAIR).at(3, 3)]),
    call("bind", NETWORK, &[SOCKET, sized_in("sockaddr", &SOCKADDR, Len::Int(2)), int("addrlen")]),
    call("connect", NETWORK, &[SOCKET, sized_in("sockaddr", &SOCKADDR, Len::Int(2)), int("addrlen")]),
    call("listen", NETWORK, &[SOCKET, int("backlog")]),
    call("accept", NETWORK, &[SOCKET, peer(2)[0], peer(2)[1]]).opens().marked(plan_flag::ACCEPTS),
    call("accept4", NETWORK, &[SOCKET, peer(2)[0], peer(2)[1], flags("flags", &flags!("SOCK_", net: SOCK_CLOEXEC = libc::O_CLOEXEC, SOCK_NONBLOCK = libc::O_NONBLOCK))]).opens().marked(plan_flag::ACCEPTS),
    call("getsockname", NETWORK, &[SOCKET, peer(2)[0], peer(2)[1]]),
    call("getpeername", NETWORK, &[SOCKET, peer(2)[0], peer(2)[1]]),
    call("shutdown", NETWORK, &[SOCKET, choice("how", &choices!("SHUT_", net: SHUT_RD, SHUT_WR, SHUT_RDWR))]),
    call("send", NETWORK, &[SOCKET, custom("buf", &SENT), size("size"), FLAGS]).writes(),
    call("recv", NETWORK, &[SOCKET, custom("buf", &RECEIVED), size("size"), FLAGS]).reads(),
    call("sendto", NETWORK, &[SOCKET, custom("buf", &SENT), size("size"), FLAGS, sized_in("sockaddr", &SOCKADDR, Len::Int(5)), int("addrlen")]).writes(),
    call("recvfrom", NETWORK, &[SOCKET, custom("buf", &RECEIVED), size("size"), FLAGS, peer(5)[0], peer(5)[1]]).reads(),
    call("sendmsg", NETWORK, &[SOCKET, custom("msg", &MESSAGE_IN), FLAGS]).writes(),
    call("recvmsg", NETWORK, &[SOCKET, custom("msg", &MESSAGE_OUT), FLAGS]).reads(),
    call("sendmmsg", NETWORK, &[SOCKET, custom("msgvec", &MESSAGES_IN), uint("n"), FLAGS]).writes(),
    call("recvmmsg", NETWORK, &[SOCKET, custom("msgvec", &MESSAGES_OUT), uint("n"), FLAGS, input("timeout", &TIMESPEC)]).reads().returns(left!(TIMESPEC)),
    call("recvmmsg_time64", NETWORK, &[SOCKET, custom("msgvec", &MESSAGES_OUT), uint("n"), FLAGS, input("timeout", &TIMESPEC64)]).reads().returns(left!(TIMESPEC64)),
];
