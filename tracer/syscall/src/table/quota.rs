//! Disk quotas.

use super::vocabulary::*;

static COMMANDS: Choices = choices!("Q_", general: Q_SYNC = 0x80_0001, Q_QUOTAON = 0x80_0002, Q_QUOTAOFF = 0x80_0003,
    Q_GETFMT = 0x80_0004, Q_GETINFO = 0x80_0005, Q_SETINFO = 0x80_0006, Q_GETQUOTA = 0x80_0007, Q_SETQUOTA = 0x80_0008,
    Q_GETNEXTQUOTA = 0x80_0009,
    Q_XQUOTAON = 0x5801, Q_XQUOTAOFF = 0x5802, Q_XGETQUOTA = 0x5803, Q_XSETQLIM = 0x5804, Q_XGETQSTAT = 0x5805, Q_XQUOTARM = 0x5806,
    Q_XQUOTASYNC = 0x5807, Q_XGETQSTATV = 0x5808, Q_XGETNEXTQUOTA = 0x5809);
static KINDS: Choices = choices!("???QUOTA", general: USRQUOTA = 0, GRPQUOTA = 1, PRJQUOTA = 2);
static COMMAND: [BitField; 2] = [
    part("QCMD(", 0xffff_ff00, Notation::Choice(&COMMANDS), ", "),
    part("", 0xff, Notation::Choice(&KINDS), ")"),
];
static OPERATION: Flags = flags!("Q_", general: Q_SYNC & HIGH = 0x8000_0100_u32, Q_QUOTAON & HIGH = 0x8000_0200_u32,
    Q_QUOTAOFF & HIGH = 0x8000_0300_u32, Q_GETFMT & HIGH = 0x8000_0400_u32, Q_GETINFO & HIGH = 0x8000_0500_u32,
    Q_SETINFO & HIGH = 0x8000_0600_u32, Q_GETQUOTA & HIGH = 0x8000_0700_u32, Q_SETQUOTA & HIGH = 0x8000_0800_u32,
    Q_GETNEXTQUOTA & HIGH = 0x8000_0900_u32, USRQUOTA & 0xff = 0, GRPQUOTA & 0xff = 1, PRJQUOTA & 0xff = 2);
const HIGH: u32 = 0xffff_ff00;
static FORMAT: Type = Type::Number(
    U32,
    Notation::Special(
        &choices!("QFMT_VFS_", general: QFMT_VFS_OLD = 1, QFMT_VFS_V0 = 2,
    QFMT_OCFS2 = 3, QFMT_VFS_V1 = 4, QFMT_SHMEM = 5),
    ),
);
static INFO: Type = structure!("if_dqinfo": uint64("dqi_bgrace"), uint64("dqi_igrace"),
    flags("dqi_flags", &flags!("DQF_", general: DQF_ROOT_SQUASH = 1, DQF_SYS_FILE = 0x1_0000)),
    flags("dqi_valid", &flags!("IIF_", general: IIF_BGRACE = 1, IIF_IGRACE = 2, IIF_FLAGS = 4)));

macro_rules! limits {
    ($($more:expr),*) => {
        structure!("": uint64("dqb_bhardlimit"), uint64("dqb_bsoftlimit"), uint64("dqb_curspace"), uint64("dqb_ihardlimit"), uint64("dqb_isoftlimit"),
            uint64("dqb_curinodes"), uint64("dqb_btime").verbose(), uint64("dqb_itime").verbose(),
            flags("dqb_valid", &flags!("QIF_", general: QIF_BLIMITS = 1, QIF_SPACE = 2, QIF_ILIMITS = 4, QIF_INODES = 8,
    QIF_BTIME = 0x10, QIF_ITIME = 0x20)).verbose(), $($more),*)
    };
}
static LIMITS: Type = limits!();
static NEXT_LIMITS: Type = limits!(uint("dqb_id"));
static ADDR: Field = address("addr");
const ID: Field = integer("id", Id);

const fn data(flow: Flow, ty: &'static Type) -> Field {
    rare(flow, Pointee::One(ty)).or(&ADDR).at(3, 3)
}

/// Declares the arguments that depend on the command, which is the argument `$register` without its
/// low byte.
macro_rules! arguments {
    ($register:literal) => {
        switch!(Len::Int($register), HIGH;
            [command("Q_SYNC"), command("Q_QUOTAOFF"), command("Q_XQUOTASYNC")] => [],
            [command("Q_QUOTAON")] => [field("id", FORMAT), label("name").or(&ADDR)],
            [command("Q_GETFMT")] => [data(Flow::Out, &FORMAT)],
            [command("Q_GETINFO")] => [data(Flow::Out, &INFO)],
            [command("Q_SETINFO")] => [data(Flow::In, &INFO)],
            [command("Q_GETQUOTA")] => [ID, data(Flow::Out, &LIMITS)],
            [command("Q_SETQUOTA")] => [ID, data(Flow::In, &LIMITS)],
            [command("Q_GETNEXTQUOTA")] => [ID, data(Flow::Out, &NEXT_LIMITS)],
            [command("Q_XQUOTAON"), command("Q_XQUOTAOFF"), command("Q_XQUOTARM"), command("Q_XGETQSTAT"), command("Q_XGETQSTATV")] => [address("addr").at(3, 3)],
            _ => [ID, address("addr")],
        )
    };
}

const fn command(name: &str) -> u32 {
    COMMANDS.value(name) << 8
}

const PACKED: Field = number("", U32, Notation::Packed(&COMMAND));
const WORDS: Field = flags("operation", &OPERATION).json_only();

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("quotactl", FILE, &[PACKED, WORDS.at(0, 0), path("path"), arguments!(0)]),
    call("quotactl_fd", DESC, &[fd("fd"), PACKED, WORDS.at(1, 1), arguments!(1)]),
];
