//! `ioctl`: the requests of terminals, files, block devices and sockets. Others are shown by their
//! parts, with the argument as a number.

use linux_raw_sys::{
    ioctl::*,
    loop_device::{
        LOOP_CLR_FD, LOOP_CTL_ADD, LOOP_CTL_GET_FREE, LOOP_CTL_REMOVE, LOOP_SET_CAPACITY,
        LOOP_SET_FD,
    },
};

use super::{
    netlink::INTERFACE_FLAGS,
    sockaddr::{HARDWARE, SOCKADDR},
    terminal::*,
    vocabulary::*,
};

static REQUESTS: Choices = choices!(Unknown::Hex, ioctl: TCGETS, TCGETS2, TIOCGWINSZ, FIONREAD, FIONBIO, FIOCLEX, FIONCLEX, FIOASYNC,
    TCSETS, TCSETSW, TCSETSF, TCSETS2, TCSETSW2, TCSETSF2, TCGETA, TCSETA, TCSETAW, TCSETAF, TCSBRK, TCSBRKP, TCXONC, TCFLSH,
    TIOCEXCL, TIOCNXCL, TIOCGEXCL, TIOCSCTTY, TIOCNOTTY, TIOCGPGRP, TIOCSPGRP, TIOCGSID, TIOCOUTQ, TIOCSTI, TIOCSWINSZ, TIOCMGET,
    TIOCMBIS, TIOCMBIC, TIOCMSET, TIOCGSOFTCAR, TIOCSSOFTCAR, TIOCLINUX, TIOCCONS, TIOCGSERIAL, TIOCSSERIAL, TIOCPKT, TIOCGPKT,
    TIOCSETD, TIOCGETD, TIOCSBRK, TIOCCBRK, TIOCGPTN, TIOCSPTLCK, TIOCGPTLCK, TIOCGPTPEER, TIOCGDEV, TIOCSIG, TIOCVHANGUP,
    TIOCGLCKTRMIOS, TIOCSLCKTRMIOS, FIOQSIZE, KDGKBTYPE, KDGKBMODE, KDGETMODE, VT_GETSTATE,
    FIBMAP, FIGETBSZ, FIFREEZE, FITHAW, FITRIM, FICLONE, FICLONERANGE, FIDEDUPERANGE, FS_IOC_FIEMAP,
    FS_IOC_GETFLAGS, FS_IOC_SETFLAGS, FS_IOC32_GETFLAGS, FS_IOC32_SETFLAGS, FS_IOC_GETVERSION, FS_IOC_SETVERSION,
    FS_IOC_FSGETXATTR, FS_IOC_FSSETXATTR, FS_IOC_GETFSLABEL, FS_IOC_SETFSLABEL, FS_IOC_ENABLE_VERITY, FS_IOC_MEASURE_VERITY,
    BLKROSET, BLKROGET, BLKRRPART, BLKGETSIZE, BLKFLSBUF, BLKRASET, BLKRAGET, BLKSECTGET, BLKSSZGET, BLKPG, BLKBSZGET, BLKBSZSET,
    BLKGETSIZE64, BLKDISCARD, BLKIOMIN, BLKIOOPT, BLKALIGNOFF, BLKPBSZGET, BLKDISCARDZEROES, BLKSECDISCARD, BLKROTATIONAL,
    BLKZEROOUT, BLKGETDISKSEQ, HDIO_GETGEO = 0x301, SG_IO = 0x2285, CDROM_GET_CAPABILITY = 0x5331,
    LOOP_SET_FD, LOOP_CLR_FD, LOOP_SET_STATUS64 = 0x4c04, LOOP_GET_STATUS64 = 0x4c05, LOOP_SET_CAPACITY,
    LOOP_CONFIGURE = 0x4c0a, LOOP_CTL_ADD, LOOP_CTL_REMOVE, LOOP_CTL_GET_FREE,
    FIOSETOWN, SIOCSPGRP, FIOGETOWN, SIOCGPGRP, SIOCATMARK, SIOCGSTAMP_OLD = 0x8906, SIOCGSTAMPNS_OLD = 0x8907, SIOCADDRT, SIOCDELRT, SIOCGIFNAME,
    SIOCGIFCONF, SIOCGIFFLAGS, SIOCSIFFLAGS, SIOCGIFADDR, SIOCSIFADDR, SIOCGIFDSTADDR, SIOCSIFDSTADDR, SIOCGIFBRDADDR,
    SIOCSIFBRDADDR, SIOCGIFNETMASK, SIOCSIFNETMASK, SIOCGIFMETRIC, SIOCSIFMETRIC, SIOCGIFMTU, SIOCSIFMTU, SIOCSIFNAME,
    SIOCSIFHWADDR, SIOCGIFHWADDR, SIOCGIFINDEX, SIOCGIFTXQLEN, SIOCSIFTXQLEN, SIOCGIFMAP, SIOCETHTOOL = 0x8946, SIOCOUTQNSD = 0x894b, SIOCGSKNS = 0x894c,
    SIOCGARP, SIOCSARP, SIOCDARP, SIOCBRADDBR = 0x89a0, SIOCBRDELBR = 0x89a1, SIOCBRADDIF = 0x89a2, SIOCBRDELIF = 0x89a3,
    TUNSETIFF, TUNGETIFF, TUNSETPERSIST, TUNSETOWNER, TUNSETGROUP, TUNGETFEATURES, TUNSETOFFLOAD, TUNSETVNETHDRSZ,
    NS_GET_USERNS, NS_GET_PARENT, NS_GET_NSTYPE, NS_GET_OWNER_UID, RNDGETENTCNT, RNDADDENTROPY, RTC_RD_TIME, RTC_SET_TIME,
    PERF_EVENT_IOC_ENABLE = 0x2400, PERF_EVENT_IOC_DISABLE = 0x2401, PERF_EVENT_IOC_REFRESH = 0x2402, PERF_EVENT_IOC_RESET = 0x2403, PERF_EVENT_IOC_PERIOD,
    PERF_EVENT_IOC_SET_OUTPUT = 0x2405, PERF_EVENT_IOC_SET_FILTER, PERF_EVENT_IOC_ID, PERF_EVENT_IOC_SET_BPF,
    SECCOMP_IOCTL_NOTIF_RECV = 0xc050_2100_u32, SECCOMP_IOCTL_NOTIF_SEND = 0xc018_2101_u32, SECCOMP_IOCTL_NOTIF_ID_VALID = 0x4008_2102, SECCOMP_IOCTL_NOTIF_ADDFD = 0x4018_2103,
    UFFDIO_API, UFFDIO_REGISTER, UFFDIO_UNREGISTER, UFFDIO_WAKE, UFFDIO_COPY, UFFDIO_ZEROPAGE,
    KVM_GET_API_VERSION = 0xae00, KVM_CREATE_VM = 0xae01, KVM_CHECK_EXTENSION = 0xae03, KVM_CREATE_VCPU = 0xae41, KVM_RUN = 0xae80, KVM_IRQ_LINE = 0x4008_ae61, KVM_SET_USER_MEMORY_REGION = 0x4020_ae46);

static ATTRIBUTES: Type = Type::Number(
    U32,
    Notation::Flags(
        &flags!("FS_", general: FS_SECRM_FL, FS_UNRM_FL, FS_COMPR_FL, FS_SYNC_FL,
    FS_IMMUTABLE_FL, FS_APPEND_FL, FS_NODUMP_FL, FS_NOATIME_FL, FS_DIRTY_FL, FS_COMPRBLK_FL, FS_NOCOMP_FL, FS_ENCRYPT_FL, FS_INDEX_FL,
    FS_IMAGIC_FL, FS_JOURNAL_DATA_FL, FS_NOTAIL_FL, FS_DIRSYNC_FL, FS_TOPDIR_FL, FS_HUGE_FILE_FL, FS_EXTENT_FL, FS_VERITY_FL,
    FS_EA_INODE_FL, FS_NOCOW_FL, FS_DAX_FL, FS_INLINE_DATA_FL, FS_PROJINHERIT_FL, FS_CASEFOLD_FL),
    ),
);
static FSXATTR: Type = structure!("fsxattr": flags("fsx_xflags", &flags!("FS_XFLAG_", general: FS_XFLAG_REALTIME, FS_XFLAG_PREALLOC,
    FS_XFLAG_IMMUTABLE, FS_XFLAG_APPEND, FS_XFLAG_SYNC, FS_XFLAG_NOATIME, FS_XFLAG_NODUMP, FS_XFLAG_PROJINHERIT, FS_XFLAG_DAX,
    FS_XFLAG_HASATTR)), uint("fsx_extsize"), uint("fsx_nextents"), hex("fsx_projid", U32), uint("fsx_cowextsize"), padding(8));
static CLONE_RANGE: Type = structure!("file_clone_range": int64("src_fd"), uint64("src_offset"), uint64("src_length"), uint64("dest_offset"));
static TRIM_RANGE: Type = structure!("fstrim_range": number("start", U64, Notation::Offset), uint64("len"), uint64("minlen"));
static EXTENTS: Type = structure!("fiemap": uint64("fm_start"), uint64("fm_length"),
    flags("fm_flags", &flags!("FIEMAP_FLAG_", general: FIEMAP_FLAG_SYNC = 1, FIEMAP_FLAG_XATTR = 2, FIEMAP_FLAG_CACHE = 4)),
    padding(4), uint("fm_extent_count"), padding(4));

/// Whether the value in an `ifreq` is one that the call was given, or one that it has filled in.
fn has_value(reader: &ArgumentReader, _: Scope) -> bool {
    reader.moment == Moment::Exit || SETTERS.contains(&(reader.args[1] as u32))
}

const SETTERS: [u32; 11] = [
    SIOCSIFFLAGS,
    SIOCSIFADDR,
    SIOCSIFDSTADDR,
    SIOCSIFBRDADDR,
    SIOCSIFNETMASK,
    SIOCSIFMETRIC,
    SIOCSIFMTU,
    SIOCSIFNAME,
    SIOCSIFHWADDR,
    SIOCSIFTXQLEN,
    TUNSETIFF,
];

const fn interface_value(field: Field) -> Field {
    field.at(16, 16).when(has_value)
}

const fn interface_address(key: &'static str) -> Field {
    interface_value(custom(key, &SHORT_SOCKADDR))
}

static SHORT_SOCKADDR: Custom = Custom {
    width: None,
    plan: no_plan,
    decode: |reader, field, scope| {
        reader.value(field, &SOCKADDR, Scope::memory(scope.span().take(16)))
    },
    yields: &[],
};

const NAME: Field = chars("ifr_name", 16).at(0, 0);
static IFREQ: Type = structure!("": padding(32), switch!(Len::Int(1), u32::MAX;
    [SIOCGIFNAME] => [int("ifr_ifindex").at(16, 16), NAME.when(|reader, _| reader.moment == Moment::Exit)],
    [SIOCGIFINDEX] => [NAME, interface_value(int("ifr_ifindex"))],
    [SIOCGIFFLAGS, SIOCSIFFLAGS] => [NAME, interface_value(flags_in("ifr_flags", U16, &INTERFACE_FLAGS))],
    [SIOCGIFMTU, SIOCSIFMTU] => [NAME, interface_value(int("ifr_mtu"))],
    [SIOCGIFMETRIC, SIOCSIFMETRIC] => [NAME, interface_value(int("ifr_metric"))],
    [SIOCGIFTXQLEN, SIOCSIFTXQLEN] => [NAME, interface_value(int("ifr_qlen"))],
    [SIOCGIFADDR, SIOCSIFADDR] => [NAME, interface_address("ifr_addr")],
    [SIOCGIFDSTADDR, SIOCSIFDSTADDR] => [NAME, interface_address("ifr_dstaddr")],
    [SIOCGIFBRDADDR, SIOCSIFBRDADDR] => [NAME, interface_address("ifr_broadaddr")],
    [SIOCGIFNETMASK, SIOCSIFNETMASK] => [NAME, interface_address("ifr_netmask")],
    [SIOCGIFHWADDR, SIOCSIFHWADDR] => [NAME, interface_value(field("ifr_hwaddr",
        structure!("": choice_in("sa_family", U16, &HARDWARE), field("sa_data", Type::Chars(6, Content::Hardware)))))],
    [SIOCSIFNAME] => [NAME, interface_value(chars("ifr_newname", 16))],
    [TUNSETIFF] => [NAME, interface_value(hex("ifr_flags", U16))],
    _ => [NAME],
));

static IFCONF: Type = structure!("ifconf": int("ifc_len"), address("ifc_buf"));
static MODEM_LINES: Type = Type::Number(U32, Notation::Flags(&MODEM));

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[call("ioctl", DESC, &[fd("fd"), number("op", U32, Notation::Ioctl(&REQUESTS)), switch!(Len::Int(1), u32::MAX;
    [TCGETS] => [output("termios", &TERMIOS)],
    [TCGETS2] => [output("termios", &TERMIOS2)],
    [TIOCGWINSZ] => [output("winsize", &WINDOW)],
    [FIONREAD, TIOCGPGRP, TIOCGSID, TIOCOUTQ, TIOCGPTN, TIOCGPTLCK, TIOCGPKT, TIOCGETD, TIOCGEXCL, TIOCGSOFTCAR, FIOGETOWN, SIOCGPGRP,
        SIOCATMARK, BLKROGET, BLKSSZGET, BLKBSZGET, BLKIOMIN, BLKIOOPT, BLKALIGNOFF, BLKPBSZGET, BLKDISCARDZEROES,
        RNDGETENTCNT, NS_GET_OWNER_UID] => [output("arg", &INT)],
    [FIONBIO, FIOASYNC, TIOCSPGRP, TIOCSPTLCK, TIOCPKT, TIOCSETD, TIOCSSOFTCAR, FIOSETOWN, SIOCSPGRP, BLKROSET, BLKBSZSET] => [input("arg", &INT)],
    [FIOCLEX, FIONCLEX, TIOCEXCL, TIOCNXCL, TIOCNOTTY, TIOCCONS, TIOCSBRK, TIOCCBRK, TIOCVHANGUP, FIFREEZE, FITHAW, BLKRRPART,
        BLKFLSBUF, LOOP_CLR_FD, LOOP_SET_CAPACITY, LOOP_CTL_GET_FREE, NS_GET_NSTYPE] => [],
    [NS_GET_USERNS, NS_GET_PARENT] => [] -> Returns::Descriptor,
    [TIOCGPTPEER] => [hex("argp", ULong)] -> Returns::Descriptor,
    [TCSETS, TCSETSW, TCSETSF] => [input("termios", &TERMIOS)],
    [TCSETS2, TCSETSW2, TCSETSF2] => [input("termios", &TERMIOS2)],
    [TIOCSWINSZ] => [input("winsize", &WINDOW)],
    [TCSBRK, TCSBRKP, TIOCSCTTY, FICLONE, BLKRASET, LOOP_CTL_ADD, LOOP_CTL_REMOVE] => [int("arg")],
    [LOOP_SET_FD, PERF_EVENT_IOC_SET_BPF] => [fd("newfd")],
    [TCFLSH] => [choice("which", &QUEUES)],
    [TCXONC] => [choice("which", &FLOW)],
    [TIOCSTI] => [bytes_in("buf", Len::Fixed(1))],
    [TIOCMGET] => [output("flags", &MODEM_LINES)],
    [TIOCMSET, TIOCMBIS, TIOCMBIC] => [input("flags", &MODEM_LINES)],
    [FS_IOC_GETFLAGS, FS_IOC32_GETFLAGS] => [output("flags", &ATTRIBUTES)],
    [FS_IOC_SETFLAGS, FS_IOC32_SETFLAGS] => [input("flags", &ATTRIBUTES)],
    [FS_IOC_FSGETXATTR] => [output("attr", &FSXATTR).flattened()],
    [FS_IOC_FSSETXATTR] => [input("attr", &FSXATTR).flattened()],
    [FICLONERANGE] => [input("range", &CLONE_RANGE).flattened()],
    [FITRIM] => [input("range", &TRIM_RANGE).flattened()],
    [FS_IOC_FIEMAP] => [input("range", &EXTENTS).flattened()],
    [BLKDISCARD, BLKSECDISCARD, BLKZEROOUT] => [input("range", &Type::Inline(&UINT64, 2)).flattened()],
    [BLKGETSIZE64, BLKGETDISKSEQ, PERF_EVENT_IOC_ID] => [output("arg", &UINT64)],
    [BLKGETSIZE, BLKRAGET] => [output("arg", &ULONG)],
    [SIOCGIFNAME, SIOCGIFINDEX, SIOCGIFFLAGS, SIOCGIFMTU, SIOCGIFMETRIC, SIOCGIFTXQLEN, SIOCGIFADDR, SIOCGIFDSTADDR, SIOCGIFBRDADDR,
        SIOCGIFNETMASK, SIOCGIFHWADDR] => [pointer("ifreq", Flow::Latest, Pointee::One(&IFREQ)).flattened()],
    [SIOCSIFFLAGS, SIOCSIFADDR, SIOCSIFDSTADDR, SIOCSIFBRDADDR, SIOCSIFNETMASK, SIOCSIFMETRIC, SIOCSIFMTU, SIOCSIFNAME, SIOCSIFHWADDR,
        SIOCSIFTXQLEN, TUNSETIFF] => [input("ifreq", &IFREQ).flattened()],
    [SIOCGIFCONF] => [output("ifconf", &IFCONF).flattened()],
    _ => [hex("argp", ULong)],
)])];
