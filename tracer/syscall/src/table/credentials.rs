//! Users, groups and capabilities.

use linux_raw_sys::general::{_LINUX_CAPABILITY_VERSION_2, _LINUX_CAPABILITY_VERSION_3};

use super::vocabulary::*;

pub static CAPABILITY: Choices = choices!(Unknown::WideFamily("CAP_"), general: CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_FOWNER,
    CAP_FSETID, CAP_KILL, CAP_SETGID, CAP_SETUID, CAP_SETPCAP, CAP_LINUX_IMMUTABLE, CAP_NET_BIND_SERVICE, CAP_NET_BROADCAST,
    CAP_NET_ADMIN, CAP_NET_RAW, CAP_IPC_LOCK, CAP_IPC_OWNER, CAP_SYS_MODULE, CAP_SYS_RAWIO, CAP_SYS_CHROOT, CAP_SYS_PTRACE,
    CAP_SYS_PACCT, CAP_SYS_ADMIN, CAP_SYS_BOOT, CAP_SYS_NICE, CAP_SYS_RESOURCE, CAP_SYS_TIME, CAP_SYS_TTY_CONFIG, CAP_MKNOD,
    CAP_LEASE, CAP_AUDIT_WRITE, CAP_AUDIT_CONTROL, CAP_SETFCAP, CAP_MAC_OVERRIDE, CAP_MAC_ADMIN, CAP_SYSLOG, CAP_WAKE_ALARM,
    CAP_BLOCK_SUSPEND, CAP_AUDIT_READ, CAP_PERFMON, CAP_BPF, CAP_CHECKPOINT_RESTORE);
static CAPABILITIES: Flags = Flags {
    constants: CAPABILITY.constants,
    rest: Rest::Positions("CAP_"),
};
static VERSIONS: Choices = choices!("_LINUX_CAPABILITY_VERSION_", general: _LINUX_CAPABILITY_VERSION_1,
    _LINUX_CAPABILITY_VERSION_2, _LINUX_CAPABILITY_VERSION_3);
static PREFERRED: Field = corrected::<0>(0, &structure!("": choice_in("version", U32, &VERSIONS)));
static HEADER: Type =
    structure!("__user_cap_header_struct": choice_in("version", U32, &VERSIONS), int("pid"));

static SETS: [Field; 3] = place([
    flags("effective", &CAPABILITIES),
    flags("permitted", &CAPABILITIES),
    flags("inheritable", &CAPABILITIES),
]);
static DATA: Field = field(
    "",
    Type::Struct(&Struct::new("__user_cap_data_struct", &SETS)),
);

/// The effective, permitted and inheritable capability sets. After version 1 of the structure, the
/// high 32 bits of all three follow the low 32 bits.
const fn sets<const OUT: bool>() -> Custom {
    const fn flow(out: bool) -> Flow {
        if out { Flow::Out } else { Flow::In }
    }
    static YIELDS: [&Field; 1] = [&DATA];
    Custom {
        width: Some(ULong),
        plan: |compiler, _| {
            compiler.during(flow(OUT), |compiler| {
                // Version 1 has only 12 bytes, which may end a mapping, so copy both sizes.
                compiler.copy_fixed(1, 12);
                compiler.copy_fixed(1, 24);
            });
        },
        decode: |reader, field, _| {
            let version = reader
                .some(reader.args[0], 4)
                .map(|header| reader.number_in(header, U32) as u32);
            let len = match version {
                Some(_LINUX_CAPABILITY_VERSION_2 | _LINUX_CAPABILITY_VERSION_3) => 24,
                Some(_) => 12,
                None if reader.args[1] == 0 => 0,
                None => return reader.push(&field.name, Value::Unfilled(reader.args[1])),
            };
            reader.follow(&field.name, flow(OUT), reader.args[1], |reader| {
                let data = reader.whole(reader.args[1], len)?;
                reader.group(&field.name, Group::Struct, |reader| {
                    for (index, set) in SETS.iter().enumerate() {
                        let half = |at: usize| reader.number_in(data.skip(at + 4 * index), U32);
                        reader.push(
                            &set.name,
                            Value::Number(half(0) | half(12) << 32, Notation::Flags(&CAPABILITIES)),
                        );
                    }
                });
                Some(())
            });
        },
        yields: &YIELDS,
    }
}
static SETS_IN: Custom = sets::<false>();
static SETS_OUT: Custom = sets::<true>();

/// Declares the syscalls that get and set user and group ids, for one width of id.
macro_rules! id_calls {
    ($suffix:literal, $id:expr) => {{
        static ID: Type = Type::Number($id, Notation::Signed);
        const UNSIGNED: Returns = Returns::Number(Notation::Unsigned);
        &[
            call(concat!("getuid", $suffix), CREDS | PURE, &[]).returns(UNSIGNED),
            call(concat!("getgid", $suffix), CREDS | PURE, &[]).returns(UNSIGNED),
            call(concat!("geteuid", $suffix), CREDS | PURE, &[]).returns(UNSIGNED),
            call(concat!("getegid", $suffix), CREDS | PURE, &[]).returns(UNSIGNED),
            call(concat!("setuid", $suffix), CREDS, &[field("uid", ID)]),
            call(concat!("setgid", $suffix), CREDS, &[field("gid", ID)]),
            call(concat!("setfsuid", $suffix), CREDS, &[field("uid", ID)]).returns(UNSIGNED),
            call(concat!("setfsgid", $suffix), CREDS, &[field("gid", ID)]).returns(UNSIGNED),
            call(
                concat!("setreuid", $suffix),
                CREDS,
                &[field("ruid", ID), field("euid", ID)],
            ),
            call(
                concat!("setregid", $suffix),
                CREDS,
                &[field("rgid", ID), field("egid", ID)],
            ),
            call(
                concat!("setresuid", $suffix),
                CREDS,
                &[field("ruid", ID), field("euid", ID), field("suid", ID)],
            ),
            call(
                concat!("setresgid", $suffix),
                CREDS,
                &[field("rgid", ID), field("egid", ID), field("sgid", ID)],
            ),
            call(
                concat!("getresuid", $suffix),
                CREDS,
                &[
                    output("ruid", &ID),
                    output("euid", &ID),
                    output("suid", &ID),
                ],
            ),
            call(
                concat!("getresgid", $suffix),
                CREDS,
                &[
                    output("rgid", &ID),
                    output("egid", &ID),
                    output("sgid", &ID),
                ],
            ),
            call(
                concat!("getgroups", $suffix),
                CREDS,
                &[int("size"), array_out("list", &ID, Len::ResultUpTo(0))],
            ),
            call(
                concat!("setgroups", $suffix),
                CREDS,
                &[int("size"), array_in("list", &ID, Len::Int(0))],
            ),
        ]
    }};
}

pub static ID_CALLS: &[SyscallRow] = id_calls!("", OldId);
pub static ID32_CALLS: &[SyscallRow] = id_calls!("32", Id);

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("capget", CREDS, &[input("hdrp", &HEADER), PREFERRED, custom("datap", &SETS_OUT)]),
    call("capset", CREDS, &[input("hdrp", &HEADER), PREFERRED, custom("datap", &SETS_IN)]),
];
