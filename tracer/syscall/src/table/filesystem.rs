//! The ioctls that any file system may implement.

use super::{ioctl_names::*, names::EXTENDED_FLAGS, vocabulary::*};

static ATTRIBUTES: Type = Type::Number(
    U32,
    Notation::Flags(
        &flags!("FS_???_FL", general: FS_SECRM_FL, FS_UNRM_FL, FS_COMPR_FL, FS_SYNC_FL,
    FS_IMMUTABLE_FL, FS_APPEND_FL, FS_NODUMP_FL, FS_NOATIME_FL, FS_DIRTY_FL, FS_COMPRBLK_FL, FS_NOCOMP_FL, FS_ENCRYPT_FL, FS_INDEX_FL,
    FS_IMAGIC_FL, FS_JOURNAL_DATA_FL, FS_NOTAIL_FL, FS_DIRSYNC_FL, FS_TOPDIR_FL, FS_HUGE_FILE_FL, FS_EXTENT_FL, FS_VERITY_FL,
    FS_EA_INODE_FL, FS_EOFBLOCKS_FL, FS_NOCOW_FL, FS_DAX_FL, FS_INLINE_DATA_FL, FS_PROJINHERIT_FL, FS_CASEFOLD_FL, FS_RESERVED_FL),
    ),
);
static FSXATTR: Type = structure!("fsxattr": flags("fsx_xflags", &EXTENDED_FLAGS), uint("fsx_extsize"), filled(uint("fsx_nextents")),
    hex32("fsx_projid"), uint("fsx_cowextsize"), padding(8));
static CLONE_RANGE: Type = structure!("file_clone_range": fd("src_fd"), uint64("src_offset").at(8, 8), uint64("src_length"), uint64("dest_offset"));
static TRIM_RANGE: Type =
    structure!("fstrim_range": hex64("start"), uint64("len"), uint64("minlen"));

static MAP_FLAGS: Flags = flags!("FIEMAP_FLAG_", general: FIEMAP_FLAG_SYNC = 1, FIEMAP_FLAG_XATTR = 2, FIEMAP_FLAG_CACHE = 4);
static EXTENT_FLAGS: Flags = flags!("FIEMAP_EXTENT_", general: FIEMAP_EXTENT_UNKNOWN = 2, FIEMAP_EXTENT_DELALLOC = 4,
    FIEMAP_EXTENT_ENCODED = 8, FIEMAP_EXTENT_DATA_ENCRYPTED = 0x80, FIEMAP_EXTENT_NOT_ALIGNED = 0x100,
    FIEMAP_EXTENT_DATA_INLINE = 0x200, FIEMAP_EXTENT_DATA_TAIL = 0x400, FIEMAP_EXTENT_UNWRITTEN = 0x800, FIEMAP_EXTENT_MERGED = 0x1000,
    FIEMAP_EXTENT_SHARED = 0x2000);
static EXTENT: Type = structure!("fiemap_extent": uint64("fe_logical"), uint64("fe_physical"), uint64("fe_length"), padding(16),
    flags("fe_flags", &EXTENT_FLAGS), padding(12));
static MAP_REQUEST: Type = structure!("fiemap": uint64("fm_start"), uint64("fm_length"), flags("fm_flags", &MAP_FLAGS), padding(4),
    uint("fm_extent_count"), padding(4));
static MAP: Type = structure!("": flags("fm_flags", &MAP_FLAGS).at(16, 16), uint("fm_mapped_extents"), padding(8),
    trailing("fm_extents", Pointee::Array(&EXTENT, Len::Member("fm_mapped_extents"))).verbose());

static DUPLICATE: Type = structure!("file_dedupe_range_info": fd("dest_fd"), uint64("dest_offset").at(8, 8), padding(16));
static DEDUPLICATED: Type = structure!("file_dedupe_range_info": uint64("bytes_deduped").at(16, 16), int("status"), padding(4));
static DUPLICATES: Type = structure!("file_dedupe_range": uint64("src_offset"), uint64("src_length"), uint16("dest_count"), padding(6),
    trailing("info", Pointee::Array(&DUPLICATE, Len::Member("dest_count"))));
static SAVINGS: Type = structure!("file_dedupe_range": uint16("dest_count").hidden().at(16, 16), padding(6),
    trailing("info", Pointee::Array(&DEDUPLICATED, Len::Member("dest_count"))));

static IDENTITY: Type = structure!("": uint8("len"), trailing("uuid", Pointee::Bytes(Len::Member("len"), Content::Binary)));
static SYSFS_PATH: Type = structure!("fs_sysfs_path": uint8("len"), chars("name", 128));
static SHUTDOWN: Type = Type::Number(
    U32,
    Notation::Special(
        &choices!("FS_SHUTDOWN_FLAGS_", general: FS_SHUTDOWN_FLAGS_DEFAULT = 0,
    FS_SHUTDOWN_FLAGS_LOGFLUSH = 1, FS_SHUTDOWN_FLAGS_NOLOGFLUSH = 2),
    ),
);

pub static FILESYSTEM: Field = ioctls!(
    [FS_IOC_GETFLAGS, FS_IOC32_GETFLAGS] => [output("flags", &ATTRIBUTES)],
    [FS_IOC_SETFLAGS, FS_IOC32_SETFLAGS] => [input("flags", &ATTRIBUTES)],
    [FS_IOC_FSGETXATTR] => [output("attr", &FSXATTR).flattened()],
    [FS_IOC_FSSETXATTR] => [input("attr", &FSXATTR).flattened()],
    [FIFREEZE, FITHAW] => [],
    [FICLONE] => [fd("arg")],
    [FICLONERANGE] => [input("range", &CLONE_RANGE).flattened()],
    [FIDEDUPERANGE] => [rare_in(&DUPLICATES), answer(2, &SAVINGS)],
    [FITRIM] => [input("range", &TRIM_RANGE).flattened()],
    [FS_IOC_FIEMAP] => [input("range", &MAP_REQUEST).flattened(), answer(2, &MAP)],
    [FS_IOC_GETFSLABEL] => [pointer("name", Flow::Out, Pointee::String(Content::Label)).or(&ARGP)],
    [FS_IOC_SETFSLABEL] => [label("name").or(&ARGP)],
    [FS_IOC_GETFSUUID] => [rare_out(&IDENTITY)],
    [FS_IOC_GETFSSYSFSPATH] => [rare_out(&SYSFS_PATH)],
    [FS_IOC_SHUTDOWN] => [number_in(&SHUTDOWN)],
);
