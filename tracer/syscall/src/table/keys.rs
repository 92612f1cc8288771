//! Keys and keyrings.

use super::{transfer::IOVEC, vocabulary::*};

static KEYRINGS: Choices = choices!(Unknown::Decimal, general: KEY_SPEC_THREAD_KEYRING = -1_i64, KEY_SPEC_PROCESS_KEYRING = -2_i64,
    KEY_SPEC_SESSION_KEYRING = -3_i64, KEY_SPEC_USER_KEYRING = -4_i64, KEY_SPEC_USER_SESSION_KEYRING = -5_i64,
    KEY_SPEC_GROUP_KEYRING = -6_i64, KEY_SPEC_REQKEY_AUTH_KEY = -7_i64, KEY_SPEC_REQUESTOR_KEYRING = -8_i64);
static OPERATIONS: Choices = choices!("KEYCTL_", general: KEYCTL_GET_KEYRING_ID = 0, KEYCTL_JOIN_SESSION_KEYRING = 1, KEYCTL_UPDATE = 2,
    KEYCTL_REVOKE = 3, KEYCTL_CHOWN = 4, KEYCTL_SETPERM = 5, KEYCTL_DESCRIBE = 6, KEYCTL_CLEAR = 7, KEYCTL_LINK = 8, KEYCTL_UNLINK = 9,
    KEYCTL_SEARCH = 10, KEYCTL_READ = 11, KEYCTL_INSTANTIATE = 12, KEYCTL_NEGATE = 13, KEYCTL_SET_REQKEY_KEYRING = 14,
    KEYCTL_SET_TIMEOUT = 15, KEYCTL_ASSUME_AUTHORITY = 16, KEYCTL_GET_SECURITY = 17, KEYCTL_SESSION_TO_PARENT = 18, KEYCTL_REJECT = 19,
    KEYCTL_INSTANTIATE_IOV = 20, KEYCTL_INVALIDATE = 21, KEYCTL_GET_PERSISTENT = 22, KEYCTL_DH_COMPUTE = 23, KEYCTL_PKEY_QUERY = 24,
    KEYCTL_PKEY_ENCRYPT = 25, KEYCTL_PKEY_DECRYPT = 26, KEYCTL_PKEY_SIGN = 27, KEYCTL_PKEY_VERIFY = 28, KEYCTL_RESTRICT_KEYRING = 29,
    KEYCTL_MOVE = 30, KEYCTL_CAPABILITIES = 31, KEYCTL_WATCH_KEY = 32);
static DEFAULTS: Choices = choices!(Unknown::DecimalFamily("KEY_REQKEY_DEFL_"), general: KEY_REQKEY_DEFL_NO_CHANGE = -1_i64,
    KEY_REQKEY_DEFL_DEFAULT = 0, KEY_REQKEY_DEFL_THREAD_KEYRING = 1, KEY_REQKEY_DEFL_PROCESS_KEYRING = 2,
    KEY_REQKEY_DEFL_SESSION_KEYRING = 3, KEY_REQKEY_DEFL_USER_KEYRING = 4, KEY_REQKEY_DEFL_USER_SESSION_KEYRING = 5,
    KEY_REQKEY_DEFL_GROUP_KEYRING = 6, KEY_REQKEY_DEFL_REQUESTOR_KEYRING = 7);
static RIGHTS: Flags = flags!("KEY_", general: KEY_POS_VIEW = 0x1000000, KEY_POS_READ = 0x2000000, KEY_POS_WRITE = 0x4000000,
    KEY_POS_SEARCH = 0x8000000, KEY_POS_LINK = 0x10000000, KEY_POS_SETATTR = 0x20000000, KEY_USR_VIEW = 0x10000, KEY_USR_READ = 0x20000,
    KEY_USR_WRITE = 0x40000, KEY_USR_SEARCH = 0x80000, KEY_USR_LINK = 0x100000, KEY_USR_SETATTR = 0x200000, KEY_GRP_VIEW = 0x100,
    KEY_GRP_READ = 0x200, KEY_GRP_WRITE = 0x400, KEY_GRP_SEARCH = 0x800, KEY_GRP_LINK = 0x1000, KEY_GRP_SETATTR = 0x2000,
    KEY_OTH_VIEW = 0x1, KEY_OTH_READ = 0x2, KEY_OTH_WRITE = 0x4, KEY_OTH_SEARCH = 0x8, KEY_OTH_LINK = 0x10, KEY_OTH_SETATTR = 0x20);

const fn key(name: &'static str) -> Field {
    number(name, I32, Notation::Special(&KEYRINGS))
}

static EXCHANGE: Type = uniform!("", key: private prime base);
static DERIVATION: Type = structure!("": along("hashname", Pointee::String(Content::Data)),
    along("otherinfo", Pointee::Bytes(Len::Member("otherinfolen"), Content::Data)), uint("otherinfolen"),
    reserved("__spare", &Type::Inline(&HEX32, 8)));
static ABILITIES: Type = structure!("keyctl_pkey_query": flags("supported_ops", &flags!("KEYCTL_SUPPORTS_", general:
    KEYCTL_SUPPORTS_ENCRYPT = 1, KEYCTL_SUPPORTS_DECRYPT = 2, KEYCTL_SUPPORTS_SIGN = 4, KEYCTL_SUPPORTS_VERIFY = 8)),
    uint("key_size"), uint16("max_data_size"), uint16("max_sig_size"), uint16("max_enc_size"), uint16("max_dec_size"),
    reserved("__spare", &Type::Inline(&HEX32, 10)));
static SIGNING: Type = structure!("keyctl_pkey_params": key("key_id"), uint("in_len"), uint("out_len"), reserved("__spare", &Type::Inline(&HEX32, 7)));
static VERIFYING: Type = structure!("keyctl_pkey_params": key("key_id"), uint("in_len"), uint("in2_len"), reserved("__spare", &Type::Inline(&HEX32, 7)));
static CAPABILITIES: [Flags; 2] = [
    flags!("KEYCTL_CAPS0_", general: KEYCTL_CAPS0_CAPABILITIES = 1, KEYCTL_CAPS0_PERSISTENT_KEYRINGS = 2,
    KEYCTL_CAPS0_DIFFIE_HELLMAN = 4, KEYCTL_CAPS0_PUBLIC_KEY = 8, KEYCTL_CAPS0_BIG_KEY = 0x10, KEYCTL_CAPS0_INVALIDATE = 0x20,
    KEYCTL_CAPS0_RESTRICT_KEYRING = 0x40, KEYCTL_CAPS0_MOVE = 0x80),
    flags!("KEYCTL_CAPS1_", general: KEYCTL_CAPS1_NS_KEYRING_NAME = 1, KEYCTL_CAPS1_NS_KEY_TAG = 2, KEYCTL_CAPS1_NOTIFICATIONS = 4),
];
static CAPABILITY_BYTES: Custom = Custom {
    width: Some(U8),
    plan: no_plan,
    decode: |reader, field, scope| {
        let index = reader
            .memory
            .address_of(scope.span())
            .map(|at| at.wrapping_sub(reader.args[1]));
        let names = index.and_then(|index| CAPABILITIES.get(index as usize));
        reader.push(
            &field.name,
            Value::Number(
                reader.number(scope, U8),
                names.map_or(Notation::Hex, Notation::Flags),
            ),
        );
    },
    yields: &[],
};

static ARGS: [Field; 4] = [
    hex("arg1", ULong),
    hex("arg2", ULong),
    hex("arg3", ULong),
    hex("arg4", ULong),
];
const ID: Field = key("id");
const KEYRING: Field = key("keyring");
const SIZE: Field = size("size");
const INFO: Field = string("name").or(&ARGS[1]);

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("add_key", 0, &[string("key_type"), string("name"), bytes_in("buf", Len::Arg(3)), SIZE, KEYRING]),
    call("request_key", 0, &[string("key_type"), string("name"), string("buf"), KEYRING]),
    call("keyctl", 0, &[choice("op", &OPERATIONS), switch!(in OPERATIONS, Len::Int(0), u32::MAX;
        [KEYCTL_GET_KEYRING_ID] => [ID, int("arg")],
        [KEYCTL_SET_TIMEOUT] => [ID, uint("arg")],
        [KEYCTL_JOIN_SESSION_KEYRING] => [string("name")],
        [KEYCTL_UPDATE] => [ID, bytes_in("buf", Len::Arg(3)), SIZE],
        [KEYCTL_REVOKE, KEYCTL_CLEAR, KEYCTL_INVALIDATE, KEYCTL_ASSUME_AUTHORITY] => [ID],
        [KEYCTL_CHOWN] => [ID, integer("uid", Id), integer("gid", Id)],
        [KEYCTL_SETPERM] => [ID, flags("mode", &RIGHTS)],
        [KEYCTL_DESCRIBE, KEYCTL_GET_SECURITY] => [ID, pointer("buf", Flow::Out, Pointee::Bytes(Len::ResultUpTo(3), Content::Terminated)), SIZE],
        [KEYCTL_READ] => [ID, bytes_out("buf", Len::ResultUpTo(3)), SIZE],
        [KEYCTL_LINK, KEYCTL_UNLINK] => [ID, KEYRING],
        [KEYCTL_SEARCH] => [ID, string("key_type"), string("name"), KEYRING],
        [KEYCTL_SESSION_TO_PARENT] => [],
        [KEYCTL_INSTANTIATE] => [ID, bytes_in("buf", Len::Arg(3)).or(&ARGS[1]), SIZE, KEYRING],
        [KEYCTL_INSTANTIATE_IOV] => [ID, rare(Flow::In, Pointee::Array(&IOVEC, Len::Arg(3))), SIZE, KEYRING],
        [KEYCTL_NEGATE] => [ID, uint("seconds"), KEYRING],
        [KEYCTL_REJECT] => [ID, uint("seconds"), number("error", U32, Notation::Errno), KEYRING],
        [KEYCTL_SET_REQKEY_KEYRING] => [choice("which", &DEFAULTS)],
        [KEYCTL_GET_PERSISTENT] => [integer("uid", Id), KEYRING],
        [KEYCTL_DH_COMPUTE] => [rare_in(&EXCHANGE), bytes_out("buf", Len::ResultUpTo(3)).or(&ARGS[1]), SIZE, input("params", &DERIVATION).flattened().or(&ARGS[3])],
        [KEYCTL_PKEY_QUERY] => [ID, ARGS[1], string("name").or(&ARGS[2]), rare_out(&ABILITIES)],
        [KEYCTL_PKEY_ENCRYPT, KEYCTL_PKEY_DECRYPT, KEYCTL_PKEY_SIGN] => [rare_in(&SIGNING), INFO, ARGS[2], ARGS[3]],
        [KEYCTL_PKEY_VERIFY] => [rare_in(&VERIFYING), INFO, ARGS[2], ARGS[3]],
        [KEYCTL_RESTRICT_KEYRING] => [ID, string("key_type").or(&ARGS[1]), string("name").or(&ARGS[2])],
        [KEYCTL_MOVE] => [ID, key("arg"), KEYRING, flags("flags", &flags!("KEYCTL_MOVE_", general: KEYCTL_MOVE_EXCL = 1))],
        [KEYCTL_CAPABILITIES] => [rare(Flow::Out, Pointee::Array(&Type::Custom(&CAPABILITY_BYTES), Len::ResultUpTo(2))), SIZE],
        _ => [ARGS[0], ARGS[1], ARGS[2], ARGS[3]],
    )]),
];
