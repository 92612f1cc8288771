//! The instructions of classic BPF and of eBPF.

use super::vocabulary::*;

static LOADS: Flags = flags!(Rest::Hex, general: BPF_LD & 7 = 0, BPF_LDX & 7 = 1, BPF_ST & 7 = 2, BPF_STX & 7 = 3, BPF_W & 0x18 = 0,
    BPF_H & 0x18 = 8, BPF_B & 0x18 = 0x10, BPF_DW & 0x18 = 0x18, BPF_IMM & 0xe0 = 0, BPF_ABS & 0xe0 = 0x20, BPF_IND & 0xe0 = 0x40,
    BPF_MEM & 0xe0 = 0x60, BPF_LEN & 0xe0 = 0x80, BPF_MSH & 0xe0 = 0xa0, BPF_XADD & 0xe0 = 0xc0);
static ARITHMETIC: Flags = flags!(Rest::Hex, general: BPF_ALU & 7 = 4, BPF_ALU64 & 7 = 7, BPF_K & 8 = 0, BPF_X & 8 = 8, BPF_ADD & 0xf0 = 0,
    BPF_SUB & 0xf0 = 0x10, BPF_MUL & 0xf0 = 0x20, BPF_DIV & 0xf0 = 0x30, BPF_OR & 0xf0 = 0x40, BPF_AND & 0xf0 = 0x50, BPF_LSH & 0xf0 = 0x60,
    BPF_RSH & 0xf0 = 0x70, BPF_NEG & 0xf0 = 0x80, BPF_MOD & 0xf0 = 0x90, BPF_XOR & 0xf0 = 0xa0, BPF_MOV & 0xf0 = 0xb0,
    BPF_ARSH & 0xf0 = 0xc0, BPF_END & 0xf0 = 0xd0);
static JUMPS: Flags = flags!(Rest::Hex, general: BPF_JMP & 7 = 5, BPF_JMP32 & 7 = 6, BPF_K & 8 = 0, BPF_X & 8 = 8, BPF_JA & 0xf0 = 0,
    BPF_JEQ & 0xf0 = 0x10, BPF_JGT & 0xf0 = 0x20, BPF_JGE & 0xf0 = 0x30, BPF_JSET & 0xf0 = 0x40, BPF_JNE & 0xf0 = 0x50,
    BPF_JSGT & 0xf0 = 0x60, BPF_JSGE & 0xf0 = 0x70, BPF_CALL & 0xf0 = 0x80, BPF_EXIT & 0xf0 = 0x90, BPF_JLT & 0xf0 = 0xa0,
    BPF_JLE & 0xf0 = 0xb0, BPF_JSLT & 0xf0 = 0xc0, BPF_JSLE & 0xf0 = 0xd0);
static STORES: Flags = flags!(Rest::Hex, general: BPF_ST & 7 = 2, BPF_STX & 7 = 3);
static RETURNS: Flags = flags!(Rest::Hex, general: BPF_RET = 6, BPF_K & 0x18 = 0, BPF_X & 0x18 = 8, BPF_A & 0x18 = 0x10);
static MOVES: Flags =
    flags!(Rest::Hex, general: BPF_MISC = 7, BPF_TAX & 0xf8 = 0, BPF_TXA & 0xf8 = 0x80);
static REGISTERS: Choices = choices!("BPF_REG_", general: BPF_REG_0 = 0, BPF_REG_1 = 1, BPF_REG_2 = 2, BPF_REG_3 = 3, BPF_REG_4 = 4,
    BPF_REG_5 = 5, BPF_REG_6 = 6, BPF_REG_7 = 7, BPF_REG_8 = 8, BPF_REG_9 = 9, BPF_REG_10 = 10);

pub static INSTRUCTION: Type = structure!("": switch!(Len::Member("code"), 7;
        [4, 7] => [flags_in("code", U8, &ARITHMETIC)],
        [5, 6] => [flags_in("code", U8, &JUMPS)],
        _ => [flags_in("code", U8, &LOADS)],
    ), uint8("code").hidden(), choice_in("dst_reg", Bits(8, 4), &REGISTERS).at(0, 0), choice_in("src_reg", Bits(12, 4), &REGISTERS).at(0, 0),
    integer("off", I16).at(2, 2), hex32("imm"));

pub static ACTIONS: Choices = choices!("SECCOMP_RET_", ptrace: SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_KILL_THREAD, SECCOMP_RET_TRAP,
    SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF, SECCOMP_RET_TRACE, SECCOMP_RET_LOG, SECCOMP_RET_ALLOW);
static VERDICT: [BitField; 2] = [
    BitField {
        shift: 0,
        ..part("", 0xffff_0000, Notation::Choice(&ACTIONS), "")
    },
    optional_part("|", 0xffff, Notation::Hex, ""),
];

/// One instruction of classic BPF, shown as the C macro that would build it.
const fn classic<const SECCOMP: bool>() -> Custom {
    Custom {
        width: Some(U64),
        plan: no_plan,
        decode: |reader, _, scope| {
            static PARTS: [Field; 4] = [
                ELEMENT.label("BPF_STMT("),
                ELEMENT.label("BPF_JUMP("),
                ELEMENT,
                ELEMENT.attached(""),
            ];
            let whole = reader.number(scope, U64);
            let (code, jumps) = (whole & 0xffff, [whole >> 16 & 0xff, whole >> 24 & 0xff]);
            let class = [
                &LOADS,
                &LOADS,
                &STORES,
                &STORES,
                &ARITHMETIC,
                &JUMPS,
                &RETURNS,
                &MOVES,
            ][code as usize % 8];
            let is_jump = jumps != [0, 0];
            reader.push(
                &PARTS[usize::from(is_jump)].name,
                Value::Number(code, Notation::Flags(class)),
            );
            let notation = if SECCOMP && code % 8 == 6 {
                Notation::Packed(&VERDICT)
            } else {
                Notation::Hex
            };
            reader.push(&PARTS[2].name, Value::Number(whole >> 32, notation));
            for jump in jumps.into_iter().filter(|_| is_jump) {
                reader.push(&PARTS[2].name, Value::Number(jump, Notation::Hex));
            }
            reader.push(&PARTS[3].name, Value::Word(")"));
        },
        yields: &[],
    }
}
static SECCOMP_STEP: Type = Type::Custom(&classic::<true>());
pub static SOCKET_STEP: Type = Type::Custom(&classic::<false>());
static SECCOMP_STEPS: Custom = verbose_array!(SECCOMP_STEP, "len");
static SOCKET_STEPS: Custom = verbose_array!(SOCKET_STEP, "len");
pub static SECCOMP_FILTER: Type =
    structure!("sock_fprog": uint16("len"), custom("filter", &SECCOMP_STEPS));
pub static SOCKET_FILTER: Type =
    structure!("sock_fprog": uint16("len"), custom("filter", &SOCKET_STEPS));
