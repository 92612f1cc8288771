//! Socket addresses.

use linux_raw_sys::net::*;

use super::vocabulary::*;

pub static FAMILIES: Choices = choices!("AF_", net: AF_UNSPEC, AF_UNIX, AF_INET, AF_INET6, AF_NETLINK, AF_PACKET, AF_AX25, AF_IPX,
    AF_APPLETALK, AF_NETROM, AF_BRIDGE, AF_ATMPVC, AF_X25, AF_ROSE, AF_DECnet, AF_NETBEUI, AF_SECURITY, AF_KEY, AF_ASH, AF_ECONET,
    AF_ATMSVC, AF_RDS, AF_SNA, AF_IRDA, AF_PPPOX, AF_WANPIPE, AF_LLC, AF_IB = 27, AF_MPLS = 28, AF_CAN, AF_TIPC, AF_BLUETOOTH,
    AF_IUCV, AF_RXRPC, AF_ISDN, AF_PHONET, AF_IEEE802154, AF_CAIF, AF_ALG, AF_NFC, AF_VSOCK, AF_KCM, AF_QIPCRTR, AF_SMC, AF_XDP, AF_MCTP);
pub static IP_PROTOCOLS: Choices = choices!("IPPROTO_", net: IPPROTO_IP = 0, IPPROTO_ICMP = 1, IPPROTO_IGMP = 2, IPPROTO_IPIP = 4,
    IPPROTO_TCP = 6, IPPROTO_EGP = 8, IPPROTO_PUP = 12, IPPROTO_UDP = 17, IPPROTO_IDP = 22, IPPROTO_TP = 29, IPPROTO_DCCP = 33,
    IPPROTO_IPV6 = 41, IPPROTO_RSVP = 46, IPPROTO_GRE = 47, IPPROTO_ESP = 50, IPPROTO_AH = 51, IPPROTO_MTP = 92, IPPROTO_BEETPH = 94,
    IPPROTO_ENCAP = 98, IPPROTO_PIM = 103, IPPROTO_COMP = 108, IPPROTO_L2TP = 115, IPPROTO_SCTP = 132, IPPROTO_UDPLITE = 136,
    IPPROTO_MPLS = 137, IPPROTO_ETHERNET = 143, IPPROTO_AGGFRAG = 144, IPPROTO_RAW = 255, IPPROTO_SMC = 0x100, IPPROTO_MPTCP = 0x106,
    IPPROTO_ROUTING, IPPROTO_FRAGMENT, IPPROTO_ICMPV6, IPPROTO_NONE, IPPROTO_DSTOPTS, IPPROTO_MH);
pub static ETHERNET_TYPES: Choices = choices!("ETH_P_", if_ether: ETH_P_LOOP = 96, ETH_P_PUP = 0x200, ETH_P_PUPAT = 0x201,
    ETH_P_TSN = 0x22f0, ETH_P_ERSPAN2 = 0x22eb, ETH_P_IP = 0x800, ETH_P_X25 = 0x805, ETH_P_ARP = 0x806, ETH_P_BPQ = 0x8ff,
    ETH_P_IEEEPUP = 0xa00, ETH_P_IEEEPUPAT = 0xa01, ETH_P_BATMAN = 0x4305, ETH_P_DEC = 0x6000, ETH_P_DNA_DL = 0x6001,
    ETH_P_DNA_RC = 0x6002, ETH_P_DNA_RT = 0x6003, ETH_P_LAT = 0x6004, ETH_P_DIAG = 0x6005, ETH_P_CUST = 0x6006, ETH_P_SCA = 0x6007,
    ETH_P_TEB = 0x6558, ETH_P_RARP = 0x8035, ETH_P_ATALK = 0x809b, ETH_P_AARP = 0x80f3, ETH_P_8021Q = 0x8100, ETH_P_ERSPAN = 0x88be,
    ETH_P_IPX = 0x8137, ETH_P_IPV6 = 0x86dd, ETH_P_PAUSE = 0x8808, ETH_P_SLOW = 0x8809, ETH_P_WCCP = 0x883e, ETH_P_MPLS_UC = 0x8847,
    ETH_P_MPLS_MC = 0x8848, ETH_P_ATMMPOA = 0x884c, ETH_P_PPP_DISC = 0x8863, ETH_P_PPP_SES = 0x8864, ETH_P_LINK_CTL = 0x886c,
    ETH_P_8021AC = 0x8870, ETH_P_ATMFATE = 0x8884, ETH_P_PAE = 0x888e, ETH_P_PROFINET = 0x8892, ETH_P_REALTEK = 0x8899,
    ETH_P_AOE = 0x88a2, ETH_P_ETHERCAT = 0x88a4, ETH_P_8021AD = 0x88a8, ETH_P_802_EX1 = 0x88b5, ETH_P_MXLGSW = 0x88c3,
    ETH_P_PREAUTH = 0x88c7, ETH_P_TIPC = 0x88ca, ETH_P_LLDP = 0x88cc, ETH_P_MRP = 0x88e3, ETH_P_MACSEC = 0x88e5, ETH_P_8021AH = 0x88e7,
    ETH_P_MVRP = 0x88f5, ETH_P_1588 = 0x88f7, ETH_P_NCSI = 0x88f8, ETH_P_PRP = 0x88fb, ETH_P_CFM = 0x8902, ETH_P_FCOE = 0x8906,
    ETH_P_IBOE = 0x8915, ETH_P_TDLS = 0x890d, ETH_P_FIP = 0x8914, ETH_P_80221 = 0x8917, ETH_P_HSR = 0x892f, ETH_P_NSH = 0x894f,
    ETH_P_LOOPBACK = 0x9000, ETH_P_QINQ1 = 0x9100, ETH_P_QINQ2 = 0x9200, ETH_P_QINQ3 = 0x9300, ETH_P_YT921X = 0x9988,
    ETH_P_EDSA = 0xdada, ETH_P_DSA_8021Q = 0xdadb, ETH_P_DSA_A5PSW = 0xe001, ETH_P_IFE = 0xed3e, ETH_P_AF_IUCV = 0xfbfb,
    ETH_P_NXP_NETC = 0xfd3a, ETH_P_802_3 = 1, ETH_P_AX25 = 2, ETH_P_ALL = 3, ETH_P_802_2 = 4, ETH_P_SNAP = 5, ETH_P_DDCMP = 6,
    ETH_P_WAN_PPP = 7, ETH_P_PPP_MP = 8, ETH_P_LOCALTALK = 9, ETH_P_CAN = 12, ETH_P_CANFD = 13, ETH_P_CANXL = 14, ETH_P_PPPTALK = 16,
    ETH_P_TR_802_2 = 17, ETH_P_MOBITEX = 21, ETH_P_CONTROL = 22, ETH_P_IRDA = 23, ETH_P_ECONET = 24, ETH_P_HDLC = 25, ETH_P_ARCNET = 26,
    ETH_P_DSA = 27, ETH_P_TRAILER = 28, ETH_P_PHONET = 245, ETH_P_IEEE802154 = 246, ETH_P_CAIF = 247, ETH_P_XDSA = 248, ETH_P_MAP = 249,
    ETH_P_MCTP = 250, ETH_P_GRE_OSI = 254);
pub static HARDWARE: Choices = choices!("ARPHRD_", if_arp: ARPHRD_NETROM = 0, ARPHRD_ETHER = 1, ARPHRD_EETHER = 2, ARPHRD_AX25 = 3,
    ARPHRD_PRONET = 4, ARPHRD_CHAOS = 5, ARPHRD_IEEE802 = 6, ARPHRD_ARCNET = 7, ARPHRD_APPLETLK = 8, ARPHRD_DLCI = 15, ARPHRD_ATM = 19,
    ARPHRD_METRICOM = 23, ARPHRD_IEEE1394 = 24, ARPHRD_EUI64 = 27, ARPHRD_INFINIBAND = 32, ARPHRD_SLIP = 0x100, ARPHRD_CSLIP = 0x101,
    ARPHRD_SLIP6 = 0x102, ARPHRD_CSLIP6 = 0x103, ARPHRD_RSRVD = 0x104, ARPHRD_ADAPT = 0x108, ARPHRD_ROSE = 0x10e, ARPHRD_X25 = 0x10f,
    ARPHRD_HWX25 = 0x110, ARPHRD_CAN = 0x118, ARPHRD_MCTP = 0x122, ARPHRD_PPP = 0x200, ARPHRD_CISCO = 0x201, ARPHRD_LAPB = 0x204,
    ARPHRD_DDCMP = 0x205, ARPHRD_RAWHDLC = 0x206, ARPHRD_RAWIP = 0x207, ARPHRD_TUNNEL = 0x300, ARPHRD_TUNNEL6 = 0x301,
    ARPHRD_FRAD = 0x302, ARPHRD_SKIP = 0x303, ARPHRD_LOOPBACK = 0x304, ARPHRD_LOCALTLK = 0x305, ARPHRD_FDDI = 0x306, ARPHRD_BIF = 0x307,
    ARPHRD_SIT = 0x308, ARPHRD_IPDDP = 0x309, ARPHRD_IPGRE = 0x30a, ARPHRD_PIMREG = 0x30b, ARPHRD_HIPPI = 0x30c, ARPHRD_ASH = 0x30d,
    ARPHRD_ECONET = 0x30e, ARPHRD_IRDA = 0x30f, ARPHRD_FCPP = 0x310, ARPHRD_FCAL = 0x311, ARPHRD_FCPL = 0x312, ARPHRD_FCFABRIC = 0x313,
    ARPHRD_IEEE802_TR = 0x320, ARPHRD_IEEE80211 = 0x321, ARPHRD_IEEE80211_PRISM = 0x322, ARPHRD_IEEE80211_RADIOTAP = 0x323,
    ARPHRD_IEEE802154 = 0x324, ARPHRD_IEEE802154_MONITOR = 0x325, ARPHRD_PHONET = 0x334, ARPHRD_PHONET_PIPE = 0x335,
    ARPHRD_CAIF = 0x336, ARPHRD_IP6GRE = 0x337, ARPHRD_NETLINK = 0x338, ARPHRD_6LOWPAN = 0x339, ARPHRD_VSOCKMON = 0x33a,
    ARPHRD_VOID = 0xffff, ARPHRD_NONE = 0xfffe);
static PACKET_TYPES: Choices = choices!("PACKET_", if_packet: PACKET_HOST, PACKET_BROADCAST, PACKET_MULTICAST, PACKET_OTHERHOST,
    PACKET_OUTGOING, PACKET_LOOPBACK, PACKET_USER, PACKET_KERNEL);
static CONTEXTS: Choices = choices!(Unknown::Hex, net: VMADDR_CID_ANY = u32::MAX, VMADDR_CID_HYPERVISOR = 0, VMADDR_CID_LOCAL = 1, VMADDR_CID_HOST = 2);

/// The name of a Unix socket: a path, or an abstract name, which starts with a NUL.
static UNIX_NAME: Custom = Custom {
    width: None,
    plan: no_plan,
    decode: |reader, field, scope| {
        let span = scope.span().take(108);
        let (span, content) = match reader.bytes(span) {
            [] => return,
            [0, ..] => (span.skip(1), Content::Abstract),
            _ => (reader.up_to_nul(span), Content::Label),
        };
        let name = if content == Content::Abstract {
            &ABSTRACT.name
        } else {
            &field.name
        };
        reader.push(
            name,
            Value::Bytes {
                span,
                content,
                cut: false,
            },
        );
    },
    yields: &[&chars("", 108), &ABSTRACT],
};
static ABSTRACT: Field = chars("sun_abstract", 107).label("sun_path=");

pub const fn ipv4(key: &'static str) -> Field {
    field(key, Type::Chars(4, Content::Ipv4))
}

const fn port(key: &'static str) -> Field {
    number(key, Big16, Notation::Wrapped("htons"))
}

/// Whether a socket address is at least as long as its family requires.
fn is_whole(reader: &ArgumentReader, address: Scope) -> bool {
    let least = match reader.number_in(address.parent, U16) as u32 {
        AF_INET | AF_VSOCK => 16,
        AF_INET6 | AF_ALG => 24,
        AF_NETLINK | AF_PACKET => 12,
        _ => 0,
    };
    address.parent.len() >= least
}

/// Whether an IPv6 address is link-local, so that its scope is an interface.
fn is_on_link(reader: &ArgumentReader, address: Scope) -> bool {
    let start = reader.number_in(address.parent.skip(8), Big16);
    start & 0xffc0 == 0xfe80 || start & 0xff0f == 0xff02
}

static LINK_ADDRESS: Custom = Custom {
    width: None,
    plan: no_plan,
    decode: |reader, field, scope| {
        let len = reader.member(scope, "sll_halen");
        reader.elements(
            &field.name,
            &Type::Number(U8, Notation::Mask(2)),
            scope.span(),
            len,
        );
    },
    yields: &[],
};

const RAW_ADDRESS: Field = field("sa_data", Type::Chars(126, Content::Data))
    .flattened()
    .at(2, 2);

pub static SOCKADDR: Type = structure!("": choice_in("sa_family", U16, &FAMILIES), switch!(Len::Member("sa_family"), u32::MAX;
    [AF_INET] => (place([padding(2), port("sin_port"), ipv4("sin_addr")])),
    [AF_UNIX] => (place([padding(2), custom("sun_path", &UNIX_NAME), padding(108)])),
    [AF_INET6] => (place([padding(2), port("sin6_port"), number("sin6_flowinfo", Big32, Notation::Wrapped("htonl")),
        field("sin6_addr", Type::Chars(16, Content::Ipv6)).label(""), interface("sin6_scope_id").when(is_on_link),
        uint("sin6_scope_id").at(24, 24).when(|reader, address| !is_on_link(reader, address))])),
    [AF_NETLINK] => (place([padding(2), hex("nl_pad", U16).text_only().unless_zero(), int("nl_pid"), number("nl_groups", U32, Notation::Mask(8))])),
    [AF_PACKET] => (place([padding(2), number("sll_protocol", Big16, Notation::NetworkChoice(&ETHERNET_TYPES)), interface("sll_ifindex"),
        choice_in("sll_hatype", U16, &HARDWARE).text_only(), choice_in("sll_pkttype", U8, &PACKET_TYPES).text_only(),
        uint8("sll_halen").text_only(),
        custom("sll_addr", &LINK_ADDRESS).text_only().when(|reader, address| reader.member(address, "sll_halen") != 0),
        field("sll_addr", Type::Chars(6, Content::Hardware)).json_only().when(|reader, address| reader.member(address, "sll_halen") == 6)])),
    [AF_VSOCK] => [choice_in("svm_cid", U32, &CONTEXTS).at(8, 8), number("svm_port", U32, Notation::Special(&PORTS)).at(4, 4),
        flags_in("svm_flags", U8, &VSOCK_FLAGS).text_only().at(12, 12)],
    [AF_ALG] => (place([padding(2), chars("salg_type", 14).text_only(), hex32("salg_feat").text_only(), hex32("salg_mask").text_only(),
        chars("salg_name", 64).flattened()])),
    _ => [RAW_ADDRESS],
).when(is_whole), RAW_ADDRESS.when(|reader, address| !is_whole(reader, address)));

static PORTS: Choices = choices!(Unknown::Hex, net: VMADDR_PORT_ANY = u32::MAX);
static VSOCK_FLAGS: Flags = flags!("VMADDR_FLAG_", net: VMADDR_FLAG_TO_HOST = 1);
