//! The bodies of `sock_diag` netlink messages, which `ss` uses to list sockets.

use super::{
    attributes::*,
    routing::family,
    sockaddr::{IP_PROTOCOLS, SOCKADDR},
    vocabulary::*,
};

/// For each address family, the layouts of a query, a reply, and the reply's attributes.
pub static BODIES: [(i32, [Field; 3]); 3] = [
    (
        libc::AF_INET,
        [
            field("", INET_REQUEST),
            field("", INET),
            field("", INET_ATTRIBUTES),
        ],
    ),
    (
        libc::AF_INET6,
        [
            field("", INET_REQUEST),
            field("", INET),
            field("", INET_ATTRIBUTES),
        ],
    ),
    (
        libc::AF_UNIX,
        [
            field("", UNIX_REQUEST),
            field("", UNIX),
            field("", UNIX_ATTRIBUTES),
        ],
    ),
];

static STATES: Choices = choices!("TCP_", general: TCP_ESTABLISHED = 1, TCP_SYN_SENT = 2, TCP_SYN_RECV = 3, TCP_FIN_WAIT1 = 4, TCP_FIN_WAIT2 = 5,
    TCP_TIME_WAIT = 6, TCP_CLOSE = 7, TCP_CLOSE_WAIT = 8, TCP_LAST_ACK = 9, TCP_LISTEN = 10, TCP_CLOSING = 11, TCP_NEW_SYN_RECV = 12);
static STATE_SET: Flags = Flags {
    constants: STATES.constants,
    rest: Rest::Positions("1<<TCP_"),
};
static MEMORY: Choices = choices!(Unknown::DecimalFamily("SK_MEMINFO_"), general: SK_MEMINFO_RMEM_ALLOC = 0, SK_MEMINFO_RCVBUF = 1,
    SK_MEMINFO_WMEM_ALLOC = 2, SK_MEMINFO_SNDBUF = 3, SK_MEMINFO_FWD_ALLOC = 4, SK_MEMINFO_WMEM_QUEUED = 5, SK_MEMINFO_OPTMEM = 6,
    SK_MEMINFO_BACKLOG = 7, SK_MEMINFO_DROPS = 8);
const COOKIE: Type = Type::Inline(&UINT, 2);
const SHUTDOWN: Type = Type::Number(
    U8,
    Notation::Explained(&Notation::Flags(
        &flags!(Rest::Hex, general: RCV_SHUTDOWN = 1, SEND_SHUTDOWN = 2),
    )),
);

/// Declares an `inet_diag_sockid`. The family of its addresses is the first byte of the message's
/// body, which is `$before` bytes before the structure.
macro_rules! identity {
    ($before:literal) => {{
        static HOST: Custom = payload(|reader, field, scope| {
            static AS_CALLS: [Field; 2] = [int("idiag_src").label(""), int("idiag_dst").label("")];
            let family = reader.number_in(Span { start: scope.parent.start.saturating_sub($before), len: 1 }, U8);
            let as_call = AS_CALLS.iter().find(|it| it.name.key == field.name.key && family == libc::AF_INET6 as u64);
            push_address(reader, &as_call.unwrap_or(field).name, family, scope.span());
        });
        const ADDRESS: Type = Type::Shown(&Type::Inline(&UINT, 4), &HOST);
        field("id", structure!("inet_diag_sockid": number("idiag_sport", Big16, Notation::Wrapped("htons")),
            number("idiag_dport", Big16, Notation::Wrapped("htons")), field("idiag_src", ADDRESS), field("idiag_dst", ADDRESS),
            interface("idiag_if"), field("idiag_cookie", COOKIE)))
    }};
}

/// Declares the flags with which a query asks for attributes. Attribute `n` has bit `n - 1`.
macro_rules! wanted {
    ($($name:ident)*) => {
        Flags { rest: Rest::Family("1<<(INET_DIAG_???-1)"), constants: &[$({
            let value = 1 << (INET_NAMES.value(stringify!($name)) - 1);
            Constant { name: concat!("1<<(", stringify!($name), "-1)"), value, mask: value }
        }),*] }
    };
}

static WANTED: Flags = wanted!(INET_DIAG_MEMINFO INET_DIAG_INFO INET_DIAG_VEGASINFO INET_DIAG_CONG INET_DIAG_TOS INET_DIAG_TCLASS
    INET_DIAG_SKMEMINFO INET_DIAG_SHUTDOWN);
static INET_REQUEST: Type = structure!("inet_diag_req_v2": family("sdiag_family"), choice_in("sdiag_protocol", U8, &IP_PROTOCOLS),
    flags_in("idiag_ext", U8, &WANTED), flags("idiag_states", &STATE_SET), identity!(8));
static INET: Type = structure!("inet_diag_msg": family("idiag_family"), choice_in("idiag_state", U8, &STATES), uint8("idiag_timer"),
    uint8("idiag_retrans"), identity!(4), uint("idiag_expires"), uint("idiag_rqueue"), uint("idiag_wqueue"), uint("idiag_uid"), uint("idiag_inode"));

const fn option(key: &'static str, bit: u8) -> Field {
    bits(key, 0, bit, 1).unless_zero()
}

static OPTIONS: Type = structure!("": option("recverr", 0), option("is_icsk", 1), option("freebind", 2), option("hdrincl", 3),
    option("mc_loop", 4), option("transparent", 5), option("mc_all", 6), option("nodefrag", 7), option("bind_address_no_port", 8),
    option("recverr_rfc4884", 9), option("defer_connect", 10));

/// The socket's option bits. They take two bytes, and the attribute's padding completes the 32-bit
/// word that [`bits`] reads.
static PADDED: Custom = payload(|reader, field, scope| {
    if scope.span().len() >= 2 {
        reader.value(
            field,
            &OPTIONS,
            Scope::memory(Span {
                len: 4,
                ..scope.span()
            }),
        );
    }
});

static INET_NAMES: Choices = choices!("INET_DIAG_", general: INET_DIAG_NONE = 0, INET_DIAG_MEMINFO = 1, INET_DIAG_INFO = 2,
    INET_DIAG_VEGASINFO = 3, INET_DIAG_CONG = 4, INET_DIAG_TOS = 5, INET_DIAG_TCLASS = 6, INET_DIAG_SKMEMINFO = 7,
    INET_DIAG_SHUTDOWN = 8, INET_DIAG_DCTCPINFO = 9, INET_DIAG_PROTOCOL = 10, INET_DIAG_SKV6ONLY = 11, INET_DIAG_LOCALS = 12,
    INET_DIAG_PEERS = 13, INET_DIAG_PAD = 14, INET_DIAG_MARK = 15, INET_DIAG_BBRINFO = 16, INET_DIAG_CLASS_ID = 17,
    INET_DIAG_MD5SIG = 18, INET_DIAG_ULP_INFO = 19, INET_DIAG_SK_BPF_STORAGES = 20, INET_DIAG_CGROUP_ID = 21, INET_DIAG_SOCKOPT = 22);
static INET_ATTRIBUTES: Type = attributes!(INET_NAMES:
    [INET_DIAG_MEMINFO] => uniform!("inet_diag_meminfo", uint: idiag_rmem idiag_wmem idiag_fmem idiag_tmem),
    [INET_DIAG_VEGASINFO] => uniform!("tcpvegas_info", uint: tcpv_enabled tcpv_rttcnt tcpv_rtt tcpv_minrtt),
    [INET_DIAG_DCTCPINFO] => structure!("tcp_dctcp_info": uint16("dctcp_enabled"), uint16("dctcp_ce_state"), uint("dctcp_alpha"),
        uint("dctcp_ab_ecn"), uint("dctcp_ab_tot")),
    [INET_DIAG_BBRINFO] => structure!("tcp_bbr_info": hex32("bbr_bw_lo"), hex32("bbr_bw_hi"), uint("bbr_min_rtt"), uint("bbr_pacing_gain"),
        uint("bbr_cwnd_gain")),
    [INET_DIAG_SKMEMINFO] => table!(U32, MEMORY, 0),
    [INET_DIAG_CONG] => TEXT,
    [INET_DIAG_TOS, INET_DIAG_TCLASS, INET_DIAG_SKV6ONLY] => U8_VALUE,
    [INET_DIAG_MARK, INET_DIAG_CLASS_ID] => UINT,
    [INET_DIAG_CGROUP_ID] => UINT64,
    [INET_DIAG_SHUTDOWN] => SHUTDOWN,
    [INET_DIAG_PROTOCOL] => choice_in("", U8, &IP_PROTOCOLS).ty,
    [INET_DIAG_LOCALS, INET_DIAG_PEERS] => several(&SOCKADDR),
    [INET_DIAG_SOCKOPT] => Type::Custom(&PADDED),
);

static SHOWN: Flags = flags!("UDIAG_SHOW_", general: UDIAG_SHOW_NAME = 1, UDIAG_SHOW_VFS = 2, UDIAG_SHOW_PEER = 4, UDIAG_SHOW_ICONS = 8,
    UDIAG_SHOW_RQLEN = 0x10, UDIAG_SHOW_MEMINFO = 0x20, UDIAG_SHOW_UID = 0x40);
static KINDS: Choices =
    choices!("SOCK_", net: SOCK_STREAM, SOCK_DGRAM, SOCK_RAW, SOCK_RDM, SOCK_SEQPACKET);
static UNIX_REQUEST: Type = structure!("unix_diag_req": family("sdiag_family"), uint8("sdiag_protocol"), flags("udiag_states", &STATE_SET),
    uint("udiag_ino"), flags("udiag_show", &SHOWN), field("udiag_cookie", COOKIE));
static UNIX: Type = structure!("unix_diag_msg": family("udiag_family"), choice_in("udiag_type", U8, &KINDS), choice_in("udiag_state", U8, &STATES),
    uint("udiag_ino"), field("udiag_cookie", COOKIE));
static UNIX_NAMES: Choices = choices!("UNIX_DIAG_", general: UNIX_DIAG_NAME = 0, UNIX_DIAG_VFS = 1, UNIX_DIAG_PEER = 2,
    UNIX_DIAG_ICONS = 3, UNIX_DIAG_RQLEN = 4, UNIX_DIAG_MEMINFO = 5, UNIX_DIAG_SHUTDOWN = 6, UNIX_DIAG_UID = 7);
static UNIX_ATTRIBUTES: Type = attributes!(UNIX_NAMES:
    [UNIX_DIAG_NAME] => TEXT,
    [UNIX_DIAG_VFS] => structure!("unix_diag_vfs": uint("udiag_vfs_ino"), number("udiag_vfs_dev", U32, Notation::Device); &["udiag_vfs_dev"]),
    [UNIX_DIAG_PEER, UNIX_DIAG_UID] => UINT,
    [UNIX_DIAG_ICONS] => several(&UINT),
    [UNIX_DIAG_RQLEN] => uniform!("unix_diag_rqlen", uint: udiag_rqueue udiag_wqueue),
    [UNIX_DIAG_MEMINFO] => table!(U32, MEMORY, 0),
    [UNIX_DIAG_SHUTDOWN] => SHUTDOWN,
);
