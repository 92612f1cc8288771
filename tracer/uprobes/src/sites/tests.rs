//! Tests the choice of sites on short pieces of x86-64 and arm64 code. They run on any machine.

use std::{io::Write, sync::Arc};

use iced_x86::{Decoder, EncodingKind, Mnemonic};
use object::elf::{EM_AARCH64, EM_X86_64};
use proptest::{prelude::*, test_runner::RngSeed};

use super::{Code, CodeFacts, Hazard, SiteRequirements, machine::Machine};
use rtrace_stacks::{
    elf::{Elf, SymbolTable},
    runtimes::CodeConventions,
};

const START: u64 = 0x100;

/// The offsets of the entry and of the exits, in a library that has only this function.
fn sites(machine: u16, function: &[u8]) -> Result<(u64, Vec<u64>), Hazard> {
    let end = START + function.len() as u64;
    let kind = 3 | u64::from(machine) << 16 | 1 << 32;
    let header = [
        0x0001_0102_464c_457f,
        0,
        kind,
        0,
        64,
        0,
        64 << 32 | 56 << 48,
        1,
    ];
    let segment = [1 | 5 << 32, 0, 0, 0, end, end, 4096];
    let mut bytes = Vec::from_iter(header.into_iter().chain(segment).flat_map(u64::to_le_bytes));
    bytes.resize(START as usize, 0);
    bytes.extend(function);
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&bytes).unwrap();
    let (file, mut symbols) = (Elf::parse(Arc::new(file)).unwrap(), SymbolTable::default());
    symbols.add(START..end, b"function");
    let code = Code {
        file: &file,
        symbols: &symbols,
        facts: &CodeFacts::of(&file),
        conventions: &CodeConventions::C,
    };
    let sites = code.function_sites(
        START..end,
        SiteRequirements {
            registers: &["rdi", "x0"],
            exits: true,
        },
    )?;
    Ok((
        sites.entry - START,
        sites.exits.iter().map(|it| it.0 - START).collect(),
    ))
}

fn on_arm64(words: &[u32]) -> Result<(u64, Vec<u64>), Hazard> {
    sites(
        EM_AARCH64,
        &Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes())),
    )
}

fn takes_breakpoint(word: &u32) -> bool {
    Machine::Arm64
        .decode(&word.to_le_bytes(), START)
        .unwrap()
        .takes_breakpoint
}

#[test]
fn on_x86_an_entry_moves_to_an_instruction_that_needs_one_trap() {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const PUSH_POP_RET: &[u8] = &[0x53, 0x5b, 0xc3];
    let entry = |start: &[u8]| sites(EM_X86_64, &[start, PUSH_POP_RET].concat()).unwrap().0;
    assert_eq!(entry(ENDBR64), 4);
    // test rdi, rdi; je .+2
    assert_eq!(entry(&[0x48, 0x85, 0xff, 0x74, 0x00]), 3);
    // mov rax, [rdi] may fault, and inc rdi changes the argument.
    assert_eq!(entry(&[0x48, 0x8b, 0x07]), 0);
    assert_eq!(entry(&[0x48, 0xff, 0xc7]), 0);
    // A loop leads back to the push: endbr64; 1: push rbx; pop rbx; jne 1b; ret
    let looping = [ENDBR64, &[0x53, 0x5b, 0x75, 0xfc, 0xc3]].concat();
    assert_eq!(sites(EM_X86_64, &looping).unwrap().0, 0);
}

#[test]
fn arm64_allows_the_usual_first_instructions() {
    let allowed: &[u32] = &[
        0xa9be_7bfd, // stp x29, x30, [sp, -32]!
        0xd101_03ff, // sub sp, sp, 64
        0x9000_0001, // adrp x1, .
        0xf940_0400, // ldr x0, [x0, 8]
        0x88df_fc00, // ldar w0, [x0]
        0x9e66_0001, // fmov x1, d0
        0xd53b_d041, // mrs x1, tpidr_el0
        0xd503_245f, // bti c
        0xd503_233f, // paciasp
        0xb400_0000, // cbz x0, .
        0x1400_0000, // b .
        0xd65f_03c0, // ret
    ];
    assert!(allowed.iter().all(takes_breakpoint));
}

#[test]
fn arm64_leaves_out_what_a_trap_or_a_copy_would_break() {
    let others: &[u32] = &[
        0x5800_0000, // ldr x0, .
        0x9800_0000, // ldrsw x0, .
        0x9c00_0000, // ldr q0, .
        0xc85f_7c20, // ldxr x0, [x1]
        0xc802_fc20, // stlxr w2, x0, [x1]
        0xc87f_8440, // ldaxp x0, x1, [x2]
        0xd65f_0bff, // retaa
        0xd61f_081f, // braaz x0
        0x5400_0010, // bc.eq .
        0x9400_0000, // bl .
        0xd63f_0020, // blr x1
        0xd400_0001, // svc 0
        0xd420_0020, // brk 1
        0xd51b_4400, // msr fpcr, x0
        0xd53b_e040, // mrs x0, cntvct_el0
        0xd503_205f, // wfe
        0x2518_e3e0, // ptrue p0.b
        0x1901_0440, // cpyfp [x0]!, [x1]!, x2!
    ];
    assert!(!others.iter().any(takes_breakpoint));
}

#[test]
fn on_arm64_an_entry_slides_past_a_literal_and_its_pool_is_no_code() {
    let code = &[
        0x1800_0069, // ldr w9, 1f
        0x8b09_0000, // add x0, x0, x9
        0xd65f_03c0, // ret
        0xd65f_03c0, // 1: ret
    ];
    assert_eq!(on_arm64(code), Ok((4, vec![8])));
}

#[test]
fn on_arm64_an_entry_does_not_slide_past_a_change_of_an_argument() {
    let code = &[
        0x1800_0040, // ldr w0, 1f
        0xd65f_03c0, // ret
        0x0000_0007, // 1: .word 7
    ];
    assert_eq!(on_arm64(code), Err(Hazard::NoEntry));
}

#[test]
fn on_arm64_an_entry_does_not_slide_into_an_exclusive_sequence() {
    let code = &[
        0xc85f_7c09, // 1: ldxr x9, [x0]
        0x9100_0529, // add x9, x9, 1
        0xc80a_7c09, // stxr w10, x9, [x0]
        0x35ff_ffaa, // cbnz w10, 1b
        0xd65f_03c0, // ret
    ];
    assert_eq!(on_arm64(code), Err(Hazard::NoEntry));
}

#[test]
fn on_arm64_a_return_that_authenticates_is_refused() {
    let code = &[
        0xd503_233f, // paciasp
        0xd65f_0bff, // retaa
    ];
    assert_eq!(on_arm64(code), Err(Hazard::NoExit));
}

#[test]
fn on_arm64_a_return_needs_its_own_link_and_its_frame_taken_down() {
    let code = &[
        0xb400_00e0, // cbz x0, 1f
        0xf81f_0ffe, // str x30, [sp, -16]!
        0xd63f_0000, // blr x0
        0xb400_0060, // cbz x0, 2f
        0xf841_07fe, // ldr x30, [sp], 16
        0xd65f_03c0, // ret
        0xd65f_03c0, // 2: ret
        0xd63f_0020, // 1: blr x1
        0xd65f_03c0, // ret
    ];
    assert_eq!(on_arm64(code), Ok((0, vec![20])));
}

#[test]
fn on_arm64_a_switch_leads_only_to_the_cases_that_its_test_allows() {
    let code = &[
        0x7100_041f, // cmp w0, 1
        0x5400_00e8, // b.hi 2f
        0x1000_0121, // adr x1, 4f
        0x3860_4820, // ldrb w0, [x1, w0, uxtw]
        0x1000_0061, // adr x1, 1f
        0x8b20_8820, // add x0, x1, w0, sxtb 2
        0xd61f_0000, // br x0
        0xd65f_03c0, // 1: ret
        0xd65f_03c0, // 2: ret
        0xd65f_03c0, // ret
        0xd65f_03c0, // ret
        0x0303_0200, // 4: .byte 0, 2, 3, 3
    ];
    assert_eq!(on_arm64(code), Ok((0, vec![28, 32, 36])));
}

#[test]
fn on_arm64_a_function_that_reads_itself_is_refused() {
    let code = &[
        0x1000_0001, // 1: adr x1, 1b
        0x3860_6820, // ldrb w0, [x1, x0]
        0xd65f_03c0, // ret
    ];
    assert_eq!(on_arm64(code), Err(Hazard::ReadAsData));
}

#[test]
fn on_arm64_words_that_run_off_the_end_are_no_function() {
    let code = &[
        0x9100_0400, // add x0, x0, 1
        0x9100_0800, // add x0, x0, 2
    ];
    assert_eq!(on_arm64(code), Err(Hazard::NotUnderstood));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_get_a_refusal_or_sites_within_them(bytes in prop::collection::vec(any::<u8>(), 1..200), is_arm: bool) {
        if let Ok((entry, exits)) = sites(if is_arm { EM_AARCH64 } else { EM_X86_64 }, &bytes) {
            prop_assert!(exits.iter().chain([&entry]).all(|it| *it < bytes.len() as u64));
        }
    }
}

/// The allow-list matches raw bytes. This checks with the decoder which instructions it admits.
#[test]
fn no_x86_encoding_that_kernels_mishandle_is_allowed() {
    let starts: [&[u8]; 14] = [
        &[],
        &[0x66],
        &[0xf3],
        &[0xf0],
        &[0x2e],
        &[0x3e],
        &[0x67],
        &[0x49],
        &[0x0f],
        &[0x66, 0x0f, 0x38],
        &[0xc5, 0xf9],
        &[0xc4, 0xe2, 0x79],
        &[0x62, 0xf1, 0x7d, 0x48],
        &[0x8f, 0xe8, 0x78],
    ];
    let unfit = {
        use Mnemonic::*;
        [
            Pushfq, Popfq, Syscall, Int, Int3, Ud2, Hlt, Xbegin, Xabort, Div, Idiv, Retf, Iretq,
            Loop, Jrcxz,
        ]
    };
    let mut allowed = 0;
    for start in starts {
        for (opcode, modrm) in
            (0..=255).flat_map(|opcode| (0..=255).step_by(7).map(move |it| (opcode, it)))
        {
            let bytes = [start, &[opcode, modrm], &[0; 12]].concat();
            if Machine::X86
                .decode(&bytes, START)
                .is_some_and(|it| it.takes_breakpoint)
            {
                allowed += 1;
                let it = Decoder::new(64, &bytes, 0).decode();
                let has_nops_opcode = matches!(
                    it.code(),
                    iced_x86::Code::Xchg_r64_RAX | iced_x86::Code::Xchg_r32_EAX
                );
                let is_fit = it.encoding() == EncodingKind::Legacy
                    && !it.has_lock_prefix()
                    && !it.is_string_instruction()
                    && !matches!(
                        it.segment_prefix(),
                        iced_x86::Register::CS | iced_x86::Register::DS
                    )
                    && !unfit.contains(&it.mnemonic())
                    && !has_nops_opcode
                    && (it.mnemonic() != Mnemonic::Nop || it.len() == 1);
                assert!(is_fit, "{bytes:x?}");
            }
        }
    }
    assert!(allowed > 10_000, "{allowed}");
}
