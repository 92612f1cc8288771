//! Socket addresses.

use linux_raw_sys::net::*;

use super::vocabulary::*;

pub static FAMILIES: Choices = choices!("AF_", net: AF_UNSPEC, AF_UNIX, AF_INET, AF_INET6, AF_NETLINK, AF_PACKET, AF_AX25, AF_IPX,
    AF_APPLETALK, AF_NETROM, AF_BRIDGE, AF_ATMPVC, AF_X25, AF_ROSE, AF_DECnet, AF_NETBEUI, AF_SECURITY, AF_KEY, AF_ASH, AF_ECONET,
    AF_ATMSVC, AF_RDS, AF_SNA, AF_IRDA, AF_PPPOX, AF_WANPIPE, AF_LLC, AF_IB = 27, AF_MPLS = 28, AF_CAN, AF_TIPC, AF_BLUETOOTH,
    AF_IUCV, AF_RXRPC, AF_ISDN, AF_PHONET, AF_IEEE802154, AF_CAIF, AF_ALG, AF_NFC, AF_VSOCK, AF_KCM, AF_QIPCRTR, AF_SMC, AF_XDP, AF_MCTP);
pub static ETHERNET_TYPES: Choices = choices!("ETH_P_", if_ether: ETH_P_ALL, ETH_P_IP, ETH_P_IPV6, ETH_P_ARP, ETH_P_RARP,
    ETH_P_8021Q, ETH_P_8021AD, ETH_P_LLDP, ETH_P_PAE, ETH_P_PPP_DISC, ETH_P_PPP_SES, ETH_P_MPLS_UC, ETH_P_1588, ETH_P_802_2, ETH_P_802_3);
pub static HARDWARE: Choices = choices!("ARPHRD_", if_arp: ARPHRD_NETROM, ARPHRD_ETHER, ARPHRD_LOOPBACK, ARPHRD_INFINIBAND, ARPHRD_PPP,
    ARPHRD_TUNNEL, ARPHRD_TUNNEL6, ARPHRD_SIT, ARPHRD_IPGRE, ARPHRD_CAN, ARPHRD_IEEE80211, ARPHRD_NETLINK, ARPHRD_NONE, ARPHRD_VOID);
static PACKET_TYPES: Choices = choices!("PACKET_", if_packet: PACKET_HOST, PACKET_BROADCAST, PACKET_MULTICAST, PACKET_OTHERHOST,
    PACKET_OUTGOING, PACKET_LOOPBACK, PACKET_USER, PACKET_KERNEL);
static CONTEXTS: Choices = choices!(Unknown::Hex, net: VMADDR_CID_ANY = u32::MAX, VMADDR_CID_HYPERVISOR = 0, VMADDR_CID_LOCAL = 1, VMADDR_CID_HOST = 2);

/// A path, or after a NUL a name that is in no directory.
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

pub static SOCKADDR: Type = structure!("": choice_in("sa_family", U16, &FAMILIES), switch!(Len::Member("sa_family"), u32::MAX;
    [AF_INET] => (place([padding(2), port("sin_port"), ipv4("sin_addr")])),
    [AF_UNIX] => (place([padding(2), custom("sun_path", &UNIX_NAME), padding(108)])),
    [AF_INET6] => (place([padding(2), port("sin6_port"), number("sin6_flowinfo", Big32, Notation::Wrapped("htonl")),
        field("sin6_addr", Type::Chars(16, Content::Ipv6)).label(""), uint("sin6_scope_id")])),
    [AF_NETLINK] => (place([padding(4), int("nl_pid"), number("nl_groups", U32, Notation::Mask(8))])),
    [AF_PACKET] => (place([padding(2), number("sll_protocol", Big16, Notation::NetworkChoice(&ETHERNET_TYPES)), int("sll_ifindex"),
        choice_in("sll_hatype", U16, &HARDWARE).text_only(), choice_in("sll_pkttype", U8, &PACKET_TYPES).text_only(),
        integer("sll_halen", U8).text_only(),
        field("sll_addr", Type::Chars(6, Content::Hardware)).when(|reader, address| reader.member(address, "sll_halen") == 6)])),
    [AF_VSOCK] => (reorder(place([padding(4), number("svm_port", U32, Notation::Offset), choice_in("svm_cid", U32, &CONTEXTS)]), &["svm_cid"])),
    [AF_ALG] => (place([padding(2), chars("salg_type", 14).text_only(), hex("salg_feat", U32).text_only(),
        hex("salg_mask", U32).text_only(), chars("salg_name", 64).flattened()])),
    _ => (place([padding(2), field("sa_data", Type::Chars(126, Content::Data)).flattened()])),
));
