//! An index of possible cross-references within a file's code.
//!
//! Decoding a whole file would take too long, so this only scans for bytes that could be a
//! reference. The caller decodes the few candidates that it needs.

use std::ops::Range;

use super::{instruction::TrackedOperation, layout::FileLayout, machine::Machine};
use rtrace_stacks::elf::Elf;

const CHUNK: u64 = 1 << 20;
const MOST_CHUNKS: usize = 1024;
const MOST_REFERENCES: usize = 1 << 22;

#[derive(Clone, Copy, PartialEq)]
pub enum ReferenceKind {
    /// An instruction accesses the target, or takes its address.
    Operand,
    /// A jump or a call, other than x86's short jumps.
    Branch,
}

/// Pairs of a target and the address that may refer to it, sorted.
pub struct References(Vec<(u64, u64)>);

impl References {
    pub fn find(file: &Elf, layout: &FileLayout, machine: Machine, kind: ReferenceKind) -> Self {
        let starts = layout.code.iter().map(|it| it.start & !0xfff);
        let span =
            starts.min().unwrap_or(0)..layout.code.iter().map(|it| it.end).max().unwrap_or(0);
        let mut found = Vec::new();
        let chunks = layout.code.iter().flat_map(|code| {
            code.clone()
                .step_by(CHUNK as usize)
                .map(|start| (start, code.end - start))
        });
        for (start, rest) in chunks.take(MOST_CHUNKS) {
            let bytes = file
                .read_loaded(start, rest.min(CHUNK + 4))
                .unwrap_or_default();
            let note = |target: u64, from: u64| {
                if span.contains(&target) && found.len() < MOST_REFERENCES {
                    found.push((target, from));
                }
            };
            match machine {
                Machine::X86 => on_x86(&bytes, start, kind, layout.is_position_dependent, note),
                Machine::Arm64 => on_arm64(&bytes, start, kind, layout, note),
            }
        }
        found.sort_unstable();
        Self(found)
    }

    /// The places that may refer to any of `targets`.
    pub fn to(&self, targets: Range<u64>) -> impl Iterator<Item = u64> {
        let rest = &self.0[self.0.partition_point(|it| it.0 < targets.start)..];
        rest.iter()
            .take_while(move |it| it.0 < targets.end)
            .map(|it| it.1)
    }
}

fn on_x86(
    bytes: &[u8],
    start: u64,
    kind: ReferenceKind,
    is_position_dependent: bool,
    mut note: impl FnMut(u64, u64),
) {
    let mut at = 0;
    while let Some(&[before, a, b, c, d]) = bytes[at..].first_chunk() {
        let (from, number) = (
            start.wrapping_add(at as u64),
            i32::from_le_bytes([a, b, c, d]),
        );
        let is_relative = match kind {
            // The ModRM byte of an operand that is relative to `rip`.
            ReferenceKind::Operand => before & 0xc7 == 0x05,
            ReferenceKind::Branch => matches!(before, 0x80..=0x8f | 0xe8 | 0xe9),
        };
        if is_relative {
            note(from.wrapping_add_signed(5 + i64::from(number)), from);
        }
        if is_position_dependent && kind == ReferenceKind::Operand {
            note(number.cast_unsigned().into(), from);
        }
        at += 1;
    }
}

/// Scans arm64 code. The target noted for an `adrp` is the start of a page.
fn on_arm64(
    bytes: &[u8],
    start: u64,
    kind: ReferenceKind,
    layout: &FileLayout,
    mut note: impl FnMut(u64, u64),
) {
    for (index, word) in bytes.as_chunks::<4>().0.iter().enumerate() {
        // `adr` and `adrp`, literals, and branches.
        let is_candidate = match kind {
            ReferenceKind::Operand => word[3] & 0x1f == 0x10 || word[3] & 0x3b == 0x18,
            ReferenceKind::Branch => word[3] & 0x1c == 0x14,
        };
        let from = start.wrapping_add(4 * index as u64);
        let Some(it) = is_candidate
            .then(|| Machine::Arm64.decode(word, from))
            .flatten()
        else {
            continue;
        };
        // An `adrp` and a load soon after it fetch an address from the global offset table.
        if let TrackedOperation::Address { to, address } = it.operation {
            let later = bytes[4 * index..].chunks_exact(4).skip(1).take(8);
            let loads = later.filter_map(|word| Machine::Arm64.decode(word, from)?.memory);
            let slots = loads
                .filter(|it| it.base == Some(to))
                .map(|it| address.wrapping_add_signed(it.displacement));
            slots
                .filter_map(|slot| layout.got_target(slot))
                .for_each(|target| note(target, from));
        }
        let target = match (it.operation, it.memory) {
            (TrackedOperation::Address { address, .. }, _) => Some(address),
            (_, Some(literal)) => Some(literal.displacement.cast_unsigned()),
            _ => it.direct_target(),
        };
        target.into_iter().for_each(|target| note(target, from));
    }
}
