//! Sandboxes, security modules and keys.

use super::{sockopt::FILTER, vocabulary::*};

static SECCOMP: Choices = choices!("SECCOMP_", ptrace: SECCOMP_SET_MODE_STRICT, SECCOMP_SET_MODE_FILTER, SECCOMP_GET_ACTION_AVAIL, SECCOMP_GET_NOTIF_SIZES);
static FILTER_FLAGS: Flags = flags!("SECCOMP_FILTER_FLAG_", ptrace: SECCOMP_FILTER_FLAG_TSYNC, SECCOMP_FILTER_FLAG_LOG,
    SECCOMP_FILTER_FLAG_SPEC_ALLOW, SECCOMP_FILTER_FLAG_NEW_LISTENER, SECCOMP_FILTER_FLAG_TSYNC_ESRCH, SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
static ACTIONS: Choices = choices!("SECCOMP_RET_", ptrace: SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_KILL_THREAD, SECCOMP_RET_TRAP,
    SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF, SECCOMP_RET_TRACE, SECCOMP_RET_LOG, SECCOMP_RET_ALLOW);
static NOTIFICATION_SIZES: Type = structure!("seccomp_notif_sizes": integer("seccomp_notif", U16), integer("seccomp_notif_resp", U16), integer("seccomp_data", U16));

static FILE_ACCESS: Flags = flags!("LANDLOCK_ACCESS_FS_", landlock: LANDLOCK_ACCESS_FS_EXECUTE, LANDLOCK_ACCESS_FS_WRITE_FILE,
    LANDLOCK_ACCESS_FS_READ_FILE, LANDLOCK_ACCESS_FS_READ_DIR, LANDLOCK_ACCESS_FS_REMOVE_DIR, LANDLOCK_ACCESS_FS_REMOVE_FILE,
    LANDLOCK_ACCESS_FS_MAKE_CHAR, LANDLOCK_ACCESS_FS_MAKE_DIR, LANDLOCK_ACCESS_FS_MAKE_REG, LANDLOCK_ACCESS_FS_MAKE_SOCK,
    LANDLOCK_ACCESS_FS_MAKE_FIFO, LANDLOCK_ACCESS_FS_MAKE_BLOCK, LANDLOCK_ACCESS_FS_MAKE_SYM, LANDLOCK_ACCESS_FS_REFER,
    LANDLOCK_ACCESS_FS_TRUNCATE, LANDLOCK_ACCESS_FS_IOCTL_DEV);
static NETWORK_ACCESS: Flags = flags!("LANDLOCK_ACCESS_NET_", landlock: LANDLOCK_ACCESS_NET_BIND_TCP, LANDLOCK_ACCESS_NET_CONNECT_TCP);
static RULESET: Type = structure!("": flags_in("handled_access_fs", U64, &FILE_ACCESS), flags_in("handled_access_net", U64, &NETWORK_ACCESS),
    flags_in("scoped", U64, &flags!("LANDLOCK_SCOPE_", landlock: LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET, LANDLOCK_SCOPE_SIGNAL)));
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

static KEYRINGS: Choices = choices!(Unknown::Decimal, libc: KEY_SPEC_THREAD_KEYRING, KEY_SPEC_PROCESS_KEYRING, KEY_SPEC_SESSION_KEYRING,
    KEY_SPEC_USER_KEYRING, KEY_SPEC_USER_SESSION_KEYRING, KEY_SPEC_GROUP_KEYRING, KEY_SPEC_REQKEY_AUTH_KEY, KEY_SPEC_REQUESTOR_KEYRING);
static KEY_OPERATIONS: Choices = choices!("KEYCTL_", libc: KEYCTL_GET_KEYRING_ID, KEYCTL_JOIN_SESSION_KEYRING, KEYCTL_UPDATE, KEYCTL_REVOKE,
    KEYCTL_CHOWN, KEYCTL_SETPERM, KEYCTL_DESCRIBE, KEYCTL_CLEAR, KEYCTL_LINK, KEYCTL_UNLINK, KEYCTL_SEARCH, KEYCTL_READ,
    KEYCTL_INSTANTIATE, KEYCTL_NEGATE, KEYCTL_SET_REQKEY_KEYRING, KEYCTL_SET_TIMEOUT, KEYCTL_ASSUME_AUTHORITY, KEYCTL_GET_SECURITY,
    KEYCTL_SESSION_TO_PARENT, KEYCTL_REJECT, KEYCTL_INSTANTIATE_IOV, KEYCTL_INVALIDATE, KEYCTL_GET_PERSISTENT);

const fn key(name: &'static str) -> Field {
    number(name, I32, Notation::Special(&KEYRINGS))
}

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("seccomp", 0, &[choice("op", &SECCOMP), flags("flags", &FILTER_FLAGS), switch!(Len::Int(0), u32::MAX;
        [1] => [input("prog", &FILTER).flattened()],
        [2] => [input("subop", &Type::Number(U32, Notation::Choice(&ACTIONS)))],
        [3] => [output("attr", &NOTIFICATION_SIZES).flattened()],
        _ => [address("argp")],
    )]),
    call("landlock_create_ruleset", DESC, &[sized_in("attr", &RULESET, Len::Arg(1)).flattened(), size("size"), flags("flags", &QUERY), switch!(Len::Int(2), u32::MAX;
        [0] => [] -> Returns::Descriptor,
        _ => [],
    )]),
    call("landlock_add_rule", DESC, &[fd("fd"), choice("which", &RULES), switch!(Len::Int(1), u32::MAX;
        [1] => [sized_in("attr", &PATH_RULE, Len::Fixed(12)).flattened()],
        [2] => [input("attr", &PORT_RULE).flattened()],
        _ => [address("argp")],
    ), no_flags("flags").at(3, 3)]),
    call("landlock_restrict_self", DESC, &[fd("fd"), no_flags("flags")]),
    call("lsm_get_self_attr", 0, &[LSM_ATTRIBUTE, address("argp"), updated("size", &UINT), no_flags("flags")]),
    call("lsm_set_self_attr", 0, &[LSM_ATTRIBUTE, address("argp"), uint("size"), no_flags("flags")]),
    call("lsm_list_modules", 0, &[array_out("ids", &UINT64, Len::Result), updated("size", &UINT), no_flags("flags")]),
    call("add_key", 0, &[string("key_type"), string("name"), bytes_in("buf", Len::Arg(3)), size("size"), key("keyring")]),
    call("request_key", 0, &[string("key_type"), string("name"), string("buf"), key("keyring")]),
    call("keyctl", 0, &[choice("op", &KEY_OPERATIONS), switch!(Len::Int(0), u32::MAX;
        [libc::KEYCTL_GET_KEYRING_ID, libc::KEYCTL_SET_TIMEOUT] => [key("id"), int("arg")],
        [libc::KEYCTL_JOIN_SESSION_KEYRING] => [string("name")],
        [libc::KEYCTL_UPDATE] => [key("id"), bytes_in("buf", Len::Arg(3)), size("size")],
        [libc::KEYCTL_REVOKE, libc::KEYCTL_CLEAR, libc::KEYCTL_INVALIDATE, libc::KEYCTL_ASSUME_AUTHORITY] => [key("id")],
        [libc::KEYCTL_CHOWN] => [key("id"), integer("uid", Id), integer("gid", Id)],
        [libc::KEYCTL_SETPERM] => [key("id"), no_flags("mode")],
        [libc::KEYCTL_DESCRIBE, libc::KEYCTL_GET_SECURITY] => [key("id"), pointer("buf", Flow::Out, Pointee::Bytes(Len::ResultUpTo(3), Content::Terminated)), size("size")],
        [libc::KEYCTL_READ] => [key("id"), bytes_out("buf", Len::ResultUpTo(3)), size("size")],
        [libc::KEYCTL_LINK, libc::KEYCTL_UNLINK] => [key("id"), key("keyring")],
        [libc::KEYCTL_SEARCH] => [key("id"), string("key_type"), string("name"), key("keyring")],
        [libc::KEYCTL_SESSION_TO_PARENT] => [],
        _ => [hex("arg1", ULong), hex("arg2", ULong), hex("arg3", ULong), hex("arg4", ULong)],
    )]),
];
