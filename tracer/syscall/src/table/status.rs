//! The status of files and of file systems.

use super::{
    names::{AT, FILE_MODE, is_device},
    time::{date_of, dated},
    vocabulary::*,
};

const ORDER: &[&str] = &[
    "st_dev",
    "st_ino",
    "st_mode",
    "st_nlink",
    "st_uid",
    "st_gid",
    "st_blksize",
    "st_blocks",
    "st_size",
    "st_rdev",
];

const fn device(key: &'static str, width: Width) -> Field {
    number(key, width, Notation::Device)
}

const fn quiet(key: &'static str, width: Width) -> Field {
    integer(key, width).verbose()
}

const fn st_mode(width: Width) -> Field {
    flags_in("st_mode", width, &FILE_MODE)
}

const fn st_rdev(width: Width) -> Field {
    device("st_rdev", width).when(|reader, stat| is_device(reader.member(stat, "st_mode")))
}

const fn st_size(width: Width) -> Field {
    integer("st_size", width).when(|reader, stat| !is_device(reader.member(stat, "st_mode")))
}

/// Declares a version of `struct stat`. The versions differ in the members before and after the
/// three timestamps.
macro_rules! stat {
    ($tag:literal: $($before:expr),*; $($after:expr),*) => {
        structure!($tag: $($before,)*
            long("st_atime").verbose(), date_of!("st_atime", "st_atime_nsec", 9).verbose(), quiet("st_atime_nsec", ULong),
            long("st_mtime").verbose(), date_of!("st_mtime", "st_mtime_nsec", 9).verbose(), quiet("st_mtime_nsec", ULong),
            long("st_ctime").verbose(), date_of!("st_ctime", "st_ctime_nsec", 9).verbose(), quiet("st_ctime_nsec", ULong),
            $($after),*; ORDER)
    };
}

static STAT_BUFFER: Type = Type::ByAbi(&[
    stat!("stat": device("st_dev", U64).verbose(), quiet("st_ino", U64), quiet("st_nlink", U64), st_mode(U32),
        quiet("st_uid", Id), quiet("st_gid", Id), st_rdev(U64), st_size(U64), quiet("st_blksize", U64), quiet("st_blocks", U64);
        padding(24)),
    stat!("stat": device("st_dev", U32).verbose(), quiet("st_ino", U32), st_mode(U16), quiet("st_nlink", U16),
        quiet("st_uid", OldId), quiet("st_gid", OldId), st_rdev(U32), st_size(U32), quiet("st_blksize", U32), quiet("st_blocks", U32);
        padding(8)),
    stat!("stat": device("st_dev", U64).verbose(), quiet("st_ino", U64), st_mode(U32), quiet("st_nlink", U32),
        quiet("st_uid", Id), quiet("st_gid", Id), st_rdev(U64), padding(8), st_size(U64), quiet("st_blksize", U32), quiet("st_blocks", U64);
        padding(8)),
]);
static STAT64: Type = stat!("stat64": device("st_dev", U64).verbose(), padding(8), st_mode(U32), quiet("st_nlink", U32),
    quiet("st_uid", Id), quiet("st_gid", Id), st_rdev(U64), padding(4), st_size(U64), quiet("st_blksize", U32), quiet("st_blocks", U64);
    quiet("st_ino", U64));
static OLD_STAT: Type = structure!("__old_kernel_stat": device("st_dev", U16).verbose(), quiet("st_ino", U16), st_mode(U16),
    quiet("st_nlink", U16), quiet("st_uid", U16), quiet("st_gid", U16), st_rdev(U16), st_size(U32),
    quiet("st_atime", U32), quiet("st_mtime", U32), quiet("st_ctime", U32); ORDER);

static STATX_FLAGS: Flags = flags!("AT_", general: AT_STATX_SYNC_AS_STAT & AT_STATX_SYNC_TYPE, AT_STATX_FORCE_SYNC,
    AT_STATX_DONT_SYNC, AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_NO_AUTOMOUNT, AT_EMPTY_PATH, AT_RECURSIVE);
static STATX_MASK: Flags = flags!("STATX_", general: STATX_ALL, STATX_BASIC_STATS, STATX_TYPE, STATX_MODE, STATX_NLINK,
    STATX_UID, STATX_GID, STATX_ATIME, STATX_MTIME, STATX_CTIME, STATX_INO, STATX_SIZE, STATX_BLOCKS, STATX_BTIME,
    STATX_MNT_ID, STATX_DIOALIGN, STATX_MNT_ID_UNIQUE, STATX_SUBVOL, STATX_WRITE_ATOMIC, STATX_DIO_READ_ALIGN);
static STATX_ATTRIBUTES: Flags = flags!("STATX_ATTR_", general: STATX_ATTR_COMPRESSED, STATX_ATTR_IMMUTABLE,
    STATX_ATTR_APPEND, STATX_ATTR_NODUMP, STATX_ATTR_ENCRYPTED, STATX_ATTR_AUTOMOUNT, STATX_ATTR_MOUNT_ROOT,
    STATX_ATTR_VERITY, STATX_ATTR_DAX, STATX_ATTR_WRITE_ATOMIC);
static STATX_TIME: Type = dated!(
    structure!("statx_timestamp": int64("tv_sec"), uint("tv_nsec"), padding(4)),
    "tv_nsec",
    9
);

/// Whether `stx_mask` says that the kernel filled in any of the members in `MASK`.
fn has<const MASK: u32>(reader: &ArgumentReader, statx: Scope) -> bool {
    reader.number_in(statx.parent, U32) as u32 & MASK != 0
}

/// Whether `-v` is given and the kernel filled in any of the members in `MASK`.
fn also<const MASK: u32>(reader: &ArgumentReader, statx: Scope) -> bool {
    reader.detail.verbose && has::<MASK>(reader, statx)
}

static STATX: Type = {
    use linux_raw_sys::general::*;
    structure!("statx":
        flags("stx_mask", &STATX_MASK),
        quiet("stx_blksize", U32),
        flags_in("stx_attributes", U64, &STATX_ATTRIBUTES),
        uint("stx_nlink").when(also::<STATX_NLINK>),
        integer("stx_uid", Id).when(also::<STATX_UID>),
        integer("stx_gid", Id).when(also::<STATX_GID>),
        flags_in("stx_mode", U16, &FILE_MODE).when(has::<{ STATX_TYPE | STATX_MODE }>),
        uint64("stx_ino").when(also::<STATX_INO>),
        uint64("stx_size").when(has::<STATX_SIZE>),
        uint64("stx_blocks").when(also::<STATX_BLOCKS>),
        flags_in("stx_attributes_mask", U64, &STATX_ATTRIBUTES).verbose(),
        field("stx_atime", STATX_TIME).when(also::<STATX_ATIME>),
        field("stx_btime", STATX_TIME).when(also::<STATX_BTIME>),
        field("stx_ctime", STATX_TIME).when(also::<STATX_CTIME>),
        field("stx_mtime", STATX_TIME).when(also::<STATX_MTIME>),
        quiet("stx_rdev_major", U32), quiet("stx_rdev_minor", U32), quiet("stx_dev_major", U32), quiet("stx_dev_minor", U32),
        number("stx_mnt_id", U64, Notation::Offset).when(also::<{ STATX_MNT_ID | STATX_MNT_ID_UNIQUE }>),
        uint("stx_dio_mem_align").when(also::<STATX_DIOALIGN>),
        uint("stx_dio_offset_align").when(also::<STATX_DIOALIGN>),
        number("stx_subvol", U64, Notation::Offset).when(also::<STATX_SUBVOL>),
    )
};

pub static MAGICS: Choices = choices!(Unknown::Hex, general: EXT2_SUPER_MAGIC, TMPFS_MAGIC, PROC_SUPER_MAGIC, SYSFS_MAGIC,
    XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, DEVPTS_SUPER_MAGIC,
    NFS_SUPER_MAGIC, FUSE_SUPER_MAGIC, AUTOFS_SUPER_MAGIC, CEPH_SUPER_MAGIC, CRAMFS_MAGIC, DEBUGFS_MAGIC, SECURITYFS_MAGIC,
    SELINUX_MAGIC, SMACK_MAGIC, RAMFS_MAGIC, HUGETLBFS_MAGIC, SQUASHFS_MAGIC, ECRYPTFS_SUPER_MAGIC, EROFS_SUPER_MAGIC_V1,
    NILFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, ISOFS_SUPER_MAGIC, JFFS2_SUPER_MAGIC, PSTOREFS_MAGIC, EFIVARFS_MAGIC,
    HOSTFS_SUPER_MAGIC, BCACHEFS_SUPER_MAGIC, MSDOS_SUPER_MAGIC, EXFAT_SUPER_MAGIC, OCFS2_SUPER_MAGIC, AFS_FS_MAGIC,
    REISERFS_SUPER_MAGIC, SMB_SUPER_MAGIC, CIFS_SUPER_MAGIC, SMB2_SUPER_MAGIC, RDTGROUP_SUPER_MAGIC, TRACEFS_MAGIC,
    V9FS_MAGIC, BDEVFS_MAGIC, DAXFS_MAGIC, BINFMTFS_MAGIC, BINDERFS_SUPER_MAGIC, PIPEFS_MAGIC, SOCKFS_MAGIC,
    ANON_INODE_FS_MAGIC, NSFS_MAGIC, BPF_FS_MAGIC, AAFS_MAGIC, ZONEFS_MAGIC, UDF_SUPER_MAGIC, DMA_BUF_MAGIC,
    SECRETMEM_MAGIC, PID_FS_MAGIC, MQUEUE_MAGIC = 0x1980_0202, CONFIGFS_MAGIC = 0x6265_6570, ZFS_SUPER_MAGIC = 0x2fc1_2fc1);
static MOUNTED: Flags = flags!("ST_", general: ST_VALID = 0x20, ST_RDONLY = 1, ST_NOSUID = 2, ST_NODEV = 4, ST_NOEXEC = 8,
    ST_SYNCHRONOUS = 0x10, ST_MANDLOCK = 0x40, ST_NOATIME = 0x400, ST_NODIRATIME = 0x800, ST_RELATIME = 0x1000, ST_NOSYMFOLLOW = 0x2000);

macro_rules! statfs {
    ($tag:literal, $count:expr) => {
        structure!($tag: choice_in("f_type", ULong, &MAGICS), size("f_bsize"), integer("f_blocks", $count),
            integer("f_bfree", $count), integer("f_bavail", $count), integer("f_files", $count), integer("f_ffree", $count),
            field("f_fsid", structure!("": field("val", Type::Inline(&Type::Number(U32, Notation::Hex), 2)))),
            size("f_namelen"), size("f_frsize"), flags_in("f_flags", ULong, &MOUNTED), field("", Type::Inline(&LONG, 4)).hidden())
    };
}
static STATFS_BUFFER: Type = statfs!("statfs", ULong);
static STATFS64: Type = statfs!("statfs64", U64);

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("stat", FILE | STAT, &[path("path"), output("statbuf", &STAT_BUFFER)]),
    call("lstat", FILE | LSTAT, &[path("path"), output("statbuf", &STAT_BUFFER)]),
    call("fstat", DESC | FSTAT, &[fd("fd"), output("statbuf", &STAT_BUFFER)]),
    call("newfstatat", FILE | DESC | FSTAT, &[dirfd("dirfd"), path("path"), output("statbuf", &STAT_BUFFER), flags("flags", &AT)]),
    call("stat64", FILE | STAT, &[path("path"), output("statbuf", &STAT64)]),
    call("lstat64", FILE | LSTAT, &[path("path"), output("statbuf", &STAT64)]),
    call("fstat64", DESC | FSTAT, &[fd("fd"), output("statbuf", &STAT64)]),
    call("fstatat64", FILE | DESC | FSTAT, &[dirfd("dirfd"), path("path"), output("statbuf", &STAT64), flags("flags", &AT)]),
    call("oldstat", FILE | STAT, &[path("path"), output("statbuf", &OLD_STAT)]),
    call("oldlstat", FILE | LSTAT, &[path("path"), output("statbuf", &OLD_STAT)]),
    call("oldfstat", DESC | FSTAT, &[fd("fd"), output("statbuf", &OLD_STAT)]),
    call("statx", FILE | DESC | FSTAT, &[dirfd("dirfd"), path("path"), flags("flags", &STATX_FLAGS), flags("mask", &STATX_MASK), output("statxbuf", &STATX)]),
    call("statfs", FILE | STATFS, &[path("path"), output("statfsbuf", &STATFS_BUFFER)]),
    call("fstatfs", DESC | FSTATFS, &[fd("fd"), output("statfsbuf", &STATFS_BUFFER)]),
    call("statfs64", FILE | STATFS, &[path("path"), size("size"), output("statfsbuf", &STATFS64)]),
    call("fstatfs64", DESC | FSTATFS, &[fd("fd"), size("size"), output("statfsbuf", &STATFS64)]),
    call("ustat", USTAT, &[device("dev", U32), output("ubuf", &structure!("": int("f_tfree"), size("f_tinode"))).flattened()]),
];
