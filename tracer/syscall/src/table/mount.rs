//! Mounts and swap.

use linux_raw_sys::general::{
    MOUNT_ATTR_IDMAP, MS_BIND, MS_MOVE, MS_PRIVATE, MS_REMOUNT, MS_SHARED, MS_SLAVE, MS_UNBINDABLE,
};

use super::{status::MAGICS, vocabulary::*};

static MOUNT: Flags = flags!("MS_", general: MS_MGC_VAL & MS_MGC_MSK, MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_SYNCHRONOUS, MS_REMOUNT,
    MS_MANDLOCK, MS_DIRSYNC, MS_NOSYMFOLLOW, MS_NOATIME, MS_NODIRATIME, MS_BIND, MS_MOVE, MS_REC, MS_SILENT, MS_POSIXACL,
    MS_UNBINDABLE, MS_PRIVATE, MS_SLAVE, MS_SHARED, MS_RELATIME, MS_KERNMOUNT, MS_I_VERSION, MS_STRICTATIME, MS_LAZYTIME,
    MS_SUBMOUNT, MS_NOREMOTELOCK, MS_NOSEC, MS_BORN, MS_ACTIVE, MS_NOUSER);
static UNMOUNT: Flags = flags!("MNT_", general: MNT_FORCE, MNT_DETACH, MNT_EXPIRE, UMOUNT_NOFOLLOW);
static TREE: Flags = flags!("OPEN_TREE_", general: OPEN_TREE_CLONE, OPEN_TREE_NAMESPACE = 2, OPEN_TREE_CLOEXEC, AT_SYMLINK_NOFOLLOW, AT_NO_AUTOMOUNT, AT_EMPTY_PATH, AT_RECURSIVE);
static MOVE: Flags = flags!("MOVE_MOUNT_", general: MOVE_MOUNT_F_SYMLINKS, MOVE_MOUNT_F_AUTOMOUNTS, MOVE_MOUNT_F_EMPTY_PATH,
    MOVE_MOUNT_T_SYMLINKS, MOVE_MOUNT_T_AUTOMOUNTS, MOVE_MOUNT_T_EMPTY_PATH, MOVE_MOUNT_SET_GROUP, MOVE_MOUNT_BENEATH);
static PICK: Flags = flags!("FSPICK_", general: FSPICK_CLOEXEC, FSPICK_SYMLINK_NOFOLLOW, FSPICK_NO_AUTOMOUNT, FSPICK_EMPTY_PATH);
static ATTRIBUTES: Flags = flags!("MOUNT_ATTR_", general: MOUNT_ATTR_RDONLY, MOUNT_ATTR_NOSUID, MOUNT_ATTR_NODEV, MOUNT_ATTR_NOEXEC,
    MOUNT_ATTR__ATIME, MOUNT_ATTR_NOATIME, MOUNT_ATTR_STRICTATIME, MOUNT_ATTR_NODIRATIME, MOUNT_ATTR_IDMAP, MOUNT_ATTR_NOSYMFOLLOW);
static MOUNT_ATTR: Type = structure!("mount_attr": flags_in("attr_set", U64, &ATTRIBUTES), flags_in("attr_clr", U64, &ATTRIBUTES),
    choice_in("propagation", U64, &PROPAGATION), uint64("userns_fd").when(|reader, attr| !maps_ids(reader, attr)),
    fd("userns_fd").at(24, 24).when(maps_ids), padding(4));
static NEW_ATTRIBUTES: Flags = flags!("MOUNT_ATTR_", general: MOUNT_ATTR_RDONLY, MOUNT_ATTR_NOSUID, MOUNT_ATTR_NODEV, MOUNT_ATTR_NOEXEC,
    MOUNT_ATTR__ATIME, MOUNT_ATTR_NOATIME, MOUNT_ATTR_STRICTATIME, MOUNT_ATTR_NODIRATIME, MOUNT_ATTR_NOSYMFOLLOW);
static PROPAGATION: Choices =
    choices!(Unknown::WideFamily("MS_"), general: MS_UNBINDABLE, MS_PRIVATE, MS_SLAVE, MS_SHARED);
static SET_AT: Flags =
    flags!("AT_", general: AT_SYMLINK_NOFOLLOW, AT_NO_AUTOMOUNT, AT_EMPTY_PATH, AT_RECURSIVE);
static CONFIGURE: Choices = choices!("FSCONFIG_", general: FSCONFIG_SET_FLAG = 0, FSCONFIG_SET_STRING = 1, FSCONFIG_SET_BINARY = 2,
    FSCONFIG_SET_PATH = 3, FSCONFIG_SET_PATH_EMPTY = 4, FSCONFIG_SET_FD = 5, FSCONFIG_CMD_CREATE = 6, FSCONFIG_CMD_RECONFIGURE = 7,
    FSCONFIG_CMD_CREATE_EXCL = 8);
static FACTS: Flags = flags!("STATMOUNT_", general: STATMOUNT_SB_BASIC = 1, STATMOUNT_MNT_BASIC = 2, STATMOUNT_PROPAGATE_FROM = 4,
    STATMOUNT_MNT_ROOT = 8, STATMOUNT_MNT_POINT = 0x10, STATMOUNT_FS_TYPE = 0x20, STATMOUNT_MNT_NS_ID = 0x40, STATMOUNT_MNT_OPTS = 0x80,
    STATMOUNT_FS_SUBTYPE = 0x100, STATMOUNT_SB_SOURCE = 0x200, STATMOUNT_OPT_ARRAY = 0x400, STATMOUNT_OPT_SEC_ARRAY = 0x800,
    STATMOUNT_SUPPORTED_MASK = 0x1000, STATMOUNT_MNT_UIDMAP = 0x2000, STATMOUNT_MNT_GIDMAP = 0x4000);
static ROOT: Choices = choices!(Unknown::Hex, general: LSMT_ROOT = u64::MAX);

macro_rules! request {
    ($param:expr) => {
        growing("req", Flow::In, &structure!("": uint("size"), optional_fd("mnt_ns_fd"), choice_in("mnt_id", U64, &ROOT), $param, hex64("mnt_ns_id")), Len::Own(0), 24).flattened()
    };
}

fn maps_ids(reader: &ArgumentReader, attr: Scope) -> bool {
    reader.member(attr, "attr_set") as u32 & MOUNT_ATTR_IDMAP != 0
        && reader.number(attr, U64) >> 31 == 0
}

/// A member of `statmount` that is valid only if bit `BIT` of the `mask` member is set.
const fn fact<const BIT: u32>(field: Field) -> Field {
    field.when(|reader, mount| reader.member(mount, "mask") >> BIT & 1 != 0)
}

/// The offset of the strings that follow a `statmount`.
const STRINGS: usize = 512;

/// A member of `statmount` that holds an offset into the strings after the structure. With
/// `SEVERAL`, the previous member gives the number of strings there.
const fn strings<const SEVERAL: bool>() -> Custom {
    Custom {
        width: Some(U32),
        plan: no_plan,
        decode: |reader, field, scope| {
            let mut rest = scope
                .parent
                .skip(STRINGS + reader.number(scope, U32) as usize);
            let mut next = |reader: &mut ArgumentReader, name| {
                let span = reader.up_to_nul(rest);
                rest = rest.skip(span.len() + 1);
                reader.shown_bytes(name, span, Content::Data);
            };
            if SEVERAL {
                let count =
                    reader.number_in(scope.parent.skip(field.offset_on(reader.abi) - 4), U32);
                reader.list(&field.name, count, reader.detail.elements(), |reader, _| {
                    next(reader, &Name::NONE)
                });
            } else {
                next(reader, &field.name);
            }
        },
        yields: &[],
    }
}
static ONE: Custom = strings::<false>();
static SEVERAL: Custom = strings::<true>();
static MOUNT_STATUS: Type = structure!("": uint("size"), fact::<7>(custom("mnt_opts", &ONE)), flags_in("mask", U64, &FACTS),
    fact::<0>(uint("sb_dev_major")), fact::<0>(uint("sb_dev_minor")), fact::<0>(choice_in("sb_magic", U64, &MAGICS)),
    fact::<0>(flags("sb_flags", &flags!("MS_", general: MS_RDONLY, MS_SYNCHRONOUS, MS_DIRSYNC, MS_LAZYTIME))), fact::<5>(custom("fs_type", &ONE)),
    fact::<1>(hex64("mnt_id")), fact::<1>(hex64("mnt_parent_id")), fact::<1>(hex32("mnt_id_old")), fact::<1>(hex32("mnt_parent_id_old")),
    fact::<1>(flags_in("mnt_attr", U64, &ATTRIBUTES)),
    fact::<1>(flags_in("mnt_propagation", U64, &flags!("MS_", general: MS_UNBINDABLE, MS_PRIVATE, MS_SLAVE, MS_SHARED))),
    fact::<1>(hex64("mnt_peer_group")), fact::<1>(hex64("mnt_master")), fact::<2>(hex64("propagate_from")), fact::<3>(custom("mnt_root", &ONE)),
    fact::<4>(custom("mnt_point", &ONE)), fact::<6>(hex64("mnt_ns_id")), fact::<8>(custom("fs_subtype", &ONE)), fact::<9>(custom("sb_source", &ONE)),
    fact::<10>(uint("opt_num")), fact::<10>(custom("opt_array", &SEVERAL)), fact::<11>(uint("opt_sec_num")), fact::<11>(custom("opt_sec_array", &SEVERAL)),
    fact::<12>(flags_in("supported_mask", U64, &FACTS)), fact::<13>(uint("mnt_uidmap_num")), fact::<13>(custom("mnt_uidmap", &SEVERAL)),
    fact::<14>(uint("mnt_gidmap_num")), fact::<14>(custom("mnt_gidmap", &SEVERAL)), padding(3 * limits::PAGE as u16));
static SWAP: [BitField; 2] = [
    BitField {
        shift: 0,
        ..optional_part("", 0xffff_8000, Notation::Flags(&SWAP_FLAGS), "|")
    },
    part("", 0x7fff, Notation::Unsigned, ""),
];
static SWAP_FLAGS: Flags = flags!("SWAP_FLAG_", general: SWAP_FLAG_PREFER = 0x8000, SWAP_FLAG_DISCARD = 0x1_0000,
    SWAP_FLAG_DISCARD_ONCE = 0x2_0000, SWAP_FLAG_DISCARD_PAGES = 0x4_0000);

const REBINDS: u32 = MS_BIND | MS_MOVE | MS_SHARED | MS_PRIVATE | MS_SLAVE | MS_UNBINDABLE;

/// Whether the flags of `mount` have none of `FLAGS`, any of which makes it ignore an argument.
fn lacks<const FLAGS: u32>(call: &ArgumentReader, _: Scope) -> bool {
    let flags = call.args[3] as u32;
    (if flags >> 16 == 0xc0ed {
        flags & 0xffff
    } else {
        flags
    }) & FLAGS
        == 0
}

/// The plain address that is shown for an argument which `mount` ignores because of `FLAGS`.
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
    call("open_tree_attr", FILE | DESC, &[dirfd("dirfd"), path("path"), flags("flags", &TREE), growing("attr", Flow::In, &MOUNT_ATTR, Len::Arg(4), 32).flattened(), size("size")]).opens(),
    call("move_mount", FILE | DESC, &[dirfd("dirfd"), path("path"), dirfd("newdirfd"), path("newpath"), flags("flags", &MOVE)]),
    call("mount_setattr", FILE | DESC, &[dirfd("dirfd"), path("path"), flags("flags", &SET_AT), growing("attr", Flow::In, &MOUNT_ATTR, Len::Arg(4), 32).flattened(), size("size")]),
    call("fsopen", DESC, &[string("fstype"), flags("flags", &flags!("FSOPEN_", general: FSOPEN_CLOEXEC))]).opens(),
    call("fspick", FILE | DESC, &[dirfd("dirfd"), path("path"), flags("flags", &PICK)]).opens(),
    call("fsconfig", FILE | DESC, &[fd("fd"), choice("cmd", &CONFIGURE), label("name").followed_if(|call, _| call.args[1] as u32 <= 5), switch!(Len::Int(1), u32::MAX;
        [1] => [label("buf"), int("aux")],
        [2] => [pointer("buf", Flow::In, Pointee::Bytes(Len::Int(4), Content::Binary)), int("aux")],
        [3, 4] => [path("path"), dirfd("dirfd")],
        [5] => [address("argp"), fd("newfd")],
        _ => [address("argp"), int("aux")],
    )]),
    call("fsmount", DESC, &[fd("fd"), flags("flags", &flags!("FSMOUNT_", general: FSMOUNT_CLOEXEC, FSMOUNT_NAMESPACE = 2)), flags("attr_flags", &NEW_ATTRIBUTES)]).opens(),
    call("statmount", 0, &[request!(flags_in("param", U64, &FACTS)), rare(Flow::Out, Pointee::Sized(&MOUNT_STATUS, Len::Own(0))), size("size"),
        flags("flags", &flags!("STATMOUNT_", general: STATMOUNT_BY_FD = 1))]),
    call("listmount", 0, &[request!(hex64("param")), array_out("ids", &Type::Number(U64, Notation::Offset), Len::Result), size("count"), flags("flags", &flags!("LISTMOUNT_", general: LISTMOUNT_REVERSE))]),
    call("swapon", FILE, &[path("path"), number("", U32, Notation::Packed(&SWAP)), flags("flags", &SWAP_FLAGS).at(1, 1).json_only()]),
    call("swapoff", FILE, &[path("path")]),
    
];
