//! The frames at a call in Maglev's code, whose table of positions is missing or imprecise.
//!
//! Optimized code can be discarded during any call. So for each call V8 keeps a *translation*: the
//! steps that rebuild the interpreter's frames, each with its function and its offset in bytecode.

use super::{
    function::{FoundFunction, Function, bytecode_of},
    heap::{ELEMENTS, Heap, Object, small_integer},
    script::Scripts,
    tables::{position_at, take_unsigned},
};
use rtrace_model::Frame;

/// The fields of deoptimization data.
const TRANSLATIONS: usize = 16;
const INLINED_COUNT: usize = 24;
/// The entries start this far after the field with the function. Each has three words, of which the
/// second is the offset of its translation.
const ENTRIES: u64 = 40;

/// The first opcodes describe frames of the interpreter, and the next ones frames of V8's own
/// functions, such as `forEach`.
const INTERPRETED_OPCODES: usize = 2;
const JAVASCRIPT_OPCODES: usize = 4;

const ENTRIES_LIMIT: usize = 1 << 16;
const FUNCTIONS_LIMIT: usize = 256;
/// Only small functions are inlined.
const INLINED_TABLE_LIMIT: usize = 64 << 10;
const STEPS_LIMIT: usize = 1 << 16;

pub struct MaglevCalls {
    translations: Vec<u8>,
    /// Where the translation of each entry starts.
    starts: Vec<u32>,
    /// The table of positions for the bytecode of the code's own function.
    positions: Vec<u8>,
    /// The inlined functions and their tables, in the order of the code's literals.
    inlined: Vec<(Function, Vec<u8>)>,
}

impl MaglevCalls {
    /// Reads the deoptimization data of the function whose `SharedFunctionInfo` is `own`.
    pub fn read(heap: Heap, data: &Object, own: u64, scripts: &mut Scripts) -> Option<Self> {
        let offsets = heap.layout.offsets;
        let positions =
            |shared| heap.bytes(bytecode_of(heap, shared)?.word(offsets.bytecode_positions)?);
        let first = offsets.deopt_shared as u64 + ENTRIES;
        let words = data.len()?.checked_sub((first - ELEMENTS) as usize / 8)?;
        let entries = heap.words(data.address + first, words.min(3 * ENTRIES_LIMIT));
        let starts = entries
            .chunks_exact(3)
            .map(|it| Some(small_integer(it[1])? as u32));
        let literals = heap.object(data.word(offsets.deopt_literals)?)?;
        let count = usize::try_from(data.integer(INLINED_COUNT)?).ok()?;
        let mut inlined = Vec::new();
        for shared in heap.words(literals.address + ELEMENTS, count.min(FUNCTIONS_LIMIT)) {
            let function = FoundFunction::at(heap, shared)?.read(heap, scripts)?;
            let table = positions(shared).filter(|it| it.len() <= INLINED_TABLE_LIMIT)?;
            inlined.push((function, table));
        }
        Some(Self {
            translations: heap.bytes(data.word(TRANSLATIONS)?)?,
            starts: starts.collect::<Option<_>>()?,
            positions: positions(own)?,
            inlined,
        })
    }

    pub fn weight(&self) -> usize {
        let inlined = self.inlined.iter().map(|it| it.0.weight() + it.1.len());
        self.translations.len()
            + 4 * self.starts.len()
            + self.positions.len()
            + inlined.sum::<usize>()
    }

    /// The frames at the call with this entry, innermost first. `operands` has the number of
    /// operands of each opcode.
    pub fn frames(&self, own: &Function, entry: usize, operands: &[u8]) -> Option<Vec<Frame>> {
        let start = *self.starts.get(entry)? as usize;
        let found = interpreted_frames(&self.translations, start, operands)?;
        let own_literal = found.first()?.0;
        let frames = found.iter().enumerate().map(|(depth, &(literal, offset))| {
            let (function, positions) = match literal == own_literal {
                true => (own, &self.positions),
                false => self.inlined.get(literal).map(|it| (&it.0, &it.1))?,
            };
            let position = position_at(positions, offset).and_then(|it| it.0.offset);
            Some(Frame {
                inlined: depth > 0,
                ..function.frame(position)
            })
        });
        frames.rev().collect()
    }
}

/// An opcode and its first three operands.
type Step = (usize, [u64; 3]);

fn take_step(bytes: &mut &[u8], operands: &[u8]) -> Option<Step> {
    let (opcode, mut first) = (usize::from(*bytes.split_off_first()?), [0; 3]);
    for index in 0..operands.get(opcode).map_or(0, |&it| usize::from(it)) {
        let operand = take_unsigned(bytes)?;
        if let Some(kept) = first.get_mut(index) {
            *kept = operand;
        }
    }
    Some((opcode, first))
}

/// The lowest bit of a signed operand is its sign.
fn signed(operand: u64) -> i64 {
    (operand >> 1) as i64 * if operand & 1 == 0 { 1 } else { -1 }
}

/// The index of the function's literal and the offset in its bytecode, for each of the interpreter's
/// frames in the translation at `start`. Outermost first.
fn interpreted_frames(all: &[u8], start: usize, operands: &[u8]) -> Option<Vec<(usize, i64)>> {
    let mut own = all.get(start..)?;
    let (_, [back, _, count]) = take_step(&mut own, operands)?;
    // A translation can say that its next steps equal those at the same index in an earlier one.
    let mut earlier = all.get(start.checked_sub(usize::try_from(back).ok()?)?..)?;
    take_step(&mut earlier, operands)?;
    let (mut left, mut repeats, mut frames) = (signed(count), 0, Vec::new());
    for _ in 0..STEPS_LIMIT {
        if left <= 0 {
            return Some(frames);
        }
        let (same, mut step) = (take_step(&mut earlier, operands), None);
        if repeats == 0 {
            let (opcode, values) = take_step(&mut own, operands)?;
            // The last opcode has the count of equal steps as its operand. Higher ones include it.
            match (opcode + 1).checked_sub(operands.len()) {
                None => step = Some((opcode, values)),
                Some(0) => repeats = values[0],
                Some(count) => repeats = count as u64 - 1,
            }
        }
        if step.is_none() {
            (step, repeats) = (same.filter(|_| back > 0), repeats.checked_sub(1)?);
        }
        let (opcode, [offset, literal, _]) = step?;
        if opcode < INTERPRETED_OPCODES {
            frames.push((signed(literal).try_into().ok()?, signed(offset)));
        }
        left -= i64::from(opcode < JAVASCRIPT_OPCODES);
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Four opcodes of frames, then one each to begin, for a value, and for equal steps.
    const OPERANDS: [u8; 7] = [3, 2, 1, 1, 3, 1, 1];

    #[test]
    fn a_translation_takes_the_steps_that_it_shares_from_an_earlier_one() {
        // Three frames: literal 1 at offset 6, one of V8's functions, and literal 0 at its entry.
        let first = [4, 0, 6, 6, 1, 12, 2, 5, 0x80, 1, 2, 9, 0, 3, 0, 7];
        // The same but for the last frame, with the long form and then the short form of a count.
        let second = [4, 16, 6, 6, 6, 3, 1, 40, 0];
        let third = [4, 25, 6, 6, 1, 16, 2, 7 + 3];
        let all = [&first[..], &second, &third].concat();
        let frames = |start| interpreted_frames(&all, start, &OPERANDS).unwrap();
        assert_eq!(frames(0), [(1, 6), (0, -1)]);
        assert_eq!(frames(16), [(1, 6), (0, 20)]);
        assert_eq!(frames(25), [(1, 8), (0, -1)]);
    }

    proptest! {
        #[test]
        fn no_translation_has_more_frames_than_bytes(all in prop::collection::vec(0_u8..12, 0..64), start in 0_usize..64) {
            let frames = interpreted_frames(&all, start, &OPERANDS);
            prop_assert!(frames.is_none_or(|it| it.len() <= all.len()));
        }
    }
}
