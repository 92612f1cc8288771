//! Disassembles arm64 code, and x86 code in AT&T syntax as perf does.

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, OpKind};
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use rtrace_stacks::InstructionSet;

#[derive(Debug)]
pub struct Instruction {
    pub address: u64,
    pub text: String,
    /// The target address of a direct call or jump.
    pub target: Option<u64>,
}

/// Disassembles `bytes`, whose first byte is at `address`.
pub fn disassemble(machine: InstructionSet, bytes: &[u8], address: u64) -> Vec<Instruction> {
    match machine {
        InstructionSet::X86_64 => x86(64, bytes, address),
        InstructionSet::X86 => x86(32, bytes, address),
        InstructionSet::Arm64 => {
            let addresses = (0..).map(|index: u64| address.wrapping_add(4 * index));
            bytes
                .as_chunks()
                .0
                .iter()
                .zip(addresses)
                .map(arm64)
                .collect()
        }
    }
}

fn x86(bits: u32, bytes: &[u8], address: u64) -> Vec<Instruction> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_first_operand_char_index(7);
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    let decoder = Decoder::with_ip(bits, bytes, address, DecoderOptions::NONE);
    let instruction = |decoded: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        let is_direct = matches!(
            decoded.op0_kind(),
            OpKind::NearBranch32 | OpKind::NearBranch64
        );
        Instruction {
            address: decoded.ip(),
            text,
            target: is_direct.then(|| decoded.near_branch_target()),
        }
    };
    decoder.into_iter().map(instruction).collect()
}

fn arm64((word, address): (&[u8; 4], u64)) -> Instruction {
    let mut instruction = Instruction {
        address,
        text: format!(".inst {:#010x}", u32::from_le_bytes(*word)),
        target: None,
    };
    let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(word)) else {
        return instruction;
    };
    instruction.text = decoded.to_string();
    for operand in decoded.operands {
        if let Operand::PCOffset(offset) = operand
            && let Some((before, _)) = instruction.text.split_once('$')
        {
            let is_page = decoded.opcode == Opcode::ADRP;
            let base = if is_page { address & !0xfff } else { address };
            let target = base.wrapping_add_signed(offset);
            instruction.text = format!("{before}{target:#x}");
            instruction.target = (!is_page).then_some(target);
        }
    }
    instruction
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(machine: InstructionSet, bytes: &[u8]) -> Vec<String> {
        let line = |it: &Instruction| format!("{:x} {}", it.address, it.text);
        disassemble(machine, bytes, 0x1000)
            .iter()
            .map(line)
            .collect()
    }

    #[test]
    fn x86_jumps_name_their_target_and_a_cut_instruction_is_marked() {
        assert_eq!(
            listing(
                InstructionSet::X86_64,
                &[0x48, 0x01, 0xd0, 0x75, 0xfb, 0xc3, 0x48]
            ),
            [
                "1000 add    %rdx,%rax",
                "1003 jne    0x1000",
                "1005 ret",
                "1006 (bad)"
            ]
        );
    }

    #[test]
    fn arm64_branches_name_their_target_and_an_unknown_word_is_kept() {
        let words = [0x8b02_0020_u32, 0x54ff_ffe1, 0xd65f_03c0, 0xffff_ffff];
        assert_eq!(
            listing(InstructionSet::Arm64, &words.map(u32::to_le_bytes).concat()),
            [
                "1000 add x0, x1, x2",
                "1004 b.ne 0x1000",
                "1008 ret",
                "100c .inst 0xffffffff"
            ]
        );
    }

    #[test]
    fn any_bytes_disassemble() {
        let mut state = 1_u32;
        let noise = std::iter::repeat_with(|| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 24) as u8
        });
        let bytes: Vec<_> = noise.take(400_000).collect();
        assert_eq!(
            disassemble(InstructionSet::Arm64, &bytes, u64::MAX - 9).len(),
            100_000
        );
        assert!(
            disassemble(InstructionSet::X86_64, &bytes[..40_000], u64::MAX - 9).len() > 40_000 / 15
        );
    }
}
