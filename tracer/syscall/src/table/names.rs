//! The syscalls that create, rename and remove files by path, and that change their attributes.

use super::{time::*, vocabulary::*};

pub static AT: Flags = flags!("AT_", general: AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_NO_AUTOMOUNT, AT_EMPTY_PATH, AT_RECURSIVE);
static NO_FOLLOW: Flags = flags!("AT_", general: AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH);
static ACCESS: Flags = flags!("?_OK", general: F_OK, R_OK, W_OK, X_OK);
static ACCESS_AT: Flags = flags!("AT_", general: AT_SYMLINK_NOFOLLOW, AT_EACCESS, AT_EMPTY_PATH);
static RENAME: Flags =
    flags!("RENAME_", general: RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_WHITEOUT);
static XATTR: Flags = flags!("XATTR_", general: XATTR_CREATE, XATTR_REPLACE);
pub static FILE_MODE: Flags = flags!(Rest::Octal, general: S_IFREG & S_IFMT, S_IFDIR & S_IFMT, S_IFLNK & S_IFMT,
    S_IFCHR & S_IFMT, S_IFBLK & S_IFMT, S_IFIFO & S_IFMT, S_IFSOCK & S_IFMT, S_ISUID, S_ISGID, S_ISVTX);

pub fn is_device(mode: u64) -> bool {
    matches!(mode as u32 & libc::S_IFMT, libc::S_IFCHR | libc::S_IFBLK)
}

/// The target of a symbolic link. It is shown in full, like any path, except in the strace format,
/// where `-s` applies.
static LINK_TARGET: Custom = Custom {
    width: Some(ULong),
    plan: |compiler, frame| compiler.pointer(Flow::Out, link_target(compiler.detail), frame),
    decode: |reader, field, scope| {
        reader.pointer(field, Flow::Out, link_target(reader.detail), scope)
    },
    yields: &[&bytes_out("", Len::Result)],
};

fn link_target(detail: &rtrace_model::Detail) -> Pointee {
    Pointee::Bytes(
        Len::Result,
        if detail.strace_lines {
            Content::Data
        } else {
            Content::Label
        },
    )
}

/// An extended attribute's value, which is shown without the NUL that often ends it.
const fn value(flow: Flow, len: Len) -> Field {
    pointer("buf", flow, Pointee::Bytes(len, Content::Terminated))
}

static XATTR_TO_SET: Type = structure!("": along("value", Pointee::Bytes(Len::Member("size"), Content::Terminated)), HIGH_HALF, uint("size"), flags("flags", &XATTR));
static XATTR_TO_GET: Type = structure!("": along("value", Pointee::Bytes(Len::Result, Content::Terminated))
    .followed_if(|reader, args| at_exit(reader, args) && reader.member(args, "size") != 0), HIGH_HALF, uint("size"), flags("flags", &XATTR));
pub static EXTENDED_FLAGS: Flags = flags!("FS_XFLAG_", general: FS_XFLAG_REALTIME = 1, FS_XFLAG_PREALLOC = 2, FS_XFLAG_IMMUTABLE = 8,
    FS_XFLAG_APPEND = 0x10, FS_XFLAG_SYNC = 0x20, FS_XFLAG_NOATIME = 0x40, FS_XFLAG_NODUMP = 0x80, FS_XFLAG_RTINHERIT = 0x100,
    FS_XFLAG_PROJINHERIT = 0x200, FS_XFLAG_NOSYMLINKS = 0x400, FS_XFLAG_EXTSIZE = 0x800, FS_XFLAG_EXTSZINHERIT = 0x1000,
    FS_XFLAG_NODEFRAG = 0x2000, FS_XFLAG_FILESTREAM = 0x4000, FS_XFLAG_DAX = 0x8000, FS_XFLAG_COWEXTSIZE = 0x1_0000,
    FS_XFLAG_VERITY = 0x2_0000, FS_XFLAG_CASEFOLD = 0x4_0000, FS_XFLAG_CASENONPRESERVING = 0x8_0000,
    FS_XFLAG_HASATTR = 0x8000_0000_u64);
static FILE_ATTR: Type = structure!("file_attr": flags_in("fa_xflags", U64, &EXTENDED_FLAGS), uint("fa_extsize"), filled(uint("fa_nextents")),
    hex32("fa_projid"), uint("fa_cowextsize"));

/// Whether the buffer size in the argument `SIZE` is not zero. With a size of zero, the syscall
/// only returns the size that it needs.
fn has_room<const SIZE: usize>(call: &ArgumentReader, _: Scope) -> bool {
    call.args[SIZE] != 0
}

const fn chown(target: Field, id: Width) -> [Field; 3] {
    [target, integer("owner", id), integer("group", id)]
}

const fn set_attribute(target: Field) -> [Field; 5] {
    [
        target,
        string("name"),
        value(Flow::In, Len::Arg(3)).followed_if(|call, _| call.args[3] <= 1 << 16),
        size("size"),
        flags("flags", &XATTR),
    ]
}

const fn get_attribute(target: Field) -> [Field; 4] {
    [
        target,
        string("name"),
        value(Flow::Out, Len::ResultUpTo(3)),
        size("size"),
    ]
}

const fn list_attributes(target: Field) -> [Field; 3] {
    [
        target,
        bytes_out("buf", Len::ResultUpTo(2)).followed_if(has_room::<2>),
        size("size"),
    ]
}

const PATH: Field = path("path");
const DIRFD: Field = dirfd("dirfd");

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("access", FILE, &[PATH, flags("mode", &ACCESS)]),
    call("faccessat", FILE | DESC, &[DIRFD, PATH, flags("mode", &ACCESS)]),
    call("faccessat2", FILE | DESC, &[DIRFD, PATH, flags("mode", &ACCESS), flags("flags", &ACCESS_AT)]),
    call("getcwd", FILE, &[pointer("buf", Flow::Out, Pointee::Bytes(Len::Result, Content::Label)), size("size")]),
    call("chdir", FILE, &[PATH]),
    call("fchdir", DESC, &[fd("fd")]),
    call("chroot", FILE, &[PATH]),
    call("fchroot", DESC, &[fd("fd"), no_flags("flags")]),
    call("mkdir", FILE, &[PATH, mode("mode")]),
    call("mkdirat", FILE | DESC, &[DIRFD, PATH, mode("mode")]),
    call("rmdir", FILE, &[PATH]),
    call("mknod", FILE, &[PATH, flags_in("mode", U16, &FILE_MODE), number("dev", U32, Notation::Device).when(|call, _| is_device(call.args[1]))]),
    call("mknodat", FILE | DESC, &[DIRFD, PATH, flags_in("mode", U16, &FILE_MODE), number("dev", U32, Notation::Device).when(|call, _| is_device(call.args[2]))]),
    call("unlink", FILE, &[PATH]),
    call("unlinkat", FILE | DESC, &[DIRFD, PATH, flags("flags", &AT)]),
    call("rename", FILE, &[PATH, path("newpath")]),
    call("renameat", FILE | DESC, &[DIRFD, PATH, dirfd("newdirfd"), path("newpath")]),
    call("renameat2", FILE | DESC, &[DIRFD, PATH, dirfd("newdirfd"), path("newpath"), flags("flags", &RENAME)]),
    call("link", FILE, &[PATH, path("newpath")]),
    call("linkat", FILE | DESC, &[DIRFD, PATH, dirfd("newdirfd"), path("newpath"), flags("flags", &AT)]),
    call("symlink", FILE, &[label("target"), PATH]),
    call("symlinkat", FILE | DESC, &[label("target"), DIRFD, PATH]),
    call("readlink", FILE, &[PATH, custom("buf", &LINK_TARGET), size("size")]),
    call("readlinkat", FILE | DESC, &[DIRFD, PATH, custom("buf", &LINK_TARGET), size("size")]),
    call("umask", 0, &[mode("mask")]).returns(Returns::Number(Notation::Flags(&PERMISSIONS))),
    call("chmod", FILE, &[PATH, mode("mode")]),
    call("fchmod", DESC, &[fd("fd"), mode("mode")]),
    call("fchmodat", FILE | DESC, &[DIRFD, PATH, mode("mode")]),
    call("fchmodat2", FILE | DESC, &[DIRFD, PATH, mode("mode"), flags("flags", &NO_FOLLOW)]),
    call("chown", FILE, &chown(PATH, OldId)),
    call("lchown", FILE, &chown(PATH, OldId)),
    call("fchown", DESC, &chown(fd("fd"), OldId)),
    call("chown32", FILE, &chown(PATH, Id)),
    call("lchown32", FILE, &chown(PATH, Id)),
    call("fchown32", DESC, &chown(fd("fd"), Id)),
    call("fchownat", FILE | DESC, &[DIRFD, PATH, integer("owner", Id), integer("group", Id), flags("flags", &AT)]),
    call("utime", FILE, &[PATH, input("utimbuf", &UTIMBUF)]),
    call("utimes", FILE, &[PATH, input("times", &Type::Inline(&DATED_TIMEVAL, 2))]),
    call("futimesat", FILE | DESC, &[DIRFD, PATH, input("times", &Type::Inline(&DATED_TIMEVAL, 2))]),
    call("utimensat", FILE | DESC, &[DIRFD, PATH, input("times", &Type::Inline(&FILE_TIME, 2)), flags("flags", &AT)]),
    call("utimensat_time64", FILE | DESC, &[DIRFD, PATH, input("times", &Type::Inline(&FILE_TIME64, 2)), flags("flags", &AT)]),
    call("setxattr", FILE, &set_attribute(PATH)),
    call("lsetxattr", FILE, &set_attribute(PATH)),
    call("fsetxattr", DESC, &set_attribute(fd("fd"))),
    call("getxattr", FILE, &get_attribute(PATH)),
    call("lgetxattr", FILE, &get_attribute(PATH)),
    call("fgetxattr", DESC, &get_attribute(fd("fd"))),
    call("listxattr", FILE, &list_attributes(PATH)),
    call("llistxattr", FILE, &list_attributes(PATH)),
    call("flistxattr", DESC, &list_attributes(fd("fd"))),
    call("removexattr", FILE, &[PATH, string("name")]),
    call("lremovexattr", FILE, &[PATH, string("name")]),
    call("fremovexattr", DESC, &[fd("fd"), string("name")]),
    call("setxattrat", FILE | DESC, &[DIRFD, PATH, flags("flags", &NO_FOLLOW), string("name"), growing("attr", Flow::In, &XATTR_TO_SET, Len::Arg(5), 16).flattened(), size("size")]),
    call("getxattrat", FILE | DESC, &[DIRFD, PATH, flags("flags", &NO_FOLLOW), string("name"), growing("attr", Flow::Latest, &XATTR_TO_GET, Len::Arg(5), 16).or(&ARGP).flattened(), size("size")]),
    call("listxattrat", FILE | DESC, &[DIRFD, PATH, flags("flags", &NO_FOLLOW), bytes_out("buf", Len::ResultUpTo(4)).followed_if(has_room::<4>), size("size")]),
    call("removexattrat", FILE | DESC, &[DIRFD, PATH, flags("flags", &NO_FOLLOW), string("name")]),
    call("file_getattr", FILE | DESC, &[DIRFD, PATH, growing("attr", Flow::Out, &FILE_ATTR, Len::Arg(3), 24).flattened(), size("size"), flags("flags", &NO_FOLLOW)]),
    call("file_setattr", FILE | DESC, &[DIRFD, PATH, growing("attr", Flow::In, &FILE_ATTR, Len::Arg(3), 24).flattened(), size("size"), flags("flags", &NO_FOLLOW)]),
];
