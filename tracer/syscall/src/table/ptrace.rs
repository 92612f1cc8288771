//! `ptrace`.

use super::{
    siginfo::{AUDIT_ARCHES, SIGINFO},
    signals::SIGSET,
    vocabulary::*,
};

static PTRACE_OPS: Choices = choices!(Unknown::WideFamily("PTRACE_"), ptrace: PTRACE_TRACEME, PTRACE_PEEKTEXT, PTRACE_PEEKDATA,
    PTRACE_PEEKUSER = PTRACE_PEEKUSR, PTRACE_POKETEXT, PTRACE_POKEDATA, PTRACE_POKEUSER = PTRACE_POKEUSR, PTRACE_CONT, PTRACE_KILL,
    PTRACE_SINGLESTEP, PTRACE_ATTACH, PTRACE_DETACH, PTRACE_SYSCALL, PTRACE_GETREGS = 12, PTRACE_SETREGS = 13, PTRACE_GETFPREGS = 14,
    PTRACE_SETFPREGS = 15, PTRACE_GETFPXREGS = 18, PTRACE_SETFPXREGS = 19, PTRACE_OLDSETOPTIONS = 21, PTRACE_GET_THREAD_AREA = 25,
    PTRACE_SET_THREAD_AREA = 26, PTRACE_ARCH_PRCTL = 30, PTRACE_SYSEMU = 31, PTRACE_SYSEMU_SINGLESTEP = 32, PTRACE_SINGLEBLOCK = 33,
    PTRACE_SETOPTIONS = 0x4200, PTRACE_GETEVENTMSG = 0x4201, PTRACE_GETSIGINFO = 0x4202, PTRACE_SETSIGINFO = 0x4203,
    PTRACE_GETREGSET = 0x4204, PTRACE_SETREGSET = 0x4205, PTRACE_SEIZE = 0x4206, PTRACE_INTERRUPT = 0x4207, PTRACE_LISTEN = 0x4208,
    PTRACE_PEEKSIGINFO = 0x4209, PTRACE_GETSIGMASK = 0x420a, PTRACE_SETSIGMASK = 0x420b, PTRACE_SECCOMP_GET_FILTER = 0x420c,
    PTRACE_SECCOMP_GET_METADATA = 0x420d, PTRACE_GET_SYSCALL_INFO = 0x420e, PTRACE_SET_SYSCALL_INFO = 0x4212,
    PTRACE_GET_RSEQ_CONFIGURATION = 0x420f, PTRACE_SET_SYSCALL_USER_DISPATCH_CONFIG = 0x4210,
    PTRACE_GET_SYSCALL_USER_DISPATCH_CONFIG = 0x4211);
static OPTIONS: Flags = flags!("PTRACE_O_", ptrace: PTRACE_O_TRACESYSGOOD, PTRACE_O_TRACEFORK, PTRACE_O_TRACEVFORK, PTRACE_O_TRACECLONE,
    PTRACE_O_TRACEEXEC, PTRACE_O_TRACEVFORKDONE, PTRACE_O_TRACEEXIT, PTRACE_O_TRACESECCOMP, PTRACE_O_EXITKILL, PTRACE_O_SUSPEND_SECCOMP);
static REGISTER_SETS: Choices = choices!("NT_", general: NT_PRSTATUS = 1, NT_FPREGSET = 2, NT_PRPSINFO = 3, NT_TASKSTRUCT = 4, NT_AUXV = 6,
    NT_SIGINFO = 0x5349_4749, NT_FILE = 0x4649_4c45, NT_PRXFPREG = 0x46e6_2b7f, NT_386_TLS = 0x200, NT_386_IOPERM = 0x201,
    NT_X86_XSTATE = 0x202, NT_X86_SHSTK = 0x204, NT_X86_XSAVE_LAYOUT = 0x205, NT_ARM_VFP = 0x400, NT_ARM_TLS = 0x401,
    NT_ARM_HW_BREAK = 0x402, NT_ARM_HW_WATCH = 0x403, NT_ARM_SYSTEM_CALL = 0x404, NT_ARM_SVE = 0x405, NT_ARM_PAC_MASK = 0x406,
    NT_ARM_PACA_KEYS = 0x407, NT_ARM_PACG_KEYS = 0x408, NT_ARM_TAGGED_ADDR_CTRL = 0x409, NT_ARM_PAC_ENABLED_KEYS = 0x40a,
    NT_ARM_SSVE = 0x40b, NT_ARM_ZA = 0x40c, NT_ARM_ZT = 0x40d, NT_ARM_FPMR = 0x40e, NT_ARM_POE = 0x40f, NT_ARM_GCS = 0x410);

static X86_64_REGISTERS: Type = uniform!("", hex64: r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss
    fs_base gs_base ds es fs gs);
static REGISTERS: Type = Type::ByAbi(&[
    X86_64_REGISTERS,
    uniform!("", hex32: ebx ecx edx esi edi ebp eax xds xes xfs xgs orig_eax eip xcs eflags esp xss),
    structure!("user_pt_regs": field("regs", Type::Inline(&HEX64, 31)), hex64("sp"), hex64("pc"), hex64("pstate")),
]);
static FLOATING: Type = Type::ByAbi(&[
    structure!("": hex("cwd", U16), hex("swd", U16), hex("ftw", U16), hex("fop", U16), hex64("rip"), hex64("rdp"), hex32("mxcsr"),
        hex32("mxcr_mask"), field("st_space", Type::Inline(&HEX32, 32)), field("xmm_space", Type::Shown(&Type::Inline(&HEX32, 64), &CUT_ARRAY)),
        field("padding", Type::Inline(&HEX32, 24))),
    structure!("": hex32("cwd"), hex32("swd"), hex32("twd"), hex32("fip"), hex32("fcs"), hex32("foo"), hex32("fos"),
        field("st_space", Type::Inline(&HEX32, 20))),
    structure!("": field("vregs", Type::Shown(&Type::Inline(&HEX64, 64), &CUT_ARRAY)), hex32("fpsr"), hex32("fpcr")),
]);
/// Shows an inline array that is long enough to be truncated by `-s`.
static CUT_ARRAY: Custom = Custom {
    width: None,
    plan: no_plan,
    decode: |reader, field, scope| {
        if let Type::Shown(&Type::Inline(element, count), _) = field.ty {
            let shown = scope
                .span()
                .take(reader.detail.elements() * element.size(reader.abi));
            reader.elements(&field.name, element, shown, count.into());
        }
    },
    yields: &[],
};

const fn register_set(ty: &'static Type) -> [Field; 2] {
    let contents = along("iov_base", Pointee::Sized(ty, Len::Member("iov_len")));
    [
        contents.followed_if(|call, _| {
            call.success().is_some() || call.args[0] == libc::PTRACE_SETREGSET as u64
        }),
        size("iov_len").at(8, 4).hidden(),
    ]
}
static REGISTER_VECTOR: Type = structure!("": switch!(in REGISTER_SETS, Len::Int(2), u32::MAX;
        [NT_PRSTATUS] => (register_set(&REGISTERS)),
        [NT_FPREGSET] => (register_set(&FLOATING)),
        _ => [address("iov_base")],
    ), changed("iov_len", &ULONG).at(8, 4));

static STOPS: Choices = choices!("PTRACE_SYSCALL_INFO_", general: PTRACE_SYSCALL_INFO_NONE = 0, PTRACE_SYSCALL_INFO_ENTRY = 1,
    PTRACE_SYSCALL_INFO_EXIT = 2, PTRACE_SYSCALL_INFO_SECCOMP = 3);
const ARGUMENTS: Field = field("args", Type::Inline(&HEX64, 6));
static STOP: Type = structure!("": choice_in("op", U8, &STOPS), choice_in("arch", U32, &AUDIT_ARCHES), hex64("instruction_pointer"), hex64("stack_pointer"),
switch!(in STOPS, Len::Member("op"), u32::MAX;
    [PTRACE_SYSCALL_INFO_ENTRY] => [field("entry", structure!("": uint64("nr"), ARGUMENTS)).at(24, 24)],
    [PTRACE_SYSCALL_INFO_EXIT] => [field("exit", structure!("": custom("rval", &RESULT), uint8("is_error"))).at(24, 24)],
    [PTRACE_SYSCALL_INFO_SECCOMP] => [field("seccomp", structure!("": uint64("nr"), ARGUMENTS, uint("ret_data"))).at(24, 24)],
    _ => [],
));
static RESULT: Custom = Custom {
    width: Some(I64),
    plan: no_plan,
    decode: |reader, field, scope| {
        static ERROR: Field = int("").label("rval=-");
        match (reader.member(scope, "is_error"), reader.number(scope, I64)) {
            (0, result) => reader.push(&field.name, Value::Number(result, Notation::Signed)),
            (_, result) => reader.push(
                &ERROR.name,
                Value::Number(result.wrapping_neg(), Notation::Errno),
            ),
        }
    },
    yields: &[],
};
static QUEUED: Type = structure!("ptrace_peeksiginfo_args": uint64("off"),
    flags("flags", &flags!("PTRACE_PEEKSIGINFO_", ptrace: PTRACE_PEEKSIGINFO_SHARED)), int("nr"));
static WHOLE_SIGINFO: Type = Type::Shown(
    &Type::Chars(128, Content::Binary),
    &Custom {
        width: None,
        plan: no_plan,
        decode: |reader, field, scope| reader.value(field, &SIGINFO, scope),
        yields: &[],
    },
);

/// An offset into the `struct user` of x86-64, shown as the name of the register or member there.
static USER_OFFSET: Custom = Custom {
    width: Some(ULong),
    plan: no_plan,
    decode: |reader, _, scope| {
        static NAMES: [Field; 3] = [
            ELEMENT.label("8*").text_only(),
            ELEMENT.text_only(),
            ELEMENT.attached("+"),
        ];
        const REGISTERS: &str = "R15 R14 R13 R12 RBP RBX R11 R10 R9 R8 RAX RCX RDX RSI RDI ORIG_RAX RIP CS EFLAGS RSP SS FS_BASE GS_BASE DS ES FS GS";
        let offset = reader.number(scope, ULong);
        let (name, word, rest) = match (
            reader.abi,
            offset,
            REGISTERS.split(' ').nth(offset as usize / 8),
        ) {
            (Abi::X86_64, _, Some(register)) => (&NAMES[0], register, offset % 8),
            (Abi::X86_64, 848..912, _) => {
                (&NAMES[1], "offsetof(struct user, u_debugreg)", offset - 848)
            }
            _ => return reader.push(&NAMES[1].name, Value::Number(offset, Notation::Address)),
        };
        reader.push(&name.name, Value::Word(word));
        if rest != 0 {
            reader.push(&NAMES[2].name, Value::Number(rest, Notation::Unsigned));
        }
    },
    yields: &[],
};

const PID: Field = int("pid");
const ADDR: Field = address("addr");
const USER: [Field; 2] = [custom("", &USER_OFFSET), ADDR.at(2, 2).json_only()];
const SIZE: Field = number("size", ULong, Notation::Unsigned);
const WORD: Field = output("data", &Type::Number(ULong, Notation::Hex));
static DATA: Field = address("data");

const fn data(flow: Flow, target: Pointee) -> Field {
    rare(flow, target).or(&DATA).at(3, 3)
}

fn is_whole_set(call: &ArgumentReader, _: Scope) -> bool {
    call.args[2] == 8
}

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[call("ptrace", 0, &[choice_in("op", ULong, &PTRACE_OPS), switch!(in PTRACE_OPS, Len::Int(0), u32::MAX;
    [PTRACE_TRACEME] => [],
    [PTRACE_ATTACH, PTRACE_KILL, PTRACE_INTERRUPT, PTRACE_LISTEN] => [PID],
    [PTRACE_CONT, PTRACE_SINGLESTEP, PTRACE_SYSCALL, PTRACE_DETACH, PTRACE_SYSEMU, PTRACE_SYSEMU_SINGLESTEP, PTRACE_SINGLEBLOCK] => [PID, ADDR, signal("sig")],
    [PTRACE_SEIZE, PTRACE_SETOPTIONS, PTRACE_OLDSETOPTIONS] => [PID, ADDR, flags_in("options", ULong, &OPTIONS)],
    [PTRACE_PEEKTEXT, PTRACE_PEEKDATA] => [PID, ADDR, WORD],
    [PTRACE_GETEVENTMSG] => [PID, ADDR, output("", &ULONG), WORD.at(3, 3).json_only()],
    [PTRACE_PEEKUSER] => [PID, USER[0], USER[1], WORD],
    [PTRACE_POKEUSER] => [PID, USER[0], USER[1], hex("data", ULong)],
    [PTRACE_POKETEXT, PTRACE_POKEDATA] => [PID, ADDR, hex("data", ULong)],
    [PTRACE_GETSIGINFO] => [PID, ADDR, output("info", &SIGINFO)],
    [PTRACE_SETSIGINFO] => [PID, ADDR, input("info", &SIGINFO)],
    [PTRACE_GETREGS] => [PID, data(Flow::Out, Pointee::One(&REGISTERS))],
    [PTRACE_SETREGS] => [PID, data(Flow::In, Pointee::One(&REGISTERS))],
    [PTRACE_GETFPREGS] => [PID, data(Flow::Out, Pointee::One(&FLOATING))],
    [PTRACE_SETFPREGS] => [PID, data(Flow::In, Pointee::One(&FLOATING))],
    [PTRACE_GETREGSET, PTRACE_SETREGSET] => [PID, choice_in("addr", ULong, &REGISTER_SETS), data(Flow::Latest, Pointee::One(&REGISTER_VECTOR))],
    [PTRACE_PEEKSIGINFO] => [PID, input("req", &QUEUED).flattened().or(&ADDR), data(Flow::Out, Pointee::Array(&WHOLE_SIGINFO, Len::Result))],
    [PTRACE_GETSIGMASK] => [PID, SIZE, output("sigmask", &SIGSET).followed_if(is_whole_set).or(&DATA)],
    [PTRACE_SETSIGMASK] => [PID, SIZE, input("sigmask", &SIGSET).followed_if(is_whole_set).or(&DATA)],
    [PTRACE_SECCOMP_GET_FILTER, PTRACE_SECCOMP_GET_METADATA] => [PID, SIZE, address("data")],
    [PTRACE_GET_SYSCALL_INFO] => [PID, SIZE, data(Flow::Out, Pointee::Sized(&STOP, Len::ResultUpTo(2)))],
    [PTRACE_SET_SYSCALL_INFO] => [PID, SIZE, data(Flow::In, Pointee::Sized(&STOP, Len::Arg(2)))],
    _ => [PID, ADDR, address("data")],
)])];
