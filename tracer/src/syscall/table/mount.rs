//! Mounts, swap and quotas.

use linux_raw_sys::general::{
    MS_BIND, MS_MOVE, MS_PRIVATE, MS_REMOUNT, MS_SHARED, MS_SLAVE, MS_UNBINDABLE,
};

use super::{names::AT, vocabulary::*};

static MOUNT: Flags = flags!("MS_", general: MS_MGC_VAL & MS_MGC_MSK, MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_SYNCHRONOUS, MS_REMOUNT,
    MS_MANDLOCK, MS_DIRSYNC, MS_NOSYMFOLLOW, MS_NOATIME, MS_NODIRATIME, MS_BIND, MS_MOVE, MS_REC, MS_SILENT, MS_POSIXACL,
    MS_UNBINDABLE, MS_PRIVATE, MS_SLAVE, MS_SHARED, MS_RELATIME, MS_KERNMOUNT, MS_I_VERSION, MS_STRICTATIME, MS_LAZYTIME,
    MS_SUBMOUNT, MS_NOREMOTELOCK, MS_NOSEC, MS_BORN, MS_ACTIVE, MS_NOUSER);
static UNMOUNT: Flags = flags!("MNT_", general: MNT_FORCE, MNT_DETACH, MNT_EXPIRE, UMOUNT_NOFOLLOW);
static TREE: Flags = flags!("OPEN_TREE_", general: OPEN_TREE_CLONE, OPEN_TREE_CLOEXEC, AT_SYMLINK_NOFOLLOW, AT_NO_AUTOMOUNT, AT_EMPTY_PATH, AT_RECURSIVE);
static MOVE: Flags = flags!("MOVE_MOUNT_", general: MOVE_MOUNT_F_SYMLINKS, MOVE_MOUNT_F_AUTOMOUNTS, MOVE_MOUNT_F_EMPTY_PATH,
    MOVE_MOUNT_T_SYMLINKS, MOVE_MOUNT_T_AUTOMOUNTS, MOVE_MOUNT_T_EMPTY_PATH, MOVE_MOUNT_SET_GROUP, MOVE_MOUNT_BENEATH);
static PICK: Flags = flags!("FSPICK_", general: FSPICK_CLOEXEC, FSPICK_SYMLINK_NOFOLLOW, FSPICK_NO_AUTOMOUNT, FSPICK_EMPTY_PATH);
static ATTRIBUTES: Flags = flags!("MOUNT_ATTR_", general: MOUNT_ATTR_RDONLY, MOUNT_ATTR_NOSUID, MOUNT_ATTR_NODEV, MOUNT_ATTR_NOEXEC,
    MOUNT_ATTR__ATIME, MOUNT_ATTR_NOATIME, MOUNT_ATTR_STRICTATIME, MOUNT_ATTR_NODIRATIME, MOUNT_ATTR_IDMAP, MOUNT_ATTR_NOSYMFOLLOW);
static MOUNT_ATTR: Type = structure!("mount_attr": flags_in("attr_set", U64, &ATTRIBUTES), flags_in("attr_clr", U64, &ATTRIBUTES),
    flags_in("propagation", U64, &MOUNT), uint64("userns_fd"));
static CONFIGURE: Choices = choices!("FSCONFIG_", general: FSCONFIG_SET_FLAG = 0, FSCONFIG_SET_STRING = 1, FSCONFIG_SET_BINARY = 2,
    FSCONFIG_SET_PATH = 3, FSCONFIG_SET_PATH_EMPTY = 4, FSCONFIG_SET_FD = 5, FSCONFIG_CMD_CREATE = 6, FSCONFIG_CMD_RECONFIGURE = 7,
    FSCONFIG_CMD_CREATE_EXCL = 8);
static REQUEST: Field = input(
    "req",
    &structure!("": uint("size"), padding(4), hex("mnt_id", U64), hex("param", U64)),
)
.flattened();
static SWAP: Flags = flags!("SWAP_FLAG_", general: SWAP_FLAG_PREFER = 0x8000, SWAP_FLAG_DISCARD = 0x1_0000,
    SWAP_FLAG_DISCARD_ONCE = 0x2_0000, SWAP_FLAG_DISCARD_PAGES = 0x4_0000);
static QUOTA: Field = flags(
    "operation",
    &flags!("Q_", general: Q_SYNC & 0xffff_ff00_u32 = 0x8000_0100_u32, Q_QUOTAON & 0xffff_ff00_u32 = 0x8000_0200_u32,
    Q_QUOTAOFF & 0xffff_ff00_u32 = 0x8000_0300_u32, Q_GETFMT & 0xffff_ff00_u32 = 0x8000_0400_u32, Q_GETINFO & 0xffff_ff00_u32 = 0x8000_0500_u32,
    Q_SETINFO & 0xffff_ff00_u32 = 0x8000_0600_u32, Q_GETQUOTA & 0xffff_ff00_u32 = 0x8000_0700_u32, Q_SETQUOTA & 0xffff_ff00_u32 = 0x8000_0800_u32,
    Q_GETNEXTQUOTA & 0xffff_ff00_u32 = 0x8000_0900_u32, USRQUOTA & 0xff = 0, GRPQUOTA & 0xff = 1, PRJQUOTA & 0xff = 2),
);

const REBINDS: u32 = MS_BIND | MS_MOVE | MS_SHARED | MS_PRIVATE | MS_SLAVE | MS_UNBINDABLE;

/// Whether `mount` has none of `FLAGS`, under which it ignores an argument.
fn lacks<const FLAGS: u32>(call: &ArgumentReader, _: Scope) -> bool {
    let flags = call.args[3] as u32;
    (if flags >> 16 == 0xc0ed {
        flags & 0xffff
    } else {
        flags
    }) & FLAGS
        == 0
}

/// The pointer in place of an argument that is ignored.
const fn ignored<const FLAGS: u32>(register: u16) -> Field {
    address("")
        .text_only()
        .at(register, register)
        .when(|call, scope| !lacks::<FLAGS>(call, scope))
}

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("mount", FILE, &[
        path("source"), path("path"),
        string("fstype").when(lacks::<{ REBINDS | MS_REMOUNT }>), ignored::<{ REBINDS | MS_REMOUNT }>(2),
        flags_in("flags", ULong, &MOUNT),
        string("buf").when(lacks::<REBINDS>), ignored::<REBINDS>(4),
    ]),
    call("umount", FILE, &[path("path")]),
    call("umount2", FILE, &[path("path"), flags("flags", &UNMOUNT)]),
    call("pivot_root", FILE, &[path("path"), path("newpath")]),
    call("open_tree", FILE | DESC, &[dirfd("dirfd"), path("path"), flags("flags", &TREE)]).opens(),
    call("open_tree_attr", FILE | DESC, &[dirfd("dirfd"), path("path"), flags("flags", &TREE), sized_in("attr", &MOUNT_ATTR, Len::Arg(4)).flattened(), size("size")]).opens(),
    call("move_mount", FILE | DESC, &[dirfd("dirfd"), path("path"), dirfd("newdirfd"), path("newpath"), flags("flags", &MOVE)]),
    call("mount_setattr", FILE | DESC, &[dirfd("dirfd"), path("path"), flags("flags", &AT), sized_in("attr", &MOUNT_ATTR, Len::Arg(4)).flattened(), size("size")]),
    call("fsopen", DESC, &[string("fstype"), flags("flags", &flags!("FSOPEN_", general: FSOPEN_CLOEXEC))]).opens(),
    call("fspick", FILE | DESC, &[dirfd("dirfd"), path("path"), flags("flags", &PICK)]).opens(),
    call("fsconfig", FILE | DESC, &[fd("fd"), choice("cmd", &CONFIGURE), label("name"), switch!(Len::Int(1), u32::MAX;
        [1] => [label("buf"), int("aux")],
        [2] => [pointer("buf", Flow::In, Pointee::Bytes(Len::Int(4), Content::Binary)), int("aux")],
        [3, 4] => [path("path"), dirfd("dirfd")],
        [5] => [address("argp"), fd("newfd")],
        _ => [address("argp"), int("aux")],
    )]),
    call("fsmount", DESC, &[fd("fd"), flags("flags", &flags!("FSMOUNT_", general: FSMOUNT_CLOEXEC)), flags("attr_flags", &ATTRIBUTES)]).opens(),
    call("statmount", 0, &[REQUEST, address("argp"), size("size"), no_flags("flags")]),
    call("listmount", 0, &[REQUEST, array_out("ids", &Type::Number(U64, Notation::Offset), Len::Result), size("count"), flags("flags", &flags!("LISTMOUNT_", general: LISTMOUNT_REVERSE))]),
    call("swapon", FILE, &[path("path"), flags("flags", &SWAP)]),
    call("swapoff", FILE, &[path("path")]),
    call("quotactl", FILE, &[QUOTA, path("path"), int("id"), address("addr")]),
    call("quotactl_fd", DESC, &[fd("fd"), QUOTA, int("id"), address("addr")]),
];
