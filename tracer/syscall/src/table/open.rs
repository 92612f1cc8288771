//! Opening, duplicating and controlling file descriptors.

use linux_raw_sys::general::*;

use super::vocabulary::*;

/// Declares the flags of `open`. The values of four of them differ between x86 and arm64.
macro_rules! open_flags {
    ($direct:expr, $large:expr, $directory:expr, $no_follow:expr; $($access:tt)*) => {
        flags!("O_", general: $($access)* O_CREAT, O_EXCL, O_NOCTTY, O_TRUNC, O_APPEND, O_NONBLOCK, O_SYNC,
            O_DSYNC, __O_SYNC, O_DIRECT = $direct, O_LARGEFILE = $large, O_NOFOLLOW = $no_follow, O_NOATIME,
            O_CLOEXEC, O_PATH, O_TMPFILE = __O_TMPFILE | $directory, __O_TMPFILE, O_DIRECTORY = $directory,
            O_EMPTYPATH = 0x400_0000, FASYNC, OPENAT2_REGULAR = 1_u64 << 32)
    };
}

static OPEN_X86: Flags = open_flags!(0o40000, 0o100000, 0o200000, 0o400000; O_RDONLY & 3, O_WRONLY & 3, O_RDWR & 3, O_ACCMODE,);
static OPEN_ARM: Flags = open_flags!(0o200000, 0o400000, 0o40000, 0o100000; O_RDONLY & 3, O_WRONLY & 3, O_RDWR & 3, O_ACCMODE,);
static STATUS_X86: Flags = open_flags!(0o40000, 0o100000, 0o200000, 0o400000;);
static STATUS_ARM: Flags = open_flags!(0o200000, 0o400000, 0o40000, 0o100000;);

const fn by_abi(width: Width, x86: &'static Flags, arm: &'static Flags) -> [Type; 3] {
    let x86 = Type::Number(width, Notation::Flags(x86));
    [x86, x86, Type::Number(width, Notation::Flags(arm))]
}

/// The flags of `open`, with the access mode.
pub static OPEN: Type = Type::ByAbi(&by_abi(U32, &OPEN_X86, &OPEN_ARM));
/// The flags of `open`, without the access mode.
pub static STATUS: Type = Type::ByAbi(&by_abi(U32, &STATUS_X86, &STATUS_ARM));

pub static LONG_STATUS: Type = Type::ByAbi(&by_abi(ULong, &STATUS_X86, &STATUS_ARM));

pub fn creates(flags: u64) -> bool {
    flags as u32 & (O_CREAT | __O_TMPFILE) != 0
}

static RESOLVE: Flags = flags!("RESOLVE_", general: RESOLVE_NO_XDEV, RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS,
    RESOLVE_BENEATH, RESOLVE_IN_ROOT, RESOLVE_CACHED);
static OPEN_HOW: Type = structure!("open_how":
    field("flags", Type::ByAbi(&by_abi(U64, &OPEN_X86, &OPEN_ARM))),
    flags_in("mode", U64, &PERMISSIONS).when(|reader, how| creates(reader.member(how, "flags")) || reader.member(how, "mode") != 0),
    flags_in("resolve", U64, &RESOLVE),
);

static CLOSE_RANGE: Flags =
    flags!("CLOSE_RANGE_", general: CLOSE_RANGE_UNSHARE = 2, CLOSE_RANGE_CLOEXEC = 4);
static FLOCK: Flags = flags!("LOCK_", general: LOCK_SH, LOCK_EX, LOCK_NB, LOCK_UN, LOCK_MAND, LOCK_RW, LOCK_READ, LOCK_WRITE);
static MEMFD: Flags = flags!(Rest::HugePages("MFD_HUGE_SHIFT"), general: MFD_CLOEXEC, MFD_ALLOW_SEALING, MFD_HUGETLB, MFD_NOEXEC_SEAL, MFD_EXEC);
static HANDLE: Flags = flags!("AT_", general: AT_HANDLE_MNT_ID_UNIQUE, AT_HANDLE_CONNECTABLE, AT_HANDLE_FID, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH);
const HANDLE_DATA: Field = trailing(
    "f_handle",
    Pointee::Bytes(Len::Member("handle_bytes"), Content::Binary),
);
static FILE_HANDLE: Type = structure!("": uint("handle_bytes"), int("handle_type"), HANDLE_DATA);
/// The `file_handle` that the syscall fills in. If the buffer is too small, the syscall fails and
/// stores the size that it needs in `handle_bytes`.
static NEW_HANDLE: Type = structure!("": changed("handle_bytes", &UINT), int("handle_type").when(succeeded), HANDLE_DATA.when(succeeded));

fn succeeded(call: &ArgumentReader, _: Scope) -> bool {
    call.success().is_some()
}

pub static PAIR: Type = Type::Inline(&FD, 2);

static COMMANDS: Choices = choices!("F_", general: F_DUPFD, F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_GETLK, F_SETLK,
    F_SETLKW, F_SETOWN, F_GETOWN, F_SETSIG, F_GETSIG, F_GETLK64 = 12, F_SETLK64 = 13, F_SETLKW64 = 14, F_SETOWN_EX,
    F_GETOWN_EX, F_GETOWNER_UIDS, F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_SETLEASE, F_GETLEASE, F_NOTIFY,
    F_DUPFD_QUERY, F_CREATED_QUERY, F_CANCELLK, F_DUPFD_CLOEXEC, F_SETPIPE_SZ, F_GETPIPE_SZ, F_ADD_SEALS,
    F_GET_SEALS, F_GET_RW_HINT, F_SET_RW_HINT, F_GET_FILE_RW_HINT, F_SET_FILE_RW_HINT, F_GETDELEG = 0x40f, F_SETDELEG = 0x410);
static WRITE_HINT: Type = Type::Number(
    U64,
    Notation::Choice(&choices!(Unknown::WideFamily("RWH_WRITE_LIFE_"), general:
    RWH_WRITE_LIFE_NOT_SET = 0, RWH_WRITE_LIFE_NONE = 1, RWH_WRITE_LIFE_SHORT = 2, RWH_WRITE_LIFE_MEDIUM = 3, RWH_WRITE_LIFE_LONG = 4,
    RWH_WRITE_LIFE_EXTREME = 5)),
);
static DELEGATION: Type = structure!("delegation": hex32("d_flags"), choice_in("d_type", U16, &LOCK_TYPES), hex("__pad", U16));
static FD_FLAGS: Flags = flags!("FD_", general: FD_CLOEXEC);
static LOCK_TYPES: Choices = choices!("F_", general: F_RDLCK, F_WRLCK, F_UNLCK, F_EXLCK, F_SHLCK);
static LEASES: Flags = flags!(Rest::Hex, general: F_RDLCK & 3, F_WRLCK & 3, F_UNLCK & 3);
static SEALS: Flags = flags!("F_SEAL_", general: F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_GROW, F_SEAL_WRITE, F_SEAL_FUTURE_WRITE, F_SEAL_EXEC);
static SEALS_REMARK: Name = int("").label("seals ").text_only().name;
static NOTIFY: Flags = flags!("DN_", general: DN_ACCESS, DN_MODIFY, DN_CREATE, DN_DELETE, DN_RENAME, DN_ATTRIB, DN_MULTISHOT);
static OWNER: Type = structure!("f_owner_ex": choice("type", &choices!("F_OWNER_", general: F_OWNER_TID, F_OWNER_PID, F_OWNER_PGRP)), int("pid"));

macro_rules! lock {
    ($tag:literal, $width:expr) => {
        structure!($tag:
            choice_in("l_type", U16, &LOCK_TYPES), choice_in("l_whence", U16, &super::transfer::WHENCE),
            integer("l_start", $width), integer("l_len", $width),
            int("l_pid").when(|reader, _| reader.phase == CallPhase::Exit),
        )
    };
}
static LOCK: Type = lock!("flock", Long);
static LOCK64: Type = lock!("flock64", I64);

fn is_32_bit(call: &ArgumentReader, _: Scope) -> bool {
    call.abi == Abi::I386
}

static FCNTL: &[Field] = &[
    fd("fd"),
    choice("cmd", &COMMANDS),
    switch!(Len::Int(1), u32::MAX;
        [F_GETFD] => [] -> Returns::Flags(&FD_FLAGS),
        [F_SETFD] => [flags("flags", &FD_FLAGS)],
        [F_GETFL] => [] -> Returns::ByAbi(&[Returns::Flags(&OPEN_X86), Returns::Flags(&OPEN_X86), Returns::Flags(&OPEN_ARM)]),
        [F_SETFL] => [field("flags", OPEN)],
        [F_DUPFD, F_DUPFD_CLOEXEC] => [long("arg")] -> Returns::Descriptor,
        [F_SETLK, F_SETLKW] => [input("lock", &LOCK)],
        [F_GETLK] => [output("lock", &LOCK)],
        [F_OFD_SETLK, F_OFD_SETLKW] => [input("lock", &LOCK64)],
        [F_OFD_GETLK] => [output("lock", &LOCK64)],
        [COMMANDS.value("F_SETLK64"), COMMANDS.value("F_SETLKW64")] => [input("lock", &LOCK64).followed_if(is_32_bit)],
        [COMMANDS.value("F_GETLK64")] => [output("lock", &LOCK64).followed_if(is_32_bit)],
        [F_GET_RW_HINT, F_GET_FILE_RW_HINT] => [rare_out(&WRITE_HINT)],
        [F_SET_RW_HINT, F_SET_FILE_RW_HINT] => [rare_in(&WRITE_HINT)],
        [COMMANDS.value("F_GETDELEG")] => [rare_out(&DELEGATION)],
        [COMMANDS.value("F_SETDELEG")] => [rare_in(&DELEGATION)],
        [F_SETOWN] => [int("arg")],
        [F_SETPIPE_SZ] => [long("arg")],
        [F_GETOWN, F_GETPIPE_SZ] => [],
        [F_DUPFD_QUERY] => [fd("newfd")],
        [F_SETSIG] => [signal("sig")],
        [F_GETSIG] => [] -> Returns::Signal,
        [F_SETOWN_EX] => [input("f_owner", &OWNER).flattened()],
        [F_GETOWN_EX] => [output("f_owner", &OWNER).flattened()],
        [F_SETLEASE] => [choice("lease", &LOCK_TYPES)],
        [F_GETLEASE] => [] -> Returns::Members(&LEASES),
        [F_NOTIFY] => [flags("flags", &NOTIFY)],
        [F_ADD_SEALS] => [flags("flags", &SEALS)],
        [F_GET_SEALS] => [] -> Returns::Labelled(&SEALS_REMARK, &SEALS),
        _ => [hex("argp", ULong)],
    ),
];

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("open", FILE | DESC, &[path("path"), field("flags", OPEN), mode("mode").when(|call, _| creates(call.args[1]))]).opens(),
    call("openat", FILE | DESC, &[dirfd("dirfd"), path("path"), field("flags", OPEN), mode("mode").when(|call, _| creates(call.args[2]))]).opens(),
    call("openat2", FILE | DESC, &[dirfd("dirfd"), path("path"), growing("open_how", Flow::In, &OPEN_HOW, Len::Arg(3), 24), size("size")]).opens(),
    call("creat", FILE | DESC, &[path("path"), mode("mode")]).opens(),
    call("close", DESC, &[fd("fd")]),
    call("close_range", 0, &[uint("first"), uint("last"), flags("flags", &CLOSE_RANGE)]),
    call("dup", DESC, &[fd("fd")]).opens(),
    call("dup2", DESC, &[fd("fd"), fd("newfd")]).opens(),
    call("dup3", DESC, &[fd("fd"), fd("newfd"), field("flags", STATUS)]).opens(),
    call("pipe", DESC, &[output("fds", &PAIR)]),
    call("pipe2", DESC, &[output("fds", &PAIR), field("flags", STATUS)]),
    call("fcntl", DESC, FCNTL),
    call("fcntl64", DESC, FCNTL),
    call("flock", DESC, &[fd("fd"), flags("operation", &FLOCK)]),
    call("memfd_create", DESC, &[label("name"), flags("flags", &MEMFD)]).opens(),
    call("memfd_secret", DESC, &[flags("flags", &flags!(Rest::Hex, general: O_CLOEXEC))]).opens(),
    call("name_to_handle_at", FILE | DESC, &[dirfd("dirfd"), path("path"), pointer("handle", Flow::Returned, Pointee::One(&NEW_HANDLE)).flattened().or(&address("handle")), output("mount_id", &INT), flags("flags", &HANDLE)]),
    call("open_by_handle_at", DESC, &[dirfd("dirfd"), input("handle", &FILE_HANDLE).flattened(), field("flags", OPEN)]).opens(),
];
