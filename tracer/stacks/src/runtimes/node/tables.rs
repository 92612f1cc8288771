//! Decodes the tables that lead from an offset in bytecode or machine code to the source.

use std::iter;

use super::heap::u32_at;

/// A place in the source, which may be in a function that was inlined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SourcePosition {
    /// The offset in the script's source.
    pub offset: Option<u32>,
    /// The index of the inlined call that the place is in.
    pub inlined_call: Option<usize>,
}

impl SourcePosition {
    /// Both fields are stored plus one. If the lowest bit is set, the place is in V8's own source.
    pub fn unpack(raw: u64) -> Self {
        let offset = ((raw >> 1) as u32 & ((1 << 30) - 1)).checked_sub(1);
        Self {
            offset: offset.filter(|_| raw & 1 == 0),
            inlined_call: usize::from((raw >> 31) as u16).checked_sub(1),
        }
    }
}

/// Takes a number that is stored seven bits to a byte, lowest first.
pub fn take_unsigned(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

fn take_signed(bytes: &mut &[u8]) -> Option<i64> {
    let number = take_unsigned(bytes)?;
    Some((number >> 1) as i64 ^ -((number & 1) as i64))
}

/// The entries of a table of positions: an offset in the code, and the position from there on. The
/// offset -1 stands for the function's entry.
fn positions(mut table: &[u8]) -> impl Iterator<Item = (i64, SourcePosition)> {
    let (mut offset, mut raw) = (-1_i64, 0_u64);
    iter::from_fn(move || {
        // The sign of the step only says whether a statement starts here.
        let step = take_signed(&mut table)?;
        offset = offset.checked_add(step.max(!step))?;
        raw = raw.wrapping_add_signed(take_signed(&mut table)?);
        Some((offset, SourcePosition::unpack(raw)))
    })
}

/// The position of the code at `offset`. If that is the table's last, also the offset where it starts.
pub fn position_at(table: &[u8], offset: i64) -> Option<(SourcePosition, Option<i64>)> {
    let (mut entries, mut found) = (positions(table).peekable(), None);
    while let Some(entry) = entries.next_if(|it| it.0 <= offset) {
        found = Some(entry);
    }
    let (start, position) = found?;
    Some((position, entries.peek().is_none().then_some(start)))
}

/// The length of the prologue of baseline code, which is the first entry in its table.
pub fn baseline_prologue(mut table: &[u8]) -> Option<u64> {
    take_unsigned(&mut table)
}

/// The offset of the bytecode from which the baseline code at `offset` was made, or -1 in the
/// prologue. `table` has the length of the code for each bytecode, and `sizes` is V8's table of the
/// lengths of bytecodes.
pub fn baseline_origin(
    mut table: &[u8],
    bytecode: &[u8],
    sizes: &[u8],
    offset: u64,
) -> Option<i64> {
    let (mut end, mut at) = (take_unsigned(&mut table)?, 0);
    if offset < end {
        return Some(-1);
    }
    loop {
        end = end.checked_add(take_unsigned(&mut table)?)?;
        if offset < end {
            return Some(at as i64);
        }
        // The first four bytecodes are prefixes, which double or quadruple the next one's operands.
        let (prefix, row) = match *bytecode.get(at)? {
            0 | 2 => (1, 1),
            1 | 3 => (1, 2),
            _ => (0, 0),
        };
        let row = sizes.chunks((sizes.len() / 3).max(1)).nth(row)?;
        at += prefix + usize::from(*row.get(usize::from(*bytecode.get(at + prefix)?))?);
    }
}

/// Where the parts of a table of safepoints are, in bytes.
pub struct SafepointFormat {
    /// The count of entries, which the sizes of their fields follow.
    pub count: usize,
    pub entries: usize,
    /// What each entry has in addition to the fields whose sizes are given.
    pub extra: usize,
}

/// A call in optimized code.
#[derive(Debug, PartialEq)]
pub struct Safepoint {
    /// The offset to which the call returns.
    pub returns_to: u64,
    /// The index of its entry in the code's deoptimization data.
    pub entry: Option<usize>,
}

/// The call whose return address is at `found` in the code. When V8 discards code that is still
/// running, it changes each such address to that of a stub, so `found` may be a stub's offset too.
pub fn safepoint(table: &[u8], format: &SafepointFormat, found: u64) -> Option<Safepoint> {
    let (count, sizes) = (
        u32_at(table, format.count)?,
        u32_at(table, format.count + 4)?,
    );
    let [registers, offset, index] = [1, 4, 7].map(|shift| (sizes >> shift) as usize & 7);
    (sizes & 1 != 0 && offset > 0).then_some(())?;
    let number = |bytes: &[u8]| (bytes.iter().rev()).fold(0, |sum, &it| sum << 8 | u64::from(it));
    let size = 2 * offset + index + registers + format.extra;
    let entries = table.get(format.entries..)?.chunks_exact(size);
    let mut entries = entries.take(count as usize);
    entries.find_map(|it| {
        // The index and the stub's offset are stored plus one.
        let (returns_to, stub) = (
            number(&it[..offset]),
            number(&it[offset + index..][..offset]),
        );
        (returns_to == found || stub == found + 1).then(|| Safepoint {
            returns_to,
            entry: (number(&it[offset..][..index]) as usize).checked_sub(1),
        })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_position_holds_until_the_next_entry() {
        // From Node 24: a function that starts at 120, with a statement at 131 and a call at 141.
        let table = [1, 0xe4, 3, 2, 0x2c, 6, 0x0c, 7, 0x1c];
        let at = |offset| position_at(&table, offset).map(|(it, last)| (it.offset.unwrap(), last));
        assert_eq!(at(-2), None);
        assert_eq!(at(-1), Some((120, None)));
        assert_eq!([at(0), at(2)], [Some((131, None)); 2]);
        assert_eq!(at(3), Some((134, None)));
        assert_eq!([at(6), at(900)], [Some((141, Some(6))); 2]);
    }

    #[test]
    fn a_position_says_which_inlined_call_it_is_in() {
        let found = SourcePosition::unpack(3 << 31 | 8 << 1);
        assert_eq!((found.offset, found.inlined_call), (Some(7), Some(2)));
        assert_eq!(SourcePosition::unpack(8 << 1 | 1).offset, None);
        assert_eq!(SourcePosition::unpack(0).inlined_call, None);
    }

    #[test]
    fn baseline_code_leads_to_its_bytecode_past_wide_operands() {
        let sizes = [[1, 1, 1, 1, 2], [1, 1, 1, 1, 3], [1, 1, 1, 1, 5]].concat();
        let bytecode = [4, 9, 0, 4, 9, 9, 1, 4, 9, 9, 9, 9, 4, 9];
        // A prologue of 20 bytes, then 5, 0, 130 and 1 bytes for the four bytecodes.
        let table = [20, 5, 0, 0x82, 1, 1];
        let found =
            [19, 20, 25, 154, 155, 156].map(|it| baseline_origin(&table, &bytecode, &sizes, it));
        assert_eq!(found, [Some(-1), Some(0), Some(6), Some(6), Some(12), None]);
    }

    const FORMAT: SafepointFormat = SafepointFormat {
        count: 0,
        entries: 8,
        extra: 0,
    };

    #[test]
    fn the_stub_of_discarded_code_leads_back_to_its_call() {
        let sizes = 1 | 2 << 4 | 1 << 7;
        let table = [
            2, 0, 0, 0, sizes, 0, 0, 0, 9, 0, 0, 0, 0, 0x10, 1, 1, 0x21, 2,
        ];
        let call = |returns_to, entry| Some(Safepoint { returns_to, entry });
        assert_eq!(safepoint(&table, &FORMAT, 0x220), call(0x110, Some(0)));
        assert_eq!(safepoint(&table, &FORMAT, 0x110), call(0x110, Some(0)));
        assert_eq!(safepoint(&table, &FORMAT, 9), call(9, None));
        assert_eq!(safepoint(&table, &FORMAT, 10), None);
    }

    proptest! {
        #[test]
        fn no_table_makes_a_decoder_panic(table: Vec<u8>, code: Vec<u8>, sizes: Vec<u8>, at: u16) {
            position_at(&table, at.into());
            safepoint(&table, &FORMAT, at.into());
            let origin = baseline_origin(&table, &code, &sizes, at.into());
            prop_assert!(origin.is_none_or(|it| it >= -1));
        }
    }
}
