//! System-wide syscalls, and those that were removed from the kernel or never implemented.

use super::vocabulary::*;

macro_rules! utsname {
    ($tag:literal, $len:literal $(, $more:expr)?) => {
        structure!($tag: chars("sysname", $len), chars("nodename", $len), chars("release", $len).verbose(),
            chars("version", $len).verbose(), chars("machine", $len).verbose(), $($more)?)
    };
}

static SYSINFO: Type = structure!("": long("uptime"), field("loads", Type::Inline(&ULONG, 3)), size("totalram"), size("freeram"),
    size("sharedram"), size("bufferram"), size("totalswap"), size("freeswap"), integer("procs", U16), size("totalhigh"),
    size("freehigh"), uint("mem_unit"));
static SYSCTL: Type = structure!("": address("name"), int("nlen"), address("oldval"), address("oldlenp"), address("newval"), size("newlen"));
static RANDOM: Flags = flags!("GRND_", general: GRND_NONBLOCK, GRND_RANDOM, GRND_INSECURE);
static LOG: Choices = choices!("SYSLOG_ACTION_", general: SYSLOG_ACTION_CLOSE = 0, SYSLOG_ACTION_OPEN = 1, SYSLOG_ACTION_READ = 2,
    SYSLOG_ACTION_READ_ALL = 3, SYSLOG_ACTION_READ_CLEAR = 4, SYSLOG_ACTION_CLEAR = 5, SYSLOG_ACTION_CONSOLE_OFF = 6,
    SYSLOG_ACTION_CONSOLE_ON = 7, SYSLOG_ACTION_CONSOLE_LEVEL = 8, SYSLOG_ACTION_SIZE_UNREAD = 9, SYSLOG_ACTION_SIZE_BUFFER = 10);
static FIRST_MAGIC: Choices = choices!("LINUX_REBOOT_MAGIC1", general: LINUX_REBOOT_MAGIC1);
static SECOND_MAGICS: Choices = choices!("LINUX_REBOOT_MAGIC2", general: LINUX_REBOOT_MAGIC2, LINUX_REBOOT_MAGIC2A, LINUX_REBOOT_MAGIC2B, LINUX_REBOOT_MAGIC2C);
static REBOOT: Choices = choices!("LINUX_REBOOT_CMD_", general: LINUX_REBOOT_CMD_RESTART, LINUX_REBOOT_CMD_HALT, LINUX_REBOOT_CMD_CAD_ON,
    LINUX_REBOOT_CMD_CAD_OFF, LINUX_REBOOT_CMD_POWER_OFF, LINUX_REBOOT_CMD_RESTART2, LINUX_REBOOT_CMD_SW_SUSPEND, LINUX_REBOOT_CMD_KEXEC);
static MODULE: Flags = flags!("MODULE_INIT_", general: MODULE_INIT_IGNORE_MODVERSIONS = 1, MODULE_INIT_IGNORE_VERMAGIC = 2, MODULE_INIT_COMPRESSED_FILE = 4);
static KEXEC: Flags = flags!("KEXEC_", general: KEXEC_ARCH_DEFAULT & 0xffff_0000_u32 = 0, KEXEC_ARCH_386 & 0xffff_0000_u32 = 3 << 16,
    KEXEC_ARCH_X86_64 & 0xffff_0000_u32 = 62 << 16, KEXEC_ARCH_AARCH64 & 0xffff_0000_u32 = 183 << 16, KEXEC_ON_CRASH = 1,
    KEXEC_PRESERVE_CONTEXT = 2, KEXEC_UPDATE_ELFCOREHDR = 4, KEXEC_CRASH_HOTPLUG_SUPPORT = 8);
static SEGMENT: Type = structure!("": address("buf"), size("bufsz"), address("mem"), size("memsz"));
static KEXEC_FILE: Flags = flags!("KEXEC_FILE_", general: KEXEC_FILE_UNLOAD = 1, KEXEC_FILE_ON_CRASH = 2, KEXEC_FILE_NO_INITRAMFS = 4, KEXEC_FILE_DEBUG = 8, KEXEC_FILE_NO_CMA = 0x10,
    KEXEC_FILE_FORCE_DTB = 0x20);

/// A syscall that no current kernel implements, with `count` arguments.
const fn gone(name: &'static str, count: usize) -> SyscallRow {
    call(name, 0, RAW.split_at(count).0)
}

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("uname", 0, &[output("utsname", &utsname!("new_utsname", 65, chars("domainname", 65).verbose()))]),
    call("olduname", 0, &[output("utsname", &utsname!("old_utsname", 65))]),
    call("oldolduname", 0, &[output("utsname", &utsname!("oldold_utsname", 9))]),
    call("sethostname", 0, &[bytes_in("name", Len::Int(1)).followed_if(|call, _| call.args[1] as u32 <= 64), uint("size")]),
    call("setdomainname", 0, &[bytes_in("name", Len::Int(1)).followed_if(|call, _| call.args[1] as u32 <= 64), uint("size")]),
    call("sysinfo", 0, &[output("sysinfo", &SYSINFO)]),
    call("getrandom", 0, &[pointer("buf", Flow::Out, Pointee::Bytes(Len::Result, Content::Binary)), size("size"), flags("flags", &RANDOM)]),
    call("syslog", 0, &[number("action", I32, Notation::Remarked(&LOG)), switch!(Len::Int(0), u32::MAX;
        [2, 3, 4] => [bytes_out("buf", Len::Result), int("size")],
        [0, 1, 5, 6, 7, 9, 10] => [],
        _ => [address("argp"), int("size")],
    )]),
    call("acct", FILE, &[path("path")]),
    call("vhangup", 0, &[]),
    call("reboot", 0, &[choice_in("magic", U32, &FIRST_MAGIC), choice_in("magic2", U32, &SECOND_MAGICS), choice_in("op", U32, &REBOOT), switch!(Len::Int(2), u32::MAX;
        [libc::LINUX_REBOOT_CMD_RESTART2] => [string("buf")],
        _ => [],
    )]),
    call("kexec_load", 0, &[address("addr"), size("n"), rare(Flow::In, Pointee::Array(&SEGMENT, Len::Arg(1))).followed_if(|call, _| call.args[1] <= 16), flags_in("flags", ULong, &KEXEC)]),
    call("kexec_file_load", DESC, &[fd("fd").descriptor_if(|call, _| call.args[4] & 1 == 0), fd("newfd").descriptor_if(|call, _| call.args[4] & (1 | 4) == 0),
        size("size"), bytes_in("buf", Len::Arg(2)), flags_in("flags", ULong, &KEXEC_FILE)]),
    call("init_module", 0, &[address("addr"), size("size"), string("buf")]),
    call("finit_module", DESC, &[fd("fd"), string("buf"), flags("flags", &MODULE)]),
    call("delete_module", 0, &[string("name"), flags("flags", &flags!("O_", general: O_NONBLOCK, O_TRUNC))]),
    call("iopl", 0, &[int("arg")]),
    call("ioperm", 0, &[hex("addr", ULong), number("n", ULong, Notation::Offset), int("arg")]),
    call("uselib", FILE, &[path("path")]),
    call("lookup_dcookie", 0, &[uint64("id"), bytes_out("buf", Len::Result), size("size")]),
    call("sysfs", 0, &[number("arg", ULong, Notation::Offset), hex("arg1", ULong), hex("arg2", ULong)]),
    call("_sysctl", 0, &[rare_in(&SYSCTL)]),
    call("vm86old", 0, &[address("argp")]),
    call("vm86", 0, &[size("func"), address("argp")]),
    gone("afs_syscall", 5), gone("bdflush", 2), gone("break", 0), gone("create_module", 2), gone("epoll_ctl_old", 4),
    gone("epoll_wait_old", 4), gone("ftime", 0), gone("get_kernel_syms", 1), gone("getpmsg", 5), gone("gtty", 2), gone("idle", 0),
    gone("lock", 0), gone("mpx", 0), gone("nfsservctl", 3), gone("prof", 0), gone("profil", 4), gone("putpmsg", 5),
    gone("query_module", 5), gone("security", 3), gone("stty", 2), gone("tuxcall", 3), gone("ulimit", 2), gone("vserver", 5),
];
