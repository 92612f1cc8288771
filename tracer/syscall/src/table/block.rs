//! The ioctls of block devices, including loop devices.

use super::{ioctl_names::*, vocabulary::*};

static PARTITION: Type = structure!("blkpg_partition": int64("start"), int64("length"), int("pno"), chars("devname", 64), chars("volname", 64));
static PARTITIONING: Type = structure!("blkpg_ioctl_arg": choice("op", &choices!("BLKPG_", general: BLKPG_ADD_PARTITION = 1,
    BLKPG_DEL_PARTITION = 2, BLKPG_RESIZE_PARTITION = 3)), int("flags"), int("datalen"), along("data", Pointee::One(&PARTITION)));
static TRACING: Type = structure!("blk_user_trace_setup": uint16("act_mask").at(32, 32), uint("buf_size"), uint("buf_nr"), uint64("start_lba"),
    uint64("end_lba"), int("pid"), filled(chars("name", 32)).at(0, 0));
static GEOMETRY: Type =
    structure!("hd_geometry": uint8("heads"), uint8("sectors"), uint16("cylinders"), size("start"));

static LOOP_FLAGS: Flags = flags!("LO_FLAGS_", general: LO_FLAGS_READ_ONLY = 1, LO_FLAGS_USE_AOPS = 2, LO_FLAGS_AUTOCLEAR = 4,
    LO_FLAGS_PARTSCAN = 8, LO_FLAGS_DIRECT_IO = 0x10);
static CIPHERS: Choices = choices!("LO_CRYPT_", general: LO_CRYPT_NONE = 0, LO_CRYPT_XOR = 1, LO_CRYPT_DES = 2, LO_CRYPT_FISH2 = 3,
    LO_CRYPT_BLOW = 4, LO_CRYPT_CAST128 = 5, LO_CRYPT_IDEA = 6, LO_CRYPT_DUMMY = 9, LO_CRYPT_SKIPJACK = 10, LO_CRYPT_CRYPTOAPI = 18);

/// A member that is shown only for an encrypted loop device, or with `-v`.
const fn secret(field: Field) -> Field {
    field.when(|reader, info| reader.detail.verbose || reader.member(info, "lo_encrypt_type") != 0)
}

const fn device(key: &'static str, width: Width) -> Field {
    number(key, width, Notation::Device).verbose()
}

static KEY: Type = Type::Shown(
    &Type::Chars(32, Content::Data),
    &Custom {
        width: None,
        plan: no_plan,
        decode: |reader, field, scope| {
            let len = reader.member(scope, "lo_encrypt_key_size").min(32);
            reader.shown_bytes(&field.name, scope.span().take(len as usize), Content::Data);
        },
        yields: &[],
    },
);
const ENCRYPTION: [Field; 2] = [
    secret(choice("lo_encrypt_type", &CIPHERS)),
    secret(uint("lo_encrypt_key_size")),
];

static LOOP: Type = structure!("loop_info64": device("lo_device", U64), uint64("lo_inode").verbose(), device("lo_rdevice", U64),
    hex64("lo_offset"), uint64("lo_sizelimit").verbose(), uint("lo_number"), ENCRYPTION[0], ENCRYPTION[1], flags("lo_flags", &LOOP_FLAGS),
    chars("lo_file_name", 64), secret(chars("lo_crypt_name", 64)), secret(field("lo_encrypt_key", KEY)),
    field("lo_init", Type::Inline(&HEX64, 2)).verbose());

macro_rules! old_loop {
    ($device:ident) => {
        structure!("loop_info": int("lo_number"), device("lo_device", $device), size("lo_inode").verbose(), device("lo_rdevice", $device),
            hex32("lo_offset"), ENCRYPTION[0], ENCRYPTION[1], flags("lo_flags", &LOOP_FLAGS), chars("lo_name", 64),
            secret(field("lo_encrypt_key", KEY)), field("lo_init", Type::Inline(&Type::Number(ULong, Notation::Hex), 2)).verbose(),
            field("reserved", Type::Inline(&HEX8, 4)).verbose())
    };
}

static OLD_LOOP: Type = Type::ByAbi(&[old_loop!(U64), old_loop!(U16), old_loop!(U32)]);
static CONFIGURATION: Type = structure!("loop_config": fd("fd"), uint("block_size"), field("info", LOOP), reserved("__reserved", &Type::Inline(&HEX64, 8)));

pub static BLOCK: Field = ioctls!(
    [BLKROGET, BLKSSZGET, BLKBSZGET, BLKIOMIN, BLKIOOPT, BLKALIGNOFF, BLKPBSZGET, BLKDISCARDZEROES] => [output("arg", &INT)],
    [BLKROSET, BLKBSZSET] => [input("arg", &INT)],
    [BLKGETSIZE64, BLKGETDISKSEQ] => [output("arg", &UINT64)],
    [BLKGETSIZE, BLKRAGET] => [output("arg", &ULONG)],
    [BLKFRAGET, HDIO_GET_UNMASKINTR, HDIO_GET_MULTCOUNT, HDIO_GET_KEEPSETTINGS, HDIO_GET_32BIT, HDIO_GET_NOWERR, HDIO_GET_DMA, HDIO_GET_WCACHE,
        HDIO_GET_ACOUSTIC, HDIO_GET_ADDRESS] => [number_out(&ULONG)],
    [BLKSECTGET, BLKROTATIONAL] => [number_out(&Type::Number(U16, Notation::Unsigned))],
    [BLKGETZONESZ, BLKGETNRZONES] => [number_out(&UINT)],
    [BLKRRPART, BLKFLSBUF, LOOP_CLR_FD, LOOP_SET_CAPACITY, LOOP_CTL_GET_FREE] => [],
    [BLKTRACESTART, BLKTRACESTOP, BLKTRACETEARDOWN] => [hex("argp", ULong).json_only()],
    [BLKRASET] => [size("arg")],
    [LOOP_CTL_ADD, LOOP_CTL_REMOVE] => [int("arg")],
    [BLKFRASET, LOOP_SET_DIRECT_IO, LOOP_SET_BLOCK_SIZE, HDIO_SET_MULTCOUNT, HDIO_SET_UNMASKINTR, HDIO_SET_KEEPSETTINGS, HDIO_SET_32BIT,
        HDIO_SET_NOWERR, HDIO_SET_DMA, HDIO_SET_PIO_MODE, HDIO_UNREGISTER_HWIF, HDIO_SET_WCACHE, HDIO_SET_ACOUSTIC, HDIO_SET_ADDRESS] => (plain(ULONG)),
    [BLKDISCARD, BLKSECDISCARD, BLKZEROOUT] => [input("range", &Type::Inline(&UINT64, 2)).flattened()],
    [BLKPG] => [rare_in(&PARTITIONING)],
    [BLKTRACESETUP] => [rare_latest(&TRACING)],
    [HDIO_GETGEO] => [rare_out(&GEOMETRY)],
    [LOOP_SET_FD] => [fd("newfd")],
    [LOOP_CHANGE_FD] => (plain(FD)),
    [LOOP_GET_STATUS64] => [rare_out(&LOOP)],
    [LOOP_SET_STATUS64] => [rare_in(&LOOP)],
    [LOOP_GET_STATUS] => [rare_out(&OLD_LOOP)],
    [LOOP_SET_STATUS] => [rare_in(&OLD_LOOP)],
    [LOOP_CONFIGURE] => [rare_in(&CONFIGURATION)],
);
