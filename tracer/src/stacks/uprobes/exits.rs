//! The instructions at which a call of a function can end.
//!
//! A probe on bytes that are data would corrupt them. So a function counts only if all of it
//! decodes, to its very end.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};
use rtrace_ebpf::uprobe::role;

use super::{file::ProbedFile, registers::ARM};

const LONGEST: u64 = 1 << 20;
/// How many functions one may lead to by jumps: its cold part, and those that it calls last.
const MOST_PARTS: usize = 64;

pub struct Exits {
    /// Where to see a call begin.
    pub entry: u64,
    /// It jumps back to there.
    pub loops: bool,
    /// Itself, and the functions that it leads to by jumps.
    pub parts: usize,
    /// Addresses, each with its role.
    pub points: Vec<(u64, u16)>,
}

enum Flow {
    Returns,
    /// To this address, and whether it always does.
    Jumps(u64, bool),
    /// Through the table of other libraries' functions.
    LeavesFile,
    /// Go's test of the room on its stack.
    ChecksStack,
    Other,
}

impl ProbedFile {
    /// `None` if its code is not understood.
    pub(super) fn exits(&mut self, function: Range<u64>) -> Option<Exits> {
        let mut exits = Exits {
            entry: function.start,
            loops: false,
            parts: 1,
            points: Vec::new(),
        };
        let (mut parts, mut next) = (vec![function], 0);
        while let Some(part) = parts.get(next).cloned() {
            let flows = self.flows(&part);
            let flows = if next == 0 {
                flows?
            } else {
                flows.unwrap_or_default()
            };
            // When Go has grown a stack, it starts the function again. So a call begins after that test.
            let checked = flows
                .iter()
                .take(4)
                .position(|(_, flow)| matches!(flow, Flow::ChecksStack));
            if let Some(at) = checked.filter(|_| next == 0 && self.is_go) {
                let branch = flows
                    .iter()
                    .skip(at)
                    .take(3)
                    .position(|(_, flow)| matches!(flow, Flow::Jumps(..)));
                exits.entry = branch
                    .and_then(|branch| flows.get(at + branch + 1))
                    .map_or(exits.entry, |after| after.0);
            }
            for (address, flow) in flows {
                match flow {
                    Flow::Returns => exits.points.push((address, role::RETURN)),
                    Flow::LeavesFile => exits.points.push((address, role::TAIL_CALL)),
                    Flow::Jumps(target, _) if target == exits.entry => exits.loops = true,
                    Flow::Jumps(target, _) if parts.iter().any(|part| part.contains(&target)) => {}
                    Flow::Jumps(target, is_always) if self.is_stub(target) => {
                        match self
                            .own_function_behind(target)
                            .filter(|_| parts.len() < MOST_PARTS)
                        {
                            Some(own) => parts.extend((!parts.contains(&own)).then_some(own)),
                            None => exits
                                .points
                                .extend(is_always.then_some((address, role::TAIL_CALL))),
                        }
                    }
                    Flow::Jumps(target, _) if parts.len() < MOST_PARTS => {
                        parts.extend(self.function_around(target))
                    }
                    Flow::Jumps(..) | Flow::ChecksStack | Flow::Other => {}
                }
            }
            next += 1;
        }
        exits.parts = parts.len();
        Some(exits)
    }

    fn is_stub(&self, address: u64) -> bool {
        let mut tables = [".plt", ".plt.sec", ".plt.got"]
            .into_iter()
            .filter_map(|name| self.elf.section(name));
        tables.any(|table| address.wrapping_sub(table.address) < table.size)
    }

    /// A library calls even its own public functions through stubs.
    fn own_function_behind(&self, stub: u64) -> Option<Range<u64>> {
        let functions = || self.symbols().functions();
        let name = functions()
            .find(|(_, code, _)| code.start == stub)?
            .0
            .strip_suffix(b"@plt")?;
        Some(functions().find(|it| it.0 == name && !it.2)?.1)
    }

    fn flows(&self, code: &Range<u64>) -> Option<Vec<(u64, Flow)>> {
        let len = Some(code.end - code.start)
            .filter(|len| (1..=LONGEST).contains(len) && self.elf.segments.is_code(code.start))?;
        let bytes = self.elf.read_loaded(code.start, len)?;
        if ARM {
            Some(on_arm64(&bytes, code.start))
        } else {
            on_x86(&bytes, code.start)
        }
    }
}

fn on_x86(bytes: &[u8], start: u64) -> Option<Vec<(u64, Flow)>> {
    let instructions = Decoder::with_ip(64, bytes, start, DecoderOptions::NONE).into_iter();
    instructions
        .map(|it| {
            let flow = match (it.mnemonic(), it.op0_kind()) {
                (Mnemonic::INVALID, _) => return None,
                (Mnemonic::Ret, _) => Flow::Returns,
                (Mnemonic::Call, _) => Flow::Other,
                (mnemonic, OpKind::NearBranch64) => {
                    Flow::Jumps(it.near_branch64(), mnemonic == Mnemonic::Jmp)
                }
                (Mnemonic::Jmp, OpKind::Memory) if it.memory_base() == Register::RIP => {
                    Flow::LeavesFile
                }
                (Mnemonic::Cmp, _)
                    if (it.memory_base(), it.memory_displacement64()) == (Register::R14, 16) =>
                {
                    Flow::ChecksStack
                }
                _ => Flow::Other,
            };
            Some((it.ip(), flow))
        })
        .collect()
}

fn on_arm64(bytes: &[u8], start: u64) -> Vec<(u64, Flow)> {
    /// `ldr x16, [x28, 16]`
    const LOADS_STACK_GUARD: u32 = 0xf940_0b90;
    let flow = |(address, word): (u64, &[u8; 4])| {
        let word = u32::from_le_bytes(*word);
        // The distance is so many bits, from that bit on.
        let target = |bits: u32, from: u32| {
            address.wrapping_add_signed(
                4 * i64::from((word << (32 - bits - from)).cast_signed() >> (32 - bits)),
            )
        };
        let flow = match word {
            LOADS_STACK_GUARD => Flow::ChecksStack,
            _ if word & 0xffff_fc1f == 0xd65f_0000 => Flow::Returns,
            _ if word >> 26 == 0b101 => Flow::Jumps(target(26, 0), true),
            _ if word >> 24 == 0x54 || word >> 25 & 0x3f == 0x1a => {
                Flow::Jumps(target(19, 5), false)
            }
            _ if word >> 25 & 0x3f == 0x1b => Flow::Jumps(target(14, 5), false),
            _ => Flow::Other,
        };
        (address, flow)
    };
    (start..)
        .step_by(4)
        .zip(bytes.as_chunks().0)
        .map(flow)
        .collect()
}
