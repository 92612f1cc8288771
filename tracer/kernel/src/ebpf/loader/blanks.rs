//! Fills in the blanks of the eBPF object: placeholder instructions that stand for an offset in a
//! kernel structure, a setting of this trace, or a read of kernel memory.

use object::{File, Object, ObjectSection, SectionKind};
use rtrace_ebpf::blank;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const MOVE_VALUE: u8 = 0xb7;
/// A 32-bit move. It zeroes the upper half of the register, whereas `MOVE_VALUE` sign-extends.
const MOVE_VALUE_32: u8 = 0xb4;
const MOVE_REGISTER: u8 = 0xbf;
const CALL: u8 = 0x85;
/// In the source field of a call, marks a kfunc: the call's value is then an id in the kernel's
/// BTF.
const KERNEL_FUNCTION: u8 = 2;

#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout, PartialEq)]
struct Instruction {
    code: u8,
    /// The source register in the upper four bits, and the destination register in the lower four.
    registers: u8,
    offset: i16,
    value: u32,
}

impl Instruction {
    fn new(code: u8, destination: u8, source: u8, value: u32) -> Self {
        Self {
            code,
            registers: source << 4 | destination,
            offset: 0,
            value,
        }
    }
}

/// The ids, in the kernel's BTF, that let a program read any kernel address with a direct load.
///
/// `bpf_rdonly_cast` only tells the verifier to treat a number as a pointer to a structure. The
/// verifier then removes the call. A load through that pointer gives zero if it faults, as
/// `bpf_probe_read_kernel` does.
#[derive(Clone, Copy)]
pub struct DirectReads {
    pub cast: u32,
    /// Any structure that begins with an integer of eight bytes.
    pub structure: u32,
}

/// The values to put in the blanks.
pub struct BlankValues<'a> {
    pub offsets: &'a [u8],
    pub config: &'a [u8],
    pub direct_reads: Option<DirectReads>,
}

impl BlankValues<'_> {
    /// Fills in the blanks of `copy`, which has the same layout as `elf`.
    pub fn fill_all(&self, elf: &File<'_>, copy: &mut [u8]) -> Option<()> {
        let texts = elf.sections().filter(|it| it.kind() == SectionKind::Text);
        for (start, len) in texts.filter_map(|text| text.file_range()) {
            let code = copy.get_mut(start as usize..(start + len) as usize)?;
            self.fill(FromBytes::mut_from_bytes(code).ok()?)?;
        }
        Some(())
    }

    fn fill(&self, code: &mut [Instruction]) -> Option<()> {
        for at in 0..code.len() {
            if code[at].code != MOVE_VALUE {
                continue;
            }
            let detail = code[at].value & !blank::KIND;
            let word = |of: &[u8]| Some(u32::read_from_prefix(of.get(detail as usize..)?).ok()?.0);
            let value = match (code[at].value & blank::KIND, self.direct_reads) {
                (blank::OFFSET, _) => word(self.offsets)?,
                (blank::CONFIG, _) => word(self.config)?,
                (blank::READ, None) => detail,
                (blank::READ, Some(direct)) => {
                    let [first, _, call, load] = code[at.checked_sub(1)?..].first_chunk_mut()?;
                    *first = Instruction::new(MOVE_REGISTER, 1, 3, 0);
                    *call = Instruction::new(CALL, 0, KERNEL_FUNCTION, direct.cast);
                    *load = Instruction::new(load.code, 0, 0, 0);
                    direct.structure
                }
                _ => continue,
            };
            (code[at].code, code[at].value) = (MOVE_VALUE_32, value);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOAD_16: u8 = 0x69;
    const READ: [(u8, u8, u8, u32); 4] = [
        (MOVE_REGISTER, 1, 7, 0),
        (MOVE_VALUE, 2, 0, blank::READ + 2),
        (CALL, 0, 0, 113),
        (LOAD_16, 0, 7, 0),
    ];

    fn assembled(code: &[(u8, u8, u8, u32)]) -> Vec<Instruction> {
        let one = |&(code, to, from, value)| Instruction::new(code, to, from, value);
        code.iter().map(one).collect()
    }

    fn filled(code: &[(u8, u8, u8, u32)], direct: bool) -> Option<Vec<Instruction>> {
        let values = BlankValues {
            offsets: [8, u32::MAX].as_bytes(),
            config: [5_u32].as_bytes(),
            direct_reads: direct.then_some(DirectReads {
                cast: 900,
                structure: 70,
            }),
        };
        let mut code = assembled(code);
        values.fill(&mut code).map(|()| code)
    }

    #[test]
    fn settings_are_filled_in_and_other_values_stay() {
        let code = [
            (MOVE_VALUE, 4, 0, blank::OFFSET + 4),
            (MOVE_VALUE, 5, 0, blank::CONFIG),
            (MOVE_VALUE, 6, 0, 4),
        ];
        let expected = [
            (MOVE_VALUE_32, 4, 0, u32::MAX),
            (MOVE_VALUE_32, 5, 0, 5),
            code[2],
        ];
        assert_eq!(filled(&code, false), Some(assembled(&expected)));
    }

    #[test]
    fn a_read_calls_the_helper_only_where_there_is_no_cast() {
        let by_helper = [READ[0], (MOVE_VALUE_32, 2, 0, 2), READ[2], READ[3]];
        assert_eq!(filled(&READ, false), Some(assembled(&by_helper)));
        let direct = [
            (MOVE_REGISTER, 1, 3, 0),
            (MOVE_VALUE_32, 2, 0, 70),
            (CALL, 0, KERNEL_FUNCTION, 900),
            (LOAD_16, 0, 0, 0),
        ];
        assert_eq!(filled(&READ, true), Some(assembled(&direct)));
    }

    #[test]
    fn a_blank_with_no_answer_is_refused() {
        let beyond = [(MOVE_VALUE, 1, 0, blank::CONFIG + 4)];
        assert_eq!(filled(&beyond, false), None);
        assert_eq!(filled(&READ[1..], true), None);
        assert_eq!(filled(&READ[..3], true), None);
    }
}
