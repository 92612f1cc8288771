//! The ioctls of sockets and network interfaces.

use linux_raw_sys::ioctl::*;

use super::{
    ioctl_names::*,
    links::INTERFACE_FLAGS,
    sockaddr::{HARDWARE, SOCKADDR},
    vocabulary::*,
};

const GETTERS: [u32; 13] = [
    SIOCGIFNAME,
    SIOCGIFINDEX,
    SIOCGIFFLAGS,
    SIOCGIFMTU,
    SIOCGIFMETRIC,
    SIOCGIFTXQLEN,
    SIOCGIFADDR,
    SIOCGIFDSTADDR,
    SIOCGIFBRDADDR,
    SIOCGIFNETMASK,
    SIOCGIFHWADDR,
    SIOCGIFSLAVE,
    SIOCGIFMAP,
];

/// The value in an `ifreq`. For an ioctl that gets the value, it is shown only at the exit.
const fn value(field: Field) -> Field {
    field.at(16, 16).when(|reader, _| {
        reader.phase == CallPhase::Exit || !GETTERS.contains(&(reader.args[1] as u32))
    })
}

const SHORT_SOCKADDR: Type = Type::Shown(
    &Type::Chars(16, Content::Binary),
    &Custom {
        width: None,
        plan: no_plan,
        decode: |reader, field, scope| {
            reader.value(field, &SOCKADDR, Scope::memory(scope.span().take(16)))
        },
        yields: &[],
    },
);

/// A hardware address. The kernel does not give its length, but Ethernet and loopback addresses are
/// known to have six bytes.
static HARDWARE_ADDRESS: Type = structure!("": choice_in("sa_family", U16, &HARDWARE), switch!(in HARDWARE, Len::Member("sa_family"), u32::MAX;
    [ARPHRD_ETHER, ARPHRD_LOOPBACK] => [field("sa_data", Type::Chars(6, Content::Hardware)).at(2, 2)],
    _ => [field("sa_data", Type::Chars(14, Content::Hardware)).at(2, 2)],
));
static MAP: Type = structure!("ifmap": hex("mem_start", ULong), hex("mem_end", ULong), hex("base_addr", U16), hex("irq", U8), hex("dma", U8),
    hex("port", U8));

const NAME: Field = chars("ifr_name", 16).at(0, 0);

pub static IFREQ: Type = structure!("": padding(32), switch!(in IOCTL_NAMES, Len::Int(1), u32::MAX;
    [SIOCGIFNAME] => [int("ifr_ifindex").at(16, 16), filled(NAME)],
    [SIOCGIFINDEX] => [NAME, value(int("ifr_ifindex"))],
    [SIOCBRADDIF, SIOCBRDELIF] => [value(interface("ifr_ifindex"))],
    [SIOCGIFFLAGS, SIOCSIFFLAGS] => [NAME, value(flags_in("ifr_flags", U16, &INTERFACE_FLAGS))],
    [SIOCGIFMTU, SIOCSIFMTU] => [NAME, value(int("ifr_mtu"))],
    [SIOCGIFMETRIC, SIOCSIFMETRIC] => [NAME, value(int("ifr_metric"))],
    [SIOCGIFTXQLEN, SIOCSIFTXQLEN] => [NAME, value(int("ifr_qlen"))],
    [SIOCGIFADDR, SIOCSIFADDR] => [NAME, value(field("ifr_addr", SHORT_SOCKADDR))],
    [SIOCGIFDSTADDR, SIOCSIFDSTADDR] => [NAME, value(field("ifr_dstaddr", SHORT_SOCKADDR))],
    [SIOCGIFBRDADDR, SIOCSIFBRDADDR] => [NAME, value(field("ifr_broadaddr", SHORT_SOCKADDR))],
    [SIOCGIFNETMASK, SIOCSIFNETMASK] => [NAME, value(field("ifr_netmask", SHORT_SOCKADDR))],
    [SIOCGIFHWADDR, SIOCSIFHWADDR, SIOCADDMULTI, SIOCDELMULTI, SIOCSIFHWBROADCAST] => [NAME, value(field("ifr_hwaddr", HARDWARE_ADDRESS))],
    [SIOCSIFNAME] => [NAME, value(chars("ifr_newname", 16))],
    [SIOCGIFSLAVE, SIOCSIFSLAVE] => [NAME, value(chars("ifr_slave", 16))],
    [TUNSETIFF] => [NAME, value(hex("ifr_flags", U16))],
    _ => [NAME],
));
static MAP_REQUEST: Type = structure!("ifreq": NAME, value(field("ifr_map", MAP)));
static LISTED: Type = structure!("ifreq": NAME, field("ifr_addr", SHORT_SOCKADDR), field("", MAP).hidden().at(16, 16));

/// The length of an `ifconf` in bytes, with a remark on the number of interfaces in it.
static LENGTH: Custom = Custom {
    width: None,
    plan: no_plan,
    decode: |reader, field, scope| {
        static PARTS: [Field; 3] = [
            ELEMENT.outcome(),
            ELEMENT.attached(" /* "),
            ELEMENT.attached(""),
        ];
        let now = scope.span().take(4);
        let before = reader.memory.earlier(now).filter(|&before| {
            reader.bytes(before) != reader.bytes(now) && reader.member(scope, "ifc_buf") != 0
        });
        for (span, name) in before
            .into_iter()
            .chain([now])
            .zip([&field.name, &PARTS[0].name])
        {
            let (len, size) = (reader.number_in(span, I32), LISTED.size(reader.abi) as u64);
            reader.push(name, Value::Number(len, Notation::Signed));
            if len as i64 > 0 && len.is_multiple_of(size) {
                reader.push(
                    &PARTS[1].name,
                    Value::Number(len / size, Notation::Unsigned),
                );
                reader.push(&PARTS[2].name, Value::Word(" * sizeof(struct ifreq) */"));
            }
        }
    },
    yields: &[],
};
static LIST: Custom = Custom {
    width: Some(ULong),
    plan: |compiler, frame| {
        compiler.during(Flow::Out, |compiler| {
            let (list, len) = (
                compiler.address(frame),
                compiler.len(Len::Member("ifc_len"), frame),
            );
            compiler.copy(
                list,
                len,
                compiler.detail.elements() * LISTED.size(compiler.abi),
            );
        });
    },
    decode: |reader, field, scope| {
        let len = reader.number_in(scope.parent, U32);
        match reader
            .some(reader.number(scope, ULong), len as usize)
            .filter(|_| at_exit(reader, scope) && reader.number(scope, ULong) != 0)
        {
            Some(list) => reader.elements(
                &field.name,
                &LISTED,
                list,
                len / LISTED.size(reader.abi) as u64,
            ),
            None => reader.value(field, &ADDRESS, scope),
        }
    },
    yields: &[],
};
static IFCONF: Type =
    structure!("ifconf": field("ifc_len", Type::Shown(&INT, &LENGTH)), custom("ifc_buf", &LIST));

const fn request(flow: Flow, ty: &'static Type) -> Field {
    pointer("ifreq", flow, Pointee::One(ty)).flattened()
}

pub static SOCKET: Field = ioctls!(
    [FIOGETOWN, SIOCGPGRP, SIOCATMARK] => [output("arg", &INT)],
    [FIOSETOWN, SIOCSPGRP] => [input("arg", &INT)],
    [SIOCOUTQNSD, SIOCGIFENCAP] => [number_out(&INT)],
    [SIOCSIFENCAP] => [number_in(&INT)],
    [SIOCGIFNAME, SIOCGIFINDEX, SIOCGIFFLAGS, SIOCGIFMTU, SIOCGIFMETRIC, SIOCGIFTXQLEN, SIOCGIFADDR, SIOCGIFDSTADDR, SIOCGIFBRDADDR,
        SIOCGIFNETMASK, SIOCGIFHWADDR] => [request(Flow::Latest, &IFREQ)],
    [SIOCSIFFLAGS, SIOCSIFADDR, SIOCSIFDSTADDR, SIOCSIFBRDADDR, SIOCSIFNETMASK, SIOCSIFMETRIC, SIOCSIFMTU, SIOCSIFNAME, SIOCSIFHWADDR,
        SIOCSIFTXQLEN] => [request(Flow::In, &IFREQ)],
    [SIOCGIFSLAVE] => [request(Flow::Latest, &IFREQ).or(&ARGP)],
    [SIOCSIFSLAVE, SIOCADDMULTI, SIOCDELMULTI, SIOCSIFHWBROADCAST, SIOCBRADDIF, SIOCBRDELIF] => [request(Flow::In, &IFREQ).or(&ARGP)],
    [SIOCGIFMAP] => [request(Flow::Latest, &MAP_REQUEST).or(&ARGP)],
    [SIOCSIFMAP] => [request(Flow::In, &MAP_REQUEST).or(&ARGP)],
    [SIOCBRADDBR, SIOCBRDELBR] => [label("name").or(&ARGP)],
    [SIOCGIFCONF] => [pointer("ifconf", Flow::Latest, Pointee::One(&IFCONF)).flattened().or(&address("ifconf"))],
    [SIOCADDRT, SIOCDELRT, SIOCRTMSG, SIOCSIFLINK] => [address("argp")],
    [SIOCGSKNS] => [hex("argp", ULong)] -> Returns::Descriptor,
);
