//! Removes from each eBPF program the functions that this trace does not need.
//!
//! The verifier skips code that an option disables, but only after several passes over all of it.
//! Once the calls to a function are removed, aya does not link the function in. The functions are
//! found by name and not by section, because aya confuses functions that have the same offset in
//! different sections.

use object::{File, Object, ObjectSection, ObjectSymbol, SectionKind, SymbolIndex};
use rtrace_ebpf::control::{MORE_OPTIONAL_FUNCTIONS, OPTIONAL_FUNCTIONS};
use zerocopy::{FromBytes, IntoBytes};

/// The first four bytes of a call to another function in the object. The last four are the distance
/// to that function.
const CALL_FUNCTION: i32 = 0x1085;
/// A call to a helper that no kernel has. It replaces each removed call. If it turns out to be
/// reachable, the verifier rejects the program, so a mistake here cannot silently change a trace.
const IMPOSSIBLE_CALL: [i32; 2] = [0x85, 0x0bad_2310];
/// An offset that matches no instruction. Moving a relocation here disables it.
const INVALID_OFFSET: u64 = 1 << 31;
const INSTRUCTION_LEN: usize = 8;
const RELOCATION_LEN: usize = 16;

/// Removes the calls to unused functions from `copy`, which has the same layout as `elf`.
pub fn leave_out(elf: &File<'_>, copy: &mut [u8], options: [u32; 2]) -> Option<()> {
    let unused = unused_functions(elf, options)?;
    // A call's distance is counted from the instruction after `origin`.
    let cut = |code: &mut [u8], origin: u64| {
        let ([kind, distance], _) = <[i32; 2]>::read_from_prefix(code).ok()?;
        let target = origin.checked_add_signed((i64::from(distance) + 1) * 8)?;
        let is_unused = kind == CALL_FUNCTION && unused.contains(&target);
        is_unused.then(|| IMPOSSIBLE_CALL.write_to_prefix(code).ok())?
    };
    // Functions in `.text` call each other by relative distance, with no relocation.
    let (start, len) = elf.section_by_name(".text")?.file_range()?;
    for offset in (0..len).step_by(INSTRUCTION_LEN) {
        cut(copy.get_mut((start + offset) as usize..)?, offset);
    }
    // Programs call those functions through relocations, which must be disabled too.
    let texts = elf.sections().filter(|it| it.kind() == SectionKind::Text);
    for programs in texts.filter(|it| it.name() != Ok(".text")) {
        let Some(table) = elf.section_by_name(&format!(".rel{}", programs.name().ok()?)) else {
            continue;
        };
        let (code, (start, len)) = (programs.file_range()?.0, table.file_range()?);
        for at in (start as usize..(start + len) as usize).step_by(RELOCATION_LEN) {
            let ([offset, info], _) = <[u64; 2]>::read_from_prefix(copy.get(at..)?).ok()?;
            let symbol = elf.symbol_by_index(SymbolIndex((info >> 32) as usize));
            let call = copy.get_mut((code + offset) as usize..)?;
            if cut(call, symbol.ok()?.address()).is_some() {
                INVALID_OFFSET.write_to_prefix(copy.get_mut(at..)?).ok()?;
            }
        }
    }
    Some(())
}

/// The offsets in `.text` of the functions that `options` do not need. `None` if one is missing
/// from the object, so that renaming a function does not go unnoticed.
fn unused_functions(elf: &File<'_>, options: [u32; 2]) -> Option<Vec<u64>> {
    let mut starts = Vec::new();
    let first = OPTIONAL_FUNCTIONS
        .iter()
        .filter(|it| it.1 & options[0] == 0);
    let more = MORE_OPTIONAL_FUNCTIONS
        .iter()
        .filter(|it| it.1 & options[1] == 0);
    for (name, _) in first.chain(more) {
        // The symbols are mangled, and end with the function's plain name.
        let has_name = |it: &object::Symbol<'_, '_>| it.name().is_ok_and(|it| it.ends_with(name));
        let mut found = elf.symbols().filter(has_name).peekable();
        found.peek()?;
        starts.extend(found.map(|function| function.address()));
    }
    Some(starts)
}

#[cfg(test)]
mod tests {
    use rtrace_ebpf::OBJECT;

    use super::*;

    fn calls_cut(options: [u32; 2]) -> usize {
        let mut copy = OBJECT.to_vec();
        leave_out(&File::parse(OBJECT).unwrap(), &mut copy, options).unwrap();
        memchr::memmem::find_iter(&copy, IMPOSSIBLE_CALL.as_bytes()).count()
    }

    #[test]
    fn a_function_is_left_out_only_without_its_option() {
        assert_eq!(calls_cut([u32::MAX; 2]), 0);
        for (name, options) in OPTIONAL_FUNCTIONS {
            assert_ne!(calls_cut([!options, u32::MAX]), 0, "{name} is never called");
        }
        for (name, options) in MORE_OPTIONAL_FUNCTIONS {
            assert_ne!(calls_cut([u32::MAX, !options]), 0, "{name} is never called");
        }
    }
}
