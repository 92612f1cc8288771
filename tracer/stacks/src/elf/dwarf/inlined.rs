//! Which functions the compiler has copied into their callers.

use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset, UnitRef, constants as dw};
use rustc_hash::FxHashSet;

use super::sections::Section;

/// The offset of a function's abstract entry, and whether that counts from the start of the unit.
type Origin = (usize, bool);

/// The inlined functions of the unit that was asked about last. Functions are asked about in the
/// order of their addresses, so each unit is read about once.
#[derive(Default)]
pub struct InlinedFunctions {
    unit: Option<usize>,
    origins: FxHashSet<Origin>,
}

impl InlinedFunctions {
    /// Whether `function`, which has code of its own, is inlined into another function of its unit.
    pub fn contains(&mut self, unit: UnitRef<Section>, function: UnitOffset) -> bool {
        let Some(origin) = unit.entry(function).ok().as_ref().and_then(origin_of) else {
            return false;
        };
        let offset = Some(unit.header.offset().0);
        if self.unit != offset {
            (self.unit, self.origins) = (offset, inlined_in(unit));
        }
        self.origins.contains(&origin)
    }
}

fn inlined_in(unit: UnitRef<Section>) -> FxHashSet<Origin> {
    let (mut entries, mut origins, mut caller) = (unit.entries(), FxHashSet::default(), None);
    while let Ok(Some(entry)) = entries.next_dfs() {
        match entry.tag() {
            dw::DW_TAG_subprogram => caller = origin_of(entry),
            // GCC splits a function in two, and then often inlines the second half into the first.
            dw::DW_TAG_inlined_subroutine => {
                origins.extend(origin_of(entry).filter(|it| Some(*it) != caller));
            }
            _ => {}
        }
    }
    origins
}

fn origin_of(entry: &DebuggingInformationEntry<Section>) -> Option<Origin> {
    match entry.attr_value(dw::DW_AT_abstract_origin)? {
        AttributeValue::UnitRef(offset) => Some((offset.0, true)),
        AttributeValue::DebugInfoRef(offset) => Some((offset.0, false)),
        _ => None,
    }
}
