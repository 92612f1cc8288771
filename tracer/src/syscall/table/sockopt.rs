//! Socket options.

use linux_raw_sys::net::*;

use super::{sockaddr::ipv4, time::TIMEVAL, vocabulary::*};

pub static LEVELS: Choices = choices!("SOL_", net: SOL_SOCKET, SOL_TCP, SOL_IP, SOL_IPV6, SOL_UDP, SOL_ICMPV6, SOL_SCTP, SOL_UDPLITE,
    SOL_RAW, SOL_PACKET, SOL_DCCP, SOL_NETLINK, SOL_TIPC, SOL_BLUETOOTH, SOL_RDS, SOL_ALG, SOL_KCM, SOL_TLS, SOL_XDP, SOL_MPTCP, SOL_SMC);
static SOCKET: Choices = choices!("SO_", net: SO_DEBUG, SO_REUSEADDR, SO_TYPE, SO_ERROR, SO_DONTROUTE, SO_BROADCAST, SO_SNDBUF,
    SO_RCVBUF, SO_SNDBUFFORCE, SO_RCVBUFFORCE, SO_KEEPALIVE, SO_OOBINLINE, SO_NO_CHECK, SO_PRIORITY, SO_LINGER, SO_BSDCOMPAT,
    SO_REUSEPORT, SO_PASSCRED, SO_PEERCRED, SO_RCVLOWAT, SO_SNDLOWAT, SO_RCVTIMEO_OLD, SO_SNDTIMEO_OLD, SO_BINDTODEVICE,
    SO_ATTACH_FILTER, SO_DETACH_FILTER, SO_PEERNAME, SO_ACCEPTCONN, SO_PEERSEC, SO_PASSSEC, SO_MARK, SO_PROTOCOL, SO_DOMAIN,
    SO_RXQ_OVFL, SO_WIFI_STATUS, SO_PEEK_OFF, SO_NOFCS, SO_LOCK_FILTER, SO_SELECT_ERR_QUEUE, SO_BUSY_POLL, SO_MAX_PACING_RATE,
    SO_BPF_EXTENSIONS, SO_INCOMING_CPU, SO_ATTACH_BPF, SO_ATTACH_REUSEPORT_CBPF, SO_ATTACH_REUSEPORT_EBPF, SO_CNX_ADVICE,
    SO_MEMINFO, SO_INCOMING_NAPI_ID, SO_COOKIE, SO_PEERGROUPS, SO_ZEROCOPY, SO_TXTIME, SO_BINDTOIFINDEX, SO_TIMESTAMP_OLD,
    SO_TIMESTAMPNS_OLD, SO_TIMESTAMPING_OLD, SO_TIMESTAMP_NEW, SO_TIMESTAMPNS_NEW, SO_TIMESTAMPING_NEW, SO_RCVTIMEO_NEW,
    SO_SNDTIMEO_NEW, SO_DETACH_REUSEPORT_BPF, SO_PREFER_BUSY_POLL, SO_BUSY_POLL_BUDGET, SO_NETNS_COOKIE, SO_BUF_LOCK,
    SO_RESERVE_MEM, SO_TXREHASH, SO_RCVMARK, SO_PASSPIDFD, SO_PEERPIDFD, SO_RCVPRIORITY, SO_PASSRIGHTS, SO_INQ);
pub static IP: Choices = choices!("IP_", net: IP_TOS, IP_TTL, IP_HDRINCL, IP_OPTIONS, IP_ROUTER_ALERT, IP_RECVOPTS, IP_RETOPTS, IP_PKTINFO,
    IP_PKTOPTIONS, IP_MTU_DISCOVER, IP_RECVERR, IP_RECVTTL, IP_RECVTOS, IP_MTU, IP_FREEBIND, IP_IPSEC_POLICY, IP_XFRM_POLICY,
    IP_PASSSEC, IP_TRANSPARENT, IP_ORIGDSTADDR, IP_MINTTL, IP_NODEFRAG, IP_CHECKSUM, IP_BIND_ADDRESS_NO_PORT, IP_RECVFRAGSIZE,
    IP_RECVERR_RFC4884, IP_MULTICAST_IF, IP_MULTICAST_TTL, IP_MULTICAST_LOOP, IP_ADD_MEMBERSHIP, IP_DROP_MEMBERSHIP,
    IP_UNBLOCK_SOURCE, IP_BLOCK_SOURCE, IP_ADD_SOURCE_MEMBERSHIP, IP_DROP_SOURCE_MEMBERSHIP, IP_MSFILTER, MCAST_JOIN_GROUP,
    MCAST_BLOCK_SOURCE, MCAST_UNBLOCK_SOURCE, MCAST_LEAVE_GROUP, MCAST_JOIN_SOURCE_GROUP, MCAST_LEAVE_SOURCE_GROUP,
    MCAST_MSFILTER, IP_MULTICAST_ALL, IP_UNICAST_IF, IP_LOCAL_PORT_RANGE, IP_PROTOCOL, SO_ORIGINAL_DST);
pub static IPV6: Choices = choices!("IPV6_", net: IPV6_V6ONLY, IPV6_ADDRFORM, IPV6_2292PKTINFO, IPV6_CHECKSUM, IPV6_2292HOPLIMIT,
    IPV6_NEXTHOP, IPV6_FLOWINFO, IPV6_UNICAST_HOPS, IPV6_MULTICAST_IF, IPV6_MULTICAST_HOPS, IPV6_MULTICAST_LOOP,
    IPV6_ADD_MEMBERSHIP, IPV6_DROP_MEMBERSHIP, IPV6_ROUTER_ALERT, IPV6_MTU_DISCOVER, IPV6_MTU, IPV6_RECVERR, IPV6_JOIN_ANYCAST,
    IPV6_LEAVE_ANYCAST, IPV6_MULTICAST_ALL, IPV6_RECVERR_RFC4884, IPV6_FLOWLABEL_MGR, IPV6_FLOWINFO_SEND, IPV6_HDRINCL,
    MCAST_JOIN_GROUP, MCAST_LEAVE_GROUP, IPV6_RECVPKTINFO, IPV6_PKTINFO, IPV6_RECVHOPLIMIT, IPV6_HOPLIMIT, IPV6_RECVHOPOPTS,
    IPV6_HOPOPTS, IPV6_RTHDRDSTOPTS, IPV6_RECVRTHDR, IPV6_RTHDR, IPV6_RECVDSTOPTS, IPV6_DSTOPTS, IPV6_RECVPATHMTU, IPV6_PATHMTU,
    IPV6_DONTFRAG, IPV6_RECVTCLASS, IPV6_TCLASS, IPV6_AUTOFLOWLABEL, IPV6_ADDR_PREFERENCES, IPV6_MINHOPCOUNT, IPV6_ORIGDSTADDR,
    IPV6_TRANSPARENT, IPV6_UNICAST_IF, IPV6_RECVFRAGSIZE, IPV6_FREEBIND);
static TCP: Choices = choices!("TCP_", net: TCP_NODELAY, TCP_MAXSEG, TCP_CORK, TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT, TCP_SYNCNT,
    TCP_LINGER2, TCP_DEFER_ACCEPT, TCP_WINDOW_CLAMP, TCP_INFO, TCP_QUICKACK, TCP_CONGESTION, TCP_MD5SIG, TCP_THIN_LINEAR_TIMEOUTS,
    TCP_THIN_DUPACK, TCP_USER_TIMEOUT, TCP_REPAIR, TCP_REPAIR_QUEUE, TCP_QUEUE_SEQ, TCP_REPAIR_OPTIONS, TCP_FASTOPEN, TCP_TIMESTAMP,
    TCP_NOTSENT_LOWAT, TCP_CC_INFO, TCP_SAVE_SYN, TCP_SAVED_SYN, TCP_REPAIR_WINDOW, TCP_FASTOPEN_CONNECT, TCP_ULP, TCP_MD5SIG_EXT,
    TCP_FASTOPEN_KEY, TCP_FASTOPEN_NO_COOKIE, TCP_ZEROCOPY_RECEIVE, TCP_INQ, TCP_TX_DELAY, TCP_IS_MPTCP, TCP_RTO_MAX_MS,
    TCP_RTO_MIN_US, TCP_DELACK_MAX_US);
pub static UDP: Choices = choices!("UDP_", net: UDP_CORK = 1, UDP_ENCAP = 100, UDP_NO_CHECK6_TX = 101, UDP_NO_CHECK6_RX = 102, UDP_SEGMENT = 103, UDP_GRO = 104);
static NETLINK: Choices = choices!("NETLINK_", netlink: NETLINK_ADD_MEMBERSHIP, NETLINK_DROP_MEMBERSHIP, NETLINK_PKTINFO,
    NETLINK_BROADCAST_ERROR, NETLINK_NO_ENOBUFS, NETLINK_LISTEN_ALL_NSID, NETLINK_LIST_MEMBERSHIPS, NETLINK_CAP_ACK,
    NETLINK_EXT_ACK, NETLINK_GET_STRICT_CHK);
static PACKET: Choices = choices!("PACKET_", if_packet: PACKET_ADD_MEMBERSHIP, PACKET_DROP_MEMBERSHIP, PACKET_RX_RING, PACKET_STATISTICS,
    PACKET_COPY_THRESH, PACKET_AUXDATA, PACKET_ORIGDEV, PACKET_VERSION, PACKET_HDRLEN, PACKET_RESERVE, PACKET_TX_RING, PACKET_LOSS,
    PACKET_VNET_HDR, PACKET_TIMESTAMP, PACKET_FANOUT, PACKET_QDISC_BYPASS, PACKET_IGNORE_OUTGOING);
static TLS: Choices =
    choices!("TLS_", net: TLS_TX = 1, TLS_RX = 2, TLS_TX_ZEROCOPY_RO = 3, TLS_RX_EXPECT_NO_PAD = 4);
pub static UNNAMED: Choices = Choices {
    constants: &[],
    unknown: Unknown::Decimal,
};

static OPTION: Field = switch!(Len::Int(1), u32::MAX;
    [SOL_SOCKET] => [choice("optname", &SOCKET)],
    [SOL_TCP] => [choice("optname", &TCP)],
    [SOL_IP] => [choice("optname", &IP)],
    [SOL_IPV6] => [choice("optname", &IPV6)],
    [SOL_UDP] => [choice("optname", &UDP)],
    [SOL_NETLINK] => [choice("optname", &NETLINK)],
    [SOL_PACKET] => [choice("optname", &PACKET)],
    [SOL_TLS] => [choice("optname", &TLS)],
    _ => [choice("optname", &UNNAMED)],
);

pub static UCRED: Type = structure!("": int("pid"), integer("uid", Id), integer("gid", Id));
pub static FILTER: Type = structure!("sock_fprog": integer("len", U16), address("filter"));

static INTEGER: Field = int("optval");
static BYTES: Field = bytes_in("buf", Len::Result);
/// strace leaves a timeout as bytes, and so does our text.
static TIMEOUT: Field = field("timeout", TIMEVAL).json_only();
/// The values that are neither an integer nor mere bytes, by level and option.
static TYPED: [(u32, &[u32], Field); 6] = [
    (
        SOL_SOCKET,
        &[SO_ERROR],
        number("error", I32, Notation::Errno),
    ),
    (
        SOL_SOCKET,
        &[SO_LINGER],
        field("linger", structure!("": int("l_onoff"), int("l_linger"))),
    ),
    (SOL_SOCKET, &[SO_PEERCRED], field("ucred", UCRED)),
    (
        SOL_SOCKET,
        &[SO_ATTACH_FILTER, SO_ATTACH_REUSEPORT_CBPF],
        field("prog", FILTER).flattened(),
    ),
    (
        SOL_IP,
        &[IP_ADD_MEMBERSHIP, IP_DROP_MEMBERSHIP],
        field(
            "mreq",
            structure!("ip_mreq": ipv4("imr_multiaddr"), ipv4("imr_interface")),
        )
        .flattened(),
    ),
    (
        SOL_IPV6,
        &[IPV6_ADD_MEMBERSHIP, IPV6_DROP_MEMBERSHIP],
        field(
            "mreq",
            structure!("ipv6_mreq":
        field("ipv6mr_multiaddr", Type::Chars(16, Content::Ipv6)), int("ipv6mr_ifindex")),
        )
        .flattened(),
    ),
];
/// The size of the largest of them.
const TYPED_SIZE: usize = 20;

const fn value<const OUT: bool>() -> Custom {
    const fn source(out: bool) -> (Flow, Len) {
        if out {
            (Flow::Out, Len::Behind(4))
        } else {
            (Flow::In, Len::Int(4))
        }
    }
    static YIELDS: [&Field; 8] = [
        &INTEGER,
        &BYTES,
        &TIMEOUT,
        &TYPED[0].2,
        &TYPED[1].2,
        &TYPED[2].2,
        &TYPED[3].2,
        &TYPED[4].2,
    ];
    Custom {
        width: Some(ULong),
        plan: |compiler, frame| {
            if OUT && compiler.moment == Moment::Entry {
                compiler.keep_room(4);
            }
            compiler.during(source(OUT).0, |compiler| {
                let len = compiler.len(source(OUT).1, frame);
                compiler.copy(3, len, compiler.detail.bytes().max(TYPED_SIZE));
            });
        },
        decode: |reader, _, scope| {
            let len = reader.len(source(OUT).1, scope);
            reader.follow(&INTEGER.name, source(OUT).0, reader.args[3], |reader| {
                push_value(reader, len)
            });
        },
        yields: &YIELDS,
    }
}
static SET: Custom = value::<false>();
static GOT: Custom = value::<true>();

fn push_value(reader: &mut ArgumentReader, len: u64) -> Option<()> {
    let (level, option, address) = (reader.args[1] as u32, reader.args[2] as u32, reader.args[3]);
    let typed = TYPED
        .iter()
        .find(|typed| typed.0 == level && typed.1.contains(&option))
        .map(|typed| &typed.2);
    let is_name = matches!(
        (level, option),
        (SOL_SOCKET, SO_BINDTODEVICE) | (SOL_TCP, TCP_CONGESTION | TCP_ULP)
    );
    let fits = |field: &&Field| len >= field.ty.size(reader.abi) as u64;
    let is_timeout = level == SOL_SOCKET
        && matches!(option, SO_RCVTIMEO_OLD | SO_SNDTIMEO_OLD)
        && fits(&&TIMEOUT);
    match typed
        .filter(fits)
        .or((len == 4 && !is_name).then_some(&INTEGER))
    {
        Some(field) => reader.pointee(
            field,
            &field.ty,
            reader.whole(address, field.ty.size(reader.abi))?,
        ),
        None => reader.buffer(&BYTES.name, address, len, Content::Data)?,
    }
    if let Some(timeout) = reader
        .whole(address, TIMEVAL.size(reader.abi))
        .filter(|_| is_timeout)
    {
        reader.value_in(&TIMEOUT, timeout);
    }
    Some(())
}

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("setsockopt", NETWORK, &[fd("fd"), choice("level", &LEVELS), OPTION, custom("", &SET).at(3, 3), int("optlen")]),
    call("getsockopt", NETWORK, &[fd("fd"), choice("level", &LEVELS), OPTION, custom("", &GOT).at(3, 3), updated("optlen", &INT)]),
];
