//! Sandboxes and security modules.

use super::{
    instructions::{ACTIONS, SECCOMP_FILTER},
    vocabulary::*,
};

static SECCOMP: Choices = choices!("SECCOMP_", ptrace: SECCOMP_SET_MODE_STRICT, SECCOMP_SET_MODE_FILTER, SECCOMP_GET_ACTION_AVAIL, SECCOMP_GET_NOTIF_SIZES);
static FILTER_FLAGS: Flags = flags!("SECCOMP_FILTER_FLAG_", ptrace: SECCOMP_FILTER_FLAG_TSYNC, SECCOMP_FILTER_FLAG_LOG,
    SECCOMP_FILTER_FLAG_SPEC_ALLOW, SECCOMP_FILTER_FLAG_NEW_LISTENER, SECCOMP_FILTER_FLAG_TSYNC_ESRCH, SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
static NOTIFICATION_SIZES: Type = structure!("seccomp_notif_sizes": integer("seccomp_notif", U16), integer("seccomp_notif_resp", U16), integer("seccomp_data", U16));

static FILE_ACCESS: Flags = flags!("LANDLOCK_ACCESS_FS_", landlock: LANDLOCK_ACCESS_FS_EXECUTE, LANDLOCK_ACCESS_FS_WRITE_FILE,
    LANDLOCK_ACCESS_FS_READ_FILE, LANDLOCK_ACCESS_FS_READ_DIR, LANDLOCK_ACCESS_FS_REMOVE_DIR, LANDLOCK_ACCESS_FS_REMOVE_FILE,
    LANDLOCK_ACCESS_FS_MAKE_CHAR, LANDLOCK_ACCESS_FS_MAKE_DIR, LANDLOCK_ACCESS_FS_MAKE_REG, LANDLOCK_ACCESS_FS_MAKE_SOCK,
    LANDLOCK_ACCESS_FS_MAKE_FIFO, LANDLOCK_ACCESS_FS_MAKE_BLOCK, LANDLOCK_ACCESS_FS_MAKE_SYM, LANDLOCK_ACCESS_FS_REFER,
    LANDLOCK_ACCESS_FS_TRUNCATE, LANDLOCK_ACCESS_FS_IOCTL_DEV, LANDLOCK_ACCESS_FS_RESOLVE_UNIX = 0x1_0000);
static NETWORK_ACCESS: Flags = flags!("LANDLOCK_ACCESS_NET_", landlock: LANDLOCK_ACCESS_NET_BIND_TCP, LANDLOCK_ACCESS_NET_CONNECT_TCP,
    LANDLOCK_ACCESS_NET_BIND_UDP = 4, LANDLOCK_ACCESS_NET_CONNECT_SEND_UDP = 8);
static SCOPES: Flags =
    flags!("LANDLOCK_SCOPE_", landlock: LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET, LANDLOCK_SCOPE_SIGNAL);
static RULESET: Type = structure!("": flags_in("handled_access_fs", U64, &FILE_ACCESS), flags_in("handled_access_net", U64, &NETWORK_ACCESS),
    flags_in("scoped", U64, &SCOPES), flags_in("quiet_access_fs", U64, &FILE_ACCESS), flags_in("quiet_access_net", U64, &NETWORK_ACCESS),
    flags_in("quiet_scoped", U64, &SCOPES));
static RESTRICT: Flags = flags!("LANDLOCK_RESTRICT_SELF_", landlock: LANDLOCK_RESTRICT_SELF_LOG_SAME_EXEC_OFF = 1,
    LANDLOCK_RESTRICT_SELF_LOG_NEW_EXEC_ON = 2, LANDLOCK_RESTRICT_SELF_LOG_SUBDOMAINS_OFF = 4, LANDLOCK_RESTRICT_SELF_TSYNC = 8,
    LANDLOCK_RESTRICT_SELF_NO_NEW_PRIVS = 0x10);
static MODULES: Choices = choices!(Unknown::WideFamily("LSM_ID_"), general: LSM_ID_UNDEF = 0, LSM_ID_CAPABILITY = 100,
    LSM_ID_SELINUX = 101, LSM_ID_SMACK = 102, LSM_ID_TOMOYO = 103, LSM_ID_APPARMOR = 104, LSM_ID_YAMA = 105, LSM_ID_LOADPIN = 106,
    LSM_ID_SAFESETID = 107, LSM_ID_LOCKDOWN = 108, LSM_ID_BPF = 109, LSM_ID_LANDLOCK = 110, LSM_ID_IMA = 111, LSM_ID_EVM = 112,
    LSM_ID_IPE = 113);
static CONTEXT: Type = structure!("": choice_in("id", U64, &MODULES), hex64("flags"), uint64("len"), uint64("ctx_len"),
    trailing("ctx", Pointee::Bytes(Len::Member("ctx_len"), Content::Binary)));
static PATH_RULE: Type =
    structure!("": flags_in("allowed_access", U64, &FILE_ACCESS), fd("parent_fd"));
static PORT_RULE: Type = structure!("landlock_net_port_attr": flags_in("allowed_access", U64, &NETWORK_ACCESS), uint64("port"));
static RULES: Choices = choices!("LANDLOCK_RULE_", landlock::landlock_rule_type: LANDLOCK_RULE_PATH_BENEATH, LANDLOCK_RULE_NET_PORT);
static QUERY: Flags = flags!("LANDLOCK_CREATE_RULESET_", landlock: LANDLOCK_CREATE_RULESET_VERSION, LANDLOCK_CREATE_RULESET_ERRATA);

static LSM_ATTRIBUTE: Field = choice(
    "which",
    &choices!("LSM_ATTR_", general: LSM_ATTR_UNDEF = 0, LSM_ATTR_CURRENT = 100, LSM_ATTR_EXEC = 101,
    LSM_ATTR_FSCREATE = 102, LSM_ATTR_KEYCREATE = 103, LSM_ATTR_PREV = 104, LSM_ATTR_SOCKCREATE = 105),
);

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("seccomp", 0, &[choice("op", &SECCOMP), switch!(in SECCOMP, Len::Int(0), u32::MAX;
        [SECCOMP_SET_MODE_FILTER] => [flags("flags", &FILTER_FLAGS), input("prog", &SECCOMP_FILTER).flattened(),
            switch!(Len::Int(1), libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32; [libc::SECCOMP_FILTER_FLAG_NEW_LISTENER] => [] -> Returns::Descriptor, _ => [])],
        [SECCOMP_GET_ACTION_AVAIL] => [no_flags("flags"), input("subop", &Type::Number(U32, Notation::Choice(&ACTIONS)))],
        [SECCOMP_GET_NOTIF_SIZES] => [no_flags("flags"), output("attr", &NOTIFICATION_SIZES).flattened()],
        _ => [no_flags("flags"), address("argp")],
    )]),
    call("landlock_create_ruleset", DESC, &[pointer("attr", Flow::In, Pointee::Growing(&RULESET, Len::Arg(1), 8, Surplus::Dots)).flattened(), size("size"), flags("flags", &QUERY), switch!(Len::Int(2), u32::MAX;
        [0] => [] -> Returns::Descriptor,
        _ => [],
    )]),
    call("landlock_add_rule", DESC, &[fd("fd"), choice("which", &RULES), switch!(Len::Int(1), u32::MAX;
        [1] => [sized_in("attr", &PATH_RULE, Len::Fixed(12)).flattened()],
        [2] => [input("attr", &PORT_RULE).flattened()],
        _ => [address("argp")],
    ), flags("flags", &flags!("LANDLOCK_ADD_RULE_", landlock: LANDLOCK_ADD_RULE_QUIET = 1)).at(3, 3)]),
    call("landlock_restrict_self", DESC, &[fd("fd"), flags("flags", &RESTRICT)]),
    call("lsm_get_self_attr", 0, &[LSM_ATTRIBUTE, address("argp"), buffer_size("size", &UINT), flags("flags", &flags!("LSM_FLAG_", general: LSM_FLAG_SINGLE = 1))]),
    call("lsm_set_self_attr", 0, &[LSM_ATTRIBUTE, rare_in(&CONTEXT).followed_if(|call, _| call.args[2] as u32 >= 32), uint("size"), no_flags("flags")]),
    call("lsm_list_modules", 0, &[array_out("ids", &Type::Number(U64, Notation::Special(&MODULES)), Len::Result), buffer_size("size", &UINT), no_flags("flags")]),
];
