//! Finds the targets of a jump through a register or memory: the cases of a `switch`, or the labels
//! of a computed `goto`.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    rc::Rc,
};

use rtrace_ebpf::uprobe::role;

use super::Walk;
use crate::sites::{
    code::{Body, Code},
    instruction::{Flow, Instruction, TrackedOperation},
    values::{RegisterValue, RegisterValues, TableEntry},
};

const MOST_ENTRIES: u64 = 4096;

impl Code<'_> {
    /// Each jump table element's address and its target. If the index has no bounds check, this
    /// reads past the end of the table, and the caller stops at the first implausible target.
    fn table_targets(self, entry: TableEntry) -> Vec<(u64, u64)> {
        let width = usize::from(entry.width);
        if !matches!(width, 1 | 2 | 4 | 8) {
            return Vec::new();
        }
        let count = entry
            .last_index
            .map_or(MOST_ENTRIES, |last| u64::from(last) + 1);
        let bytes = self
            .file
            .read_loaded(entry.table, count * width as u64)
            .unwrap_or_default();
        let target = |(index, bytes): (usize, &[u8])| {
            let place = entry.table.wrapping_add((index * width) as u64);
            let is_negative = entry.is_signed && bytes[width - 1] >= 0x80;
            let mut word = [if is_negative { 0xff } else { 0 }; 8];
            word[..width].copy_from_slice(bytes);
            let element = self
                .layout()
                .relocated(place)
                .unwrap_or(u64::from_le_bytes(word));
            (
                place,
                entry
                    .base
                    .wrapping_add(element.wrapping_shl(entry.shift.into())),
            )
        };
        bytes.chunks_exact(width).enumerate().map(target).collect()
    }
}

impl Walk<'_> {
    pub(super) fn jump_indirectly(
        &mut self,
        it: &Instruction,
        target: Option<RegisterValue>,
        values: RegisterValues,
    ) {
        self.can_return = true;
        let targets = match target {
            Some(RegisterValue::Entry(entry)) => self.table(entry, self.depth(&values) == Some(0)),
            Some(RegisterValue::Address(address))
                if self.code.function_around(address).is_some()
                    && !self.code.is_plt_stub(address) =>
            {
                [address].into()
            }
            _ => [].into(),
        };
        let is_known_to_stay = matches!(self.tail_jumps.get(&it.address), Some(None));
        if it.memory.is_some_and(|it| it.is_pc_relative) && !is_known_to_stay {
            self.exit(it, role::TAIL_CALL, &values);
        }
        let is_label = match target {
            Some(RegisterValue::Near(address)) => self.known_part(address).is_some(),
            _ => target == Some(RegisterValue::LocalElement),
        };
        // If the stack is as it was at the entry, a jump to an unknown target is a tail call.
        if targets.is_empty() && (is_label || self.depth(&values) != Some(0)) {
            self.unresolved_jumps
                .entry(it.address)
                .or_insert(Some(values.clone()));
        } else {
            self.unresolved_jumps.insert(it.address, None);
            let slot = it
                .memory
                .filter(|it| it.is_pc_relative)
                .map(|it| it.displacement.cast_unsigned());
            let is_import = slot.and_then(|it| self.code.layout().relocated(it)) == Some(0);
            if targets.is_empty() && !is_import {
                self.tail_jumps
                    .entry(it.address)
                    .or_insert(Some(values.clone()));
            }
        }
        targets
            .iter()
            .for_each(|target| self.jump(*target, values.clone()));
    }

    /// Notes if the instruction may store the address of a label. Functions do that for a computed
    /// `goto`, or for `__builtin_longjmp`, which jumps there from another function.
    pub(super) fn note_stored_label(
        &mut self,
        it: &Instruction,
        body: &Body,
        values: &RegisterValues,
    ) {
        let constant = match it.operation {
            TrackedOperation::StoreConstant(value) => {
                Some(value).filter(|it| self.code.is_address(*it))
            }
            _ => None,
        };
        let is_label = |it| it != body.range.start && body.range.contains(&it);
        if it.memory.is_some_and(|it| it.is_store)
            && values.addresses().chain(constant).any(is_label)
        {
            self.stores_label = true;
            if self.depth(values).is_some_and(|depth| depth < 0) {
                self.unresolved_jumps
                    .entry(it.address)
                    .or_insert(Some(values.clone()));
            }
        }
    }

    fn table(&mut self, entry: TableEntry, may_be_tail_call: bool) -> Rc<[u64]> {
        if let Some(known) = self.tables.get(&entry) {
            return known.clone();
        }
        let is_checked = entry.last_index.is_some();
        let is_among_code = self.code.is_code(entry.table);
        // A table of absolute pointers may hold function pointers, which the program can change.
        let may_be_cold = is_checked && (entry.base != 0 || !may_be_tail_call);
        let mut targets = BTreeSet::new();
        let elements = self.code.table_targets(entry);
        self.spend(elements.len() as u64 / 16);
        for (place, target) in elements {
            self.spend(1);
            // A table embedded in a function ends where code begins again.
            if targets.contains(&place) || self.instructions.contains_key(&place) {
                break;
            }
            let part = if may_be_cold {
                self.part(target)
            } else {
                self.known_part(target)
            };
            // LLVM points unreachable cases at the end of the function.
            let is_end = self.parts.iter().any(|it| it.range.end == target);
            let is_data = !is_checked && target != entry.base && self.data.contains(&target)
                || (entry.table..=place).contains(&target);
            match part.filter(|part| !is_data && (is_among_code || part.is_boundary(target))) {
                Some(_) => _ = targets.insert(target),
                None if is_checked || is_end => {}
                None => break,
            }
            self.uses
                .accessed
                .extend(is_among_code.then_some((place, entry.width)));
        }
        self.tables
            .entry(entry)
            .or_insert(targets.into_iter().collect())
            .clone()
    }

    /// Follows one jump that stays in the function but whose table was not found. Returns false if
    /// none is left.
    ///
    /// Such a jump is assumed to lead to the code that nothing else reaches. Only gaps that decode
    /// exactly and that nothing reads are accepted, and only if a compiler wrote the function, or
    /// if it has a stack frame that a real `ret` must first remove.
    pub(super) fn follow_unresolved_jump(&mut self) -> bool {
        let take = |jumps: &mut BTreeMap<u64, Option<RegisterValues>>| {
            jumps
                .iter_mut()
                .find_map(|(at, it)| Some((*at, it.take()?)))
        };
        let own = &self.parts[0].range;
        let has_labels = self.stores_label
            || !self
                .code
                .layout()
                .pointers_into(own.start + 1..own.end)
                .is_empty();
        let open = take(&mut self.unresolved_jumps).or_else(|| {
            let jump = has_labels.then(|| take(&mut self.tail_jumps))??;
            self.exits.remove(&jump.0);
            Some(jump)
        });
        self.spend(self.unresolved_jumps.len() as u64 / 16);
        let Some((address, mut values)) = open else {
            return false;
        };
        let is_compiled =
            self.code.conventions.is_regular || self.code.unwind_entry(address).is_some();
        let has_frame = self.depth(&values).is_some_and(|depth| depth < 0);
        let Some(body) = self
            .known_part(address)
            .filter(|_| is_compiled || has_frame)
        else {
            return true;
        };
        values.forget(!self.code.machine().frame_registers());
        self.spend((body.range.end - body.range.start) / 4);
        for gap in self
            .gaps(&body)
            .into_iter()
            .filter(|gap| self.is_clean(&body, gap))
            .collect::<Vec<_>>()
        {
            let mut is_start = true;
            for it in body.sweep(gap.start).take_while(|it| it.address < gap.end) {
                if is_start && !it.is_nop {
                    self.jump(it.address, values.clone());
                }
                is_start =
                    is_start && it.is_nop || !matches!(it.flow, Flow::Next | Flow::Branch(..));
            }
        }
        true
    }

    /// The addresses of the tail calls whose target is not known.
    pub fn indirect_tail_calls(&self) -> impl Iterator<Item = u64> {
        self.tail_jumps
            .iter()
            .filter(|it| it.1.is_some())
            .map(|it| *it.0)
    }

    /// The ranges of `body` that no path has reached.
    pub fn gaps(&self, body: &Body) -> Vec<Range<u64>> {
        let (mut gaps, mut covered) = (Vec::new(), body.range.start);
        for it in self.instructions.range(body.range.clone()).map(|it| it.1) {
            gaps.push(covered..it.address);
            covered = covered.max(it.end());
        }
        gaps.push(covered..body.range.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    /// Whether `gap` decodes into whole instructions, and nothing is known to read it as data.
    pub fn is_clean(&self, body: &Body, gap: &Range<u64>) -> bool {
        let last = body.sweep(gap.start).find(|it| it.end() >= gap.end);
        last.is_some_and(|it| it.end() == gap.end)
            && self.data.range(gap.clone()).next().is_none()
            && self
                .uses
                .accessed
                .range((gap.start, 0)..(gap.end, 0))
                .next()
                .is_none()
    }
}
