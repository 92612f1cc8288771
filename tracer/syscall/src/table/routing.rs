//! The bodies of rtnetlink messages: addresses, routes, neighbours, rules and queues.

use super::{
    attributes::*,
    links::{LINK, LINK_ATTRIBUTES, STATISTIC_ATTRIBUTES, STATISTICS},
    sockaddr::{FAMILIES, IP_PROTOCOLS},
    vocabulary::*,
};

pub static TYPES: Choices = choices!("RTM_", netlink: NLMSG_NOOP, NLMSG_ERROR, NLMSG_DONE, NLMSG_OVERRUN, RTM_NEWLINK = 16,
    RTM_DELLINK = 17, RTM_GETLINK = 18, RTM_SETLINK = 19, RTM_NEWADDR = 20, RTM_DELADDR = 21, RTM_GETADDR = 22, RTM_NEWROUTE = 24,
    RTM_DELROUTE = 25, RTM_GETROUTE = 26, RTM_NEWNEIGH = 28, RTM_DELNEIGH = 29, RTM_GETNEIGH = 30, RTM_NEWRULE = 32, RTM_DELRULE = 33,
    RTM_GETRULE = 34, RTM_NEWQDISC = 36, RTM_DELQDISC = 37, RTM_GETQDISC = 38, RTM_NEWTCLASS = 40, RTM_DELTCLASS = 41,
    RTM_GETTCLASS = 42, RTM_NEWTFILTER = 44, RTM_DELTFILTER = 45, RTM_GETTFILTER = 46, RTM_NEWACTION = 48, RTM_DELACTION = 49,
    RTM_GETACTION = 50, RTM_NEWPREFIX = 52, RTM_NEWMULTICAST = 56, RTM_DELMULTICAST = 57, RTM_GETMULTICAST = 58, RTM_NEWANYCAST = 60,
    RTM_DELANYCAST = 61, RTM_GETANYCAST = 62, RTM_NEWNEIGHTBL = 64, RTM_GETNEIGHTBL = 66, RTM_SETNEIGHTBL = 67, RTM_NEWNDUSEROPT = 68,
    RTM_NEWADDRLABEL = 72, RTM_DELADDRLABEL = 73, RTM_GETADDRLABEL = 74, RTM_GETDCB = 78, RTM_SETDCB = 79, RTM_NEWNETCONF = 80,
    RTM_DELNETCONF = 81, RTM_GETNETCONF = 82, RTM_NEWMDB = 84, RTM_DELMDB = 85, RTM_GETMDB = 86, RTM_NEWNSID = 88, RTM_DELNSID = 89,
    RTM_GETNSID = 90, RTM_NEWSTATS = 92, RTM_GETSTATS = 94, RTM_SETSTATS = 95, RTM_NEWCACHEREPORT = 96, RTM_NEWCHAIN = 100,
    RTM_DELCHAIN = 101, RTM_GETCHAIN = 102, RTM_NEWNEXTHOP = 104, RTM_DELNEXTHOP = 105, RTM_GETNEXTHOP = 106, RTM_NEWLINKPROP = 108,
    RTM_DELLINKPROP = 109, RTM_GETLINKPROP = 110, RTM_NEWVLAN = 112, RTM_DELVLAN = 113, RTM_GETVLAN = 114, RTM_NEWNEXTHOPBUCKET = 116,
    RTM_DELNEXTHOPBUCKET = 117, RTM_GETNEXTHOPBUCKET = 118, RTM_NEWTUNNEL = 120, RTM_DELTUNNEL = 121, RTM_GETTUNNEL = 122);

/// The fixed header and the attributes of each kind of message. Each kind has four consecutive
/// message types, and is listed by the first.
pub static BODIES: [(u32, Field, Field); 17] = [
    body("RTM_NEWLINK", LINK, LINK_ATTRIBUTES),
    body("RTM_NEWSTATS", STATISTICS, STATISTIC_ATTRIBUTES),
    body("RTM_NEWADDR", ADDRESS_HEADER, ADDRESS_ATTRIBUTES),
    body("RTM_NEWMULTICAST", ADDRESS_HEADER, ADDRESS_ATTRIBUTES),
    body("RTM_NEWANYCAST", ADDRESS_HEADER, ADDRESS_ATTRIBUTES),
    body("RTM_NEWROUTE", ROUTE, ROUTE_ATTRIBUTES),
    body("RTM_NEWNEIGH", NEIGHBOUR, NEIGHBOUR_ATTRIBUTES),
    body("RTM_NEWRULE", RULE, RULE_ATTRIBUTES),
    body("RTM_NEWQDISC", QUEUE, QUEUE_ATTRIBUTES),
    body("RTM_NEWTCLASS", QUEUE, QUEUE_ATTRIBUTES),
    body("RTM_NEWTFILTER", QUEUE, QUEUE_ATTRIBUTES),
    body("RTM_NEWCHAIN", QUEUE, QUEUE_ATTRIBUTES),
    body("RTM_NEWNEXTHOP", NEXT_HOP, NEXT_HOP_ATTRIBUTES),
    body("RTM_NEWADDRLABEL", LABEL, LABEL_ATTRIBUTES),
    body(
        "RTM_NEWCACHEREPORT",
        structure!("rtgenmsg": choice_in("rtgen_family", U8, &REPORTERS)),
        Type::Shown(&REPORTS[0], &REPORT),
    ),
    body(
        "RTM_NEWNETCONF",
        structure!("netconfmsg": family("ncm_family")),
        SETTINGS,
    ),
    body(
        "RTM_NEWNSID",
        structure!("rtgenmsg": family("rtgen_family")),
        NAMESPACE,
    ),
];

const fn body(first: &str, header: Type, attributes: Type) -> (u32, Field, Field) {
    (TYPES.value(first), field("", header), field("", attributes))
}

pub const fn family(key: &'static str) -> Field {
    choice_in(key, U8, &FAMILIES)
}

static SCOPES: Choices = choices!(Unknown::Hex, general: RT_SCOPE_UNIVERSE = 0, RT_SCOPE_SITE = 200, RT_SCOPE_LINK = 253,
    RT_SCOPE_HOST = 254, RT_SCOPE_NOWHERE = 255);
static TABLES: Choices = choices!(Unknown::Hex, general: RT_TABLE_UNSPEC = 0, RT_TABLE_COMPAT = 252, RT_TABLE_DEFAULT = 253,
    RT_TABLE_MAIN = 254, RT_TABLE_LOCAL = 255);
static ORIGINS: Choices = choices!("RTPROT_", general: RTPROT_UNSPEC = 0, RTPROT_REDIRECT = 1, RTPROT_KERNEL = 2, RTPROT_BOOT = 3,
    RTPROT_STATIC = 4, RTPROT_GATED = 8, RTPROT_RA = 9, RTPROT_MRT = 10, RTPROT_ZEBRA = 11, RTPROT_BIRD = 12, RTPROT_DNROUTED = 13,
    RTPROT_XORP = 14, RTPROT_NTK = 15, RTPROT_DHCP = 16, RTPROT_MROUTED = 17, RTPROT_KEEPALIVED = 18, RTPROT_BABEL = 42,
    RTPROT_OVN = 84, RTPROT_OPENR = 99, RTPROT_BGP = 186, RTPROT_ISIS = 187, RTPROT_OSPF = 188, RTPROT_RIP = 189, RTPROT_EIGRP = 192);
static KINDS: Choices = choices!("RTN_", general: RTN_UNSPEC = 0, RTN_UNICAST = 1, RTN_LOCAL = 2, RTN_BROADCAST = 3, RTN_ANYCAST = 4,
    RTN_MULTICAST = 5, RTN_BLACKHOLE = 6, RTN_UNREACHABLE = 7, RTN_PROHIBIT = 8, RTN_THROW = 9, RTN_NAT = 10, RTN_XRESOLVE = 11);
static SERVICE: Flags = flags!("IPTOS_", general: IPTOS_LOWDELAY = 0x10, IPTOS_THROUGHPUT = 8, IPTOS_RELIABILITY = 4, IPTOS_MINCOST = 2);

const PROTOCOL: Type = choice_in("", U8, &IP_PROTOCOLS).ty;
const FLOW_LABEL: Type = Type::Number(Big32, Notation::Wrapped("htonl"));

static ADDRESS_FLAGS: Flags = flags!("IFA_F_", general: IFA_F_SECONDARY = 1, IFA_F_NODAD = 2, IFA_F_OPTIMISTIC = 4, IFA_F_DADFAILED = 8,
    IFA_F_HOMEADDRESS = 0x10, IFA_F_DEPRECATED = 0x20, IFA_F_TENTATIVE = 0x40, IFA_F_PERMANENT = 0x80, IFA_F_MANAGETEMPADDR = 0x100,
    IFA_F_NOPREFIXROUTE = 0x200, IFA_F_MCAUTOJOIN = 0x400, IFA_F_STABLE_PRIVACY = 0x800);
static ADDRESS_HEADER: Type = structure!("ifaddrmsg": family("ifa_family"), uint8("ifa_prefixlen"), flags_in("ifa_flags", U8, &ADDRESS_FLAGS),
    choice_in("ifa_scope", U8, &SCOPES), interface("ifa_index"));
static ADDRESS_NAMES: Choices = choices!("IFA_", general: IFA_UNSPEC = 0, IFA_ADDRESS = 1, IFA_LOCAL = 2, IFA_LABEL = 3,
    IFA_BROADCAST = 4, IFA_ANYCAST = 5, IFA_CACHEINFO = 6, IFA_MULTICAST = 7, IFA_FLAGS = 8, IFA_RT_PRIORITY = 9,
    IFA_TARGET_NETNSID = 10, IFA_PROTO = 11, IFA_MC_USERS = 12);
static ADDRESS_ATTRIBUTES: Type = attributes!(ADDRESS_NAMES:
    [IFA_ADDRESS, IFA_LOCAL, IFA_BROADCAST, IFA_ANYCAST, IFA_MULTICAST] => NETWORK_ADDRESS,
    [IFA_LABEL] => TEXT,
    [IFA_CACHEINFO] => uniform!("ifa_cacheinfo", uint: ifa_prefered ifa_valid cstamp tstamp),
    [IFA_FLAGS] => flags("", &ADDRESS_FLAGS).ty,
    [IFA_RT_PRIORITY] => UINT,
    [IFA_TARGET_NETNSID] => INT,
);

static ROUTE_FLAGS: Flags = flags!("RTM_F_", general: RTM_F_NOTIFY = 0x100, RTM_F_CLONED = 0x200, RTM_F_EQUALIZE = 0x400,
    RTM_F_PREFIX = 0x800, RTM_F_LOOKUP_TABLE = 0x1000, RTM_F_FIB_MATCH = 0x2000, RTM_F_OFFLOAD = 0x4000, RTM_F_TRAP = 0x8000,
    RTM_F_OFFLOAD_FAILED = 0x2000_0000);
static ROUTE: Type = structure!("rtmsg": family("rtm_family"), uint8("rtm_dst_len"), uint8("rtm_src_len"), flags_in("rtm_tos", U8, &SERVICE),
    choice_in("rtm_table", U8, &TABLES), choice_in("rtm_protocol", U8, &ORIGINS), choice_in("rtm_scope", U8, &SCOPES),
    choice_in("rtm_type", U8, &KINDS), flags("rtm_flags", &ROUTE_FLAGS));
static ROUTE_NAMES: Choices = choices!("RTA_", general: RTA_UNSPEC = 0, RTA_DST = 1, RTA_SRC = 2, RTA_IIF = 3, RTA_OIF = 4,
    RTA_GATEWAY = 5, RTA_PRIORITY = 6, RTA_PREFSRC = 7, RTA_METRICS = 8, RTA_MULTIPATH = 9, RTA_PROTOINFO = 10, RTA_FLOW = 11,
    RTA_CACHEINFO = 12, RTA_SESSION = 13, RTA_MP_ALGO = 14, RTA_TABLE = 15, RTA_MARK = 16, RTA_MFC_STATS = 17, RTA_VIA = 18,
    RTA_NEWDST = 19, RTA_PREF = 20, RTA_ENCAP_TYPE = 21, RTA_ENCAP = 22, RTA_EXPIRES = 23, RTA_PAD = 24, RTA_UID = 25,
    RTA_TTL_PROPAGATE = 26, RTA_IP_PROTO = 27, RTA_SPORT = 28, RTA_DPORT = 29, RTA_NH_ID = 30, RTA_FLOWLABEL = 31,
    RTA_DEL_REASON = 32);
static METRICS: Choices = choices!("RTAX_", general: RTAX_UNSPEC = 0, RTAX_LOCK = 1, RTAX_MTU = 2, RTAX_WINDOW = 3, RTAX_RTT = 4,
    RTAX_RTTVAR = 5, RTAX_SSTHRESH = 6, RTAX_CWND = 7, RTAX_ADVMSS = 8, RTAX_REORDERING = 9, RTAX_HOPLIMIT = 10, RTAX_INITCWND = 11,
    RTAX_FEATURES = 12, RTAX_RTO_MIN = 13, RTAX_INITRWND = 14, RTAX_QUICKACK = 15, RTAX_CC_ALGO = 16, RTAX_FASTOPEN_NO_COOKIE = 17);
static ENCAPSULATIONS: Choices = choices!("LWTUNNEL_ENCAP_", general: LWTUNNEL_ENCAP_NONE = 0, LWTUNNEL_ENCAP_MPLS = 1,
    LWTUNNEL_ENCAP_IP = 2, LWTUNNEL_ENCAP_ILA = 3, LWTUNNEL_ENCAP_IP6 = 4, LWTUNNEL_ENCAP_SEG6 = 5, LWTUNNEL_ENCAP_BPF = 6,
    LWTUNNEL_ENCAP_SEG6_LOCAL = 7, LWTUNNEL_ENCAP_RPL = 8, LWTUNNEL_ENCAP_IOAM6 = 9, LWTUNNEL_ENCAP_XFRM = 10);

macro_rules! route_attributes {
    ($($more:tt)*) => {
        attributes!(ROUTE_NAMES:
            [RTA_DST, RTA_SRC, RTA_GATEWAY, RTA_PREFSRC, RTA_NEWDST] => NETWORK_ADDRESS,
            [RTA_IIF, RTA_OIF] => INTERFACE,
            [RTA_PRIORITY, RTA_PROTOINFO, RTA_FLOW, RTA_MP_ALGO, RTA_MARK, RTA_UID, RTA_NH_ID] => UINT,
            [RTA_VIA] => VIA,
            [RTA_ENCAP_TYPE] => choice_in("", U16, &ENCAPSULATIONS).ty,
            $($more)*
        )
    };
}

static ROUTE_ATTRIBUTES: Type = route_attributes!(
    [RTA_TABLE] => choice_in("", U32, &TABLES).ty,
    [RTA_PREF, RTA_TTL_PROPAGATE, RTA_IP_PROTO] => U8_VALUE,
    [RTA_SPORT, RTA_DPORT] => U16_VALUE,
    [RTA_EXPIRES] => UINT64,
    [RTA_FLOWLABEL] => FLOW_LABEL,
    [RTA_CACHEINFO] => structure!("rta_cacheinfo": uint("rta_clntref"), uint("rta_lastuse"), uint("rta_expires"), uint("rta_error"),
        uint("rta_used"), hex32("rta_id"), uint("rta_ts"), uint("rta_tsage")),
    [RTA_MFC_STATS] => uniform!("rta_mfc_stats", uint64: mfcs_packets mfcs_bytes mfcs_wrong_if),
    [RTA_METRICS] => attributes!(METRICS:
        [RTAX_LOCK, RTAX_MTU, RTAX_WINDOW, RTAX_RTT, RTAX_RTTVAR, RTAX_SSTHRESH, RTAX_CWND, RTAX_ADVMSS, RTAX_REORDERING, RTAX_HOPLIMIT,
            RTAX_INITCWND, RTAX_FEATURES, RTAX_RTO_MIN, RTAX_INITRWND, RTAX_QUICKACK] => UINT,
        [RTAX_CC_ALGO] => TEXT),
    [RTA_MULTIPATH] => Type::Shown(&HOP, &HOPS),
);

static HOP_FLAGS: Flags = flags!("RTNH_F_", general: RTNH_F_DEAD = 1, RTNH_F_PERVASIVE = 2, RTNH_F_ONLINK = 4, RTNH_F_OFFLOAD = 8,
    RTNH_F_LINKDOWN = 0x10, RTNH_F_UNRESOLVED = 0x20, RTNH_F_TRAP = 0x40);
static HOP: Type = structure!("rtnexthop": uint16("rtnh_len"), flags_in("rtnh_flags", U8, &HOP_FLAGS), uint8("rtnh_hops"), interface("rtnh_ifindex"));
static HOP_ATTRIBUTES: Type = route_attributes!();
static HOPS: Custom = payload(|reader, _, scope| {
    push_records(
        reader,
        scope.span(),
        HOP.size(reader.abi),
        |reader, hop| reader.value(&ELEMENT, &HOP, Scope::memory(hop)),
        |reader, _, run| push_run(reader, &HOP_ATTRIBUTES, run, scope.parent),
    );
});

/// A gateway whose address family differs from the route's.
static VIA: Type =
    structure!("": choice_in("rtvia_family", U16, &FAMILIES), custom("rtvia_addr", &GATEWAY));
static GATEWAY: Custom = payload(|reader, field, scope| {
    static AS_CALL: Field = int("rtvia_addr").label("");
    let family = reader.member(scope, "rtvia_family");
    let name = if family == libc::AF_INET6 as u64 {
        &AS_CALL.name
    } else {
        &field.name
    };
    if !push_address(reader, name, family, scope.span()) && !scope.span().is_empty() {
        reader.shown_bytes(&field.name, scope.span(), Content::Binary);
    }
});

static STATES: Flags = flags!("NUD_", general: NUD_INCOMPLETE = 1, NUD_REACHABLE = 2, NUD_STALE = 4, NUD_DELAY = 8, NUD_PROBE = 0x10,
    NUD_FAILED = 0x20, NUD_NOARP = 0x40, NUD_PERMANENT = 0x80, NUD_NONE = 0);
static NEIGHBOUR_FLAGS: Flags = flags!("NTF_", general: NTF_USE = 1, NTF_SELF = 2, NTF_MASTER = 4, NTF_PROXY = 8,
    NTF_EXT_LEARNED = 0x10, NTF_OFFLOADED = 0x20, NTF_STICKY = 0x40, NTF_ROUTER = 0x80);
static NEIGHBOUR: Type = structure!("ndmsg": family("ndm_family"), interface("ndm_ifindex"), flags_in("ndm_state", U16, &STATES),
    flags_in("ndm_flags", U8, &NEIGHBOUR_FLAGS), choice_in("ndm_type", U8, &KINDS));
static FORWARDING: Choices =
    choices!("NFEA_", general: NFEA_UNSPEC = 0, NFEA_ACTIVITY_NOTIFY = 1, NFEA_DONT_REFRESH = 2);
static NOTICES: Flags =
    flags!("FDB_NOTIFY_", general: FDB_NOTIFY_BIT = 1, FDB_NOTIFY_INACTIVE_BIT = 2);
static NEIGHBOUR_NAMES: Choices = choices!("NDA_", general: NDA_UNSPEC = 0, NDA_DST = 1, NDA_LLADDR = 2, NDA_CACHEINFO = 3,
    NDA_PROBES = 4, NDA_VLAN = 5, NDA_PORT = 6, NDA_VNI = 7, NDA_IFINDEX = 8, NDA_MASTER = 9, NDA_LINK_NETNSID = 10, NDA_SRC_VNI = 11,
    NDA_PROTOCOL = 12, NDA_NH_ID = 13, NDA_FDB_EXT_ATTRS = 14, NDA_FLAGS_EXT = 15, NDA_NDM_STATE_MASK = 16, NDA_NDM_FLAGS_MASK = 17);
static NEIGHBOUR_ATTRIBUTES: Type = attributes!(NEIGHBOUR_NAMES:
    [NDA_DST] => NETWORK_ADDRESS,
    [NDA_LLADDR] => HARDWARE_ADDRESS,
    [NDA_CACHEINFO] => uniform!("nda_cacheinfo", uint: ndm_confirmed ndm_used ndm_updated ndm_refcnt),
    [NDA_PROBES, NDA_VNI, NDA_LINK_NETNSID, NDA_SRC_VNI, NDA_NH_ID] => UINT,
    [NDA_VLAN] => U16_VALUE,
    [NDA_PORT] => Type::Number(Big16, Notation::Wrapped("htons")),
    [NDA_IFINDEX, NDA_MASTER] => INTERFACE,
    [NDA_PROTOCOL] => PROTOCOL,
    [NDA_FLAGS_EXT] => Type::Number(U32, Notation::Flags(&flags!("NTF_EXT_", general: NTF_EXT_MANAGED = 1, NTF_EXT_LOCKED = 2,
    NTF_EXT_EXT_VALIDATED = 4))),
    [NDA_FDB_EXT_ATTRS] => attributes!(FORWARDING: [NFEA_ACTIVITY_NOTIFY] => Type::Number(U8, Notation::Flags(&NOTICES))),
    [NDA_NDM_STATE_MASK] => flags_in("", U16, &STATES).ty,
    [NDA_NDM_FLAGS_MASK] => flags_in("", U8, &NEIGHBOUR_FLAGS).ty,
);

static RULE_TABLES: Choices = Choices {
    constants: TABLES.constants,
    unknown: Unknown::Family("RT_TABLE_"),
};
static ACTIONS: Choices = choices!("FR_ACT_", general: FR_ACT_UNSPEC = 0, FR_ACT_TO_TBL = 1, FR_ACT_GOTO = 2, FR_ACT_NOP = 3,
    FR_ACT_RES3 = 4, FR_ACT_RES4 = 5, FR_ACT_BLACKHOLE = 6, FR_ACT_UNREACHABLE = 7, FR_ACT_PROHIBIT = 8);
static RULE_FLAGS: Flags = flags!("FIB_RULE_", general: FIB_RULE_PERMANENT = 1, FIB_RULE_INVERT = 2, FIB_RULE_UNRESOLVED = 4,
    FIB_RULE_IIF_DETACHED = 8, FIB_RULE_OIF_DETACHED = 0x10, FIB_RULE_FIND_SADDR = 0x1_0000);
static RULE: Type = structure!("fib_rule_hdr": family("family"), uint8("dst_len"), uint8("src_len"), flags_in("tos", U8, &SERVICE),
    choice_in("table", U8, &RULE_TABLES), padding(2), choice_in("action", U8, &ACTIONS), flags("flags", &RULE_FLAGS));
static RULE_NAMES: Choices = choices!("FRA_", general: FRA_UNSPEC = 0, FRA_DST = 1, FRA_SRC = 2, FRA_IIFNAME = 3, FRA_GOTO = 4,
    FRA_UNUSED2 = 5, FRA_PRIORITY = 6, FRA_UNUSED3 = 7, FRA_UNUSED4 = 8, FRA_UNUSED5 = 9, FRA_FWMARK = 10, FRA_FLOW = 11,
    FRA_TUN_ID = 12, FRA_SUPPRESS_IFGROUP = 13, FRA_SUPPRESS_PREFIXLEN = 14, FRA_TABLE = 15, FRA_FWMASK = 16, FRA_OIFNAME = 17,
    FRA_PAD = 18, FRA_L3MDEV = 19, FRA_UID_RANGE = 20, FRA_PROTOCOL = 21, FRA_IP_PROTO = 22, FRA_SPORT_RANGE = 23, FRA_DPORT_RANGE = 24,
    FRA_DSCP = 25, FRA_FLOWLABEL = 26, FRA_FLOWLABEL_MASK = 27, FRA_SPORT_MASK = 28, FRA_DPORT_MASK = 29, FRA_DSCP_MASK = 30);
static RULE_ATTRIBUTES: Type = attributes!(RULE_NAMES:
    [FRA_DST, FRA_SRC] => NETWORK_ADDRESS,
    [FRA_IIFNAME, FRA_OIFNAME] => TEXT,
    [FRA_GOTO, FRA_PRIORITY, FRA_FWMARK, FRA_FLOW, FRA_SUPPRESS_IFGROUP, FRA_SUPPRESS_PREFIXLEN, FRA_FWMASK] => UINT,
    [FRA_TABLE] => choice_in("", U32, &TABLES).ty,
    [FRA_L3MDEV, FRA_DSCP] => U8_VALUE,
    [FRA_UID_RANGE] => uniform!("fib_rule_uid_range", uint: start end),
    [FRA_SPORT_RANGE, FRA_DPORT_RANGE] => uniform!("fib_rule_port_range", uint16: start end),
    [FRA_PROTOCOL] => choice_in("", U8, &ORIGINS).ty,
    [FRA_IP_PROTO] => PROTOCOL,
    [FRA_FLOWLABEL, FRA_FLOWLABEL_MASK] => FLOW_LABEL,
    [FRA_SPORT_MASK, FRA_DPORT_MASK] => Type::Number(U16, Notation::Hex),
    [FRA_DSCP_MASK] => HEX8,
);

static QUEUE: Type = structure!("tcmsg": family("tcm_family"), interface("tcm_ifindex"), uint("tcm_handle"), uint("tcm_parent"), uint("tcm_info"));
static QUEUE_NAMES: Choices = choices!("TCA_", general: TCA_UNSPEC = 0, TCA_KIND = 1, TCA_OPTIONS = 2, TCA_STATS = 3, TCA_XSTATS = 4,
    TCA_RATE = 5, TCA_FCNT = 6, TCA_STATS2 = 7, TCA_STAB = 8, TCA_PAD = 9, TCA_DUMP_INVISIBLE = 10, TCA_CHAIN = 11, TCA_HW_OFFLOAD = 12,
    TCA_INGRESS_BLOCK = 13, TCA_EGRESS_BLOCK = 14, TCA_DUMP_FLAGS = 15, TCA_EXT_WARN_MSG = 16);
static QUEUE_COUNTERS: Choices = choices!("TCA_STATS_", general: TCA_STATS_UNSPEC = 0, TCA_STATS_BASIC = 1, TCA_STATS_RATE_EST = 2,
    TCA_STATS_QUEUE = 3, TCA_STATS_APP = 4, TCA_STATS_RATE_EST64 = 5, TCA_STATS_PAD = 6, TCA_STATS_BASIC_HW = 7, TCA_STATS_PKT64 = 8);
/// A 64-bit number that need not be aligned to eight bytes.
static PACKED: Custom = payload(|reader, field, scope| reader.value(field, &UINT64, scope));
static QUEUE_ATTRIBUTES: Type = attributes!(QUEUE_NAMES:
    [TCA_KIND, TCA_EXT_WARN_MSG] => TEXT,
    [TCA_HW_OFFLOAD] => U8_VALUE,
    [TCA_CHAIN, TCA_INGRESS_BLOCK, TCA_EGRESS_BLOCK] => UINT,
    [TCA_STATS] => structure!("tc_stats": uint64("bytes"), uint("packets"), uint("drops"), uint("overlimits"), uint("bps"), uint("pps"),
        uint("qlen"), uint("backlog")),
    [TCA_STATS2] => attributes!(QUEUE_COUNTERS:
        [TCA_STATS_BASIC, TCA_STATS_BASIC_HW] => structure!("": field("bytes", Type::Shown(&Type::Chars(8, Content::Binary), &PACKED)), uint("packets")),
        [TCA_STATS_RATE_EST] => uniform!("gnet_stats_rate_est", uint: bps pps),
        [TCA_STATS_RATE_EST64] => uniform!("gnet_stats_rate_est64", uint64: bps pps),
        [TCA_STATS_QUEUE] => uniform!("gnet_stats_queue", uint: qlen backlog drops requeues overlimits),
        [TCA_STATS_PKT64] => UINT64),
);

static SETTING_NAMES: Choices = choices!("NETCONFA_", general: NETCONFA_UNSPEC = 0, NETCONFA_IFINDEX = 1, NETCONFA_FORWARDING = 2,
    NETCONFA_RP_FILTER = 3, NETCONFA_MC_FORWARDING = 4, NETCONFA_PROXY_NEIGH = 5, NETCONFA_IGNORE_ROUTES_WITH_LINKDOWN = 6,
    NETCONFA_INPUT = 7, NETCONFA_BC_FORWARDING = 8, NETCONFA_FORCE_FORWARDING = 9);
static SETTINGS: Type = attributes!(SETTING_NAMES:
    [NETCONFA_IFINDEX] => INTERFACE,
    [NETCONFA_FORWARDING, NETCONFA_RP_FILTER, NETCONFA_MC_FORWARDING, NETCONFA_PROXY_NEIGH, NETCONFA_IGNORE_ROUTES_WITH_LINKDOWN,
        NETCONFA_INPUT, NETCONFA_BC_FORWARDING, NETCONFA_FORCE_FORWARDING] => INT,
);

static NAMESPACE_NAMES: Choices = choices!("NETNSA_", general: NETNSA_NONE = 0, NETNSA_NSID = 1, NETNSA_PID = 2, NETNSA_FD = 3,
    NETNSA_TARGET_NSID = 4, NETNSA_CURRENT_NSID = 5);
static NAMESPACE: Type = attributes!(NAMESPACE_NAMES: [NETNSA_NSID, NETNSA_FD, NETNSA_TARGET_NSID, NETNSA_CURRENT_NSID] => INT, [NETNSA_PID] => UINT);

static NEXT_HOP: Type = structure!("nhmsg": family("nh_family"), choice_in("nh_scope", U8, &SCOPES), choice_in("nh_protocol", U8, &ORIGINS),
    hex("resvd", U8).unless_zero(), flags("nh_flags", &HOP_FLAGS));
static NEXT_HOP_NAMES: Choices = choices!("NHA_", general: NHA_UNSPEC = 0, NHA_ID = 1, NHA_GROUP = 2, NHA_GROUP_TYPE = 3,
    NHA_BLACKHOLE = 4, NHA_OIF = 5, NHA_GATEWAY = 6, NHA_ENCAP_TYPE = 7, NHA_ENCAP = 8, NHA_GROUPS = 9, NHA_MASTER = 10, NHA_FDB = 11,
    NHA_RES_GROUP = 12, NHA_RES_BUCKET = 13, NHA_OP_FLAGS = 14, NHA_GROUP_STATS = 15, NHA_HW_STATS_ENABLE = 16, NHA_HW_STATS_USED = 17,
    NHA_DST_PORT = 18);
static GROUP_NAMES: Choices = choices!("NHA_RES_GROUP_", general: NHA_RES_GROUP_PAD = 0, NHA_RES_GROUP_BUCKETS = 1,
    NHA_RES_GROUP_IDLE_TIMER = 2, NHA_RES_GROUP_UNBALANCED_TIMER = 3, NHA_RES_GROUP_UNBALANCED_TIME = 4);
static BUCKET_NAMES: Choices = choices!("NHA_RES_BUCKET_", general: NHA_RES_BUCKET_PAD = 0, NHA_RES_BUCKET_INDEX = 1,
    NHA_RES_BUCKET_IDLE_TIME = 2, NHA_RES_BUCKET_NH_ID = 3);
static GROUP_MEMBER: Type = structure!("nexthop_grp": uint("id"), uint8("weight"), uint8("weight_high"), hex("resvd2", U16).unless_zero());
static NEXT_HOP_ATTRIBUTES: Type = attributes!(NEXT_HOP_NAMES:
    [NHA_ID, NHA_BLACKHOLE, NHA_GROUPS, NHA_FDB] => UINT,
    [NHA_OIF, NHA_MASTER] => INTERFACE,
    [NHA_GATEWAY] => NETWORK_ADDRESS,
    [NHA_GROUP] => several(&GROUP_MEMBER),
    [NHA_GROUP_TYPE] => Type::Number(U16, Notation::Choice(&choices!("NEXTHOP_GRP_TYPE_", general: NEXTHOP_GRP_TYPE_MPATH = 0,
    NEXTHOP_GRP_TYPE_RES = 1))),
    [NHA_ENCAP_TYPE] => choice_in("", U16, &ENCAPSULATIONS).ty,
    [NHA_RES_GROUP] => attributes!(GROUP_NAMES: [NHA_RES_GROUP_BUCKETS] => U16_VALUE,
        [NHA_RES_GROUP_IDLE_TIMER, NHA_RES_GROUP_UNBALANCED_TIMER, NHA_RES_GROUP_UNBALANCED_TIME] => TICKS),
    [NHA_RES_BUCKET] => attributes!(BUCKET_NAMES: [NHA_RES_BUCKET_INDEX] => U16_VALUE, [NHA_RES_BUCKET_IDLE_TIME] => TICKS,
        [NHA_RES_BUCKET_NH_ID] => UINT),
);

static LABEL: Type = structure!("ifaddrlblmsg": family("ifal_family"), uint8("ifal_prefixlen").at(2, 2), uint8("ifal_flags"),
    interface("ifal_index"), uint("ifal_seq"));
static LABEL_NAMES: Choices = choices!("IFAL_", general: IFAL_ADDRESS = 1, IFAL_LABEL = 2);
static LABEL_ATTRIBUTES: Type =
    attributes!(LABEL_NAMES: [IFAL_ADDRESS] => NETWORK_ADDRESS, [IFAL_LABEL] => UINT);

/// The address families, plus the two that multicast routing uses for IPv4 and IPv6.
static REPORTERS: Choices = Choices {
    constants: &joined::<48>(
        FAMILIES.constants,
        constants!(general: RTNL_FAMILY_IPMR = 128, RTNL_FAMILY_IP6MR = 129),
    ),
    unknown: Unknown::Family("RTNL_FAMILY_"),
};
static REPORT_NAMES: Choices = choices!("IPMRA_CREPORT_", general: IPMRA_CREPORT_UNSPEC = 0, IPMRA_CREPORT_MSGTYPE = 1,
    IPMRA_CREPORT_VIF_ID = 2, IPMRA_CREPORT_SRC_ADDR = 3, IPMRA_CREPORT_DST_ADDR = 4, IPMRA_CREPORT_PKT = 5, IPMRA_CREPORT_TABLE = 6);
static REPORT6_NAMES: Choices = choices!("IP6MRA_CREPORT_", general: IP6MRA_CREPORT_UNSPEC = 0, IP6MRA_CREPORT_MSGTYPE = 1,
    IP6MRA_CREPORT_MIF_ID = 2, IP6MRA_CREPORT_SRC_ADDR = 3, IP6MRA_CREPORT_DST_ADDR = 4, IP6MRA_CREPORT_PKT = 5);
static REPORTS: [Type; 2] = [
    attributes!(REPORT_NAMES:
        [IPMRA_CREPORT_MSGTYPE] => Type::Number(U8, Notation::Choice(&choices!("IGMPMSG_", general: IGMPMSG_NOCACHE = 1,
    IGMPMSG_WRONGVIF = 2, IGMPMSG_WHOLEPKT = 3, IGMPMSG_WRVIFWHOLE = 4))),
        [IPMRA_CREPORT_VIF_ID, IPMRA_CREPORT_TABLE] => UINT,
        [IPMRA_CREPORT_SRC_ADDR, IPMRA_CREPORT_DST_ADDR] => Type::Chars(4, Content::Ipv4)),
    attributes!(REPORT6_NAMES:
        [IP6MRA_CREPORT_MSGTYPE] => Type::Number(U8, Notation::Choice(&choices!("MRT6MSG_", general: MRT6MSG_NOCACHE = 1,
    MRT6MSG_WRONGMIF = 2, MRT6MSG_WHOLEPKT = 3, MRT6MSG_WRMIFWHOLE = 4))),
        [IP6MRA_CREPORT_MIF_ID] => UINT,
        [IP6MRA_CREPORT_SRC_ADDR, IP6MRA_CREPORT_DST_ADDR] => Type::Chars(16, Content::Ipv6)),
];
static REPORT: Custom = payload(|reader, _, scope| {
    match REPORTS.get((reader.number_in(scope.parent, U8) as usize).wrapping_sub(128)) {
        Some(declared) => push_run(reader, declared, scope.span(), scope.parent),
        None => reader.shown_bytes(&Name::NONE, scope.span(), Content::Binary),
    }
});
