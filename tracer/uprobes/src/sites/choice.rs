//! Chooses the instructions that get breakpoints, or says why there are none.

use std::{collections::BTreeSet, fmt, ops::Range, rc::Rc};

use rtrace_ebpf::uprobe::role;

use super::{
    code::{Code, CodeUses},
    instruction::{Flow, Instruction},
    machine::Machine,
    references::ReferenceKind,
    walk::{Purpose, Walk},
};

/// The most other functions to analyse because they refer to an address in the probed one.
const MOST_REFERRERS: usize = 64;

pub struct Sites {
    /// The address of the entry probe.
    pub entry: u64,
    /// The function stores to memory before `entry`, so a string argument may have changed by then.
    pub is_after_store: bool,
    /// A jump leads back to the entry, so a repeated hit there is not a new call.
    pub loops: bool,
    /// How many pieces of code the function runs: its own body, and those that it jumps to.
    pub parts: usize,
    /// The addresses at which a call ends, each with its `uprobe::role`.
    pub exits: Vec<(u64, u16)>,
}

/// What a function's probes must be able to observe.
#[derive(Clone, Copy)]
pub struct SiteRequirements<'a> {
    /// The registers that are read at the entry.
    pub registers: &'a [&'a str],
    pub exits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hazard {
    NotCode,
    NotUnderstood,
    ReadAsData,
    NoEntry,
    NoExit,
    NoNop,
}

impl fmt::Display for Hazard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::NotCode => "it is not in the file's read-only code",
            Self::NotUnderstood => "rtrace cannot follow its machine code, which may contain data",
            Self::ReadAsData => {
                "the program reads its bytes as data, which a breakpoint would change"
            }
            Self::NoEntry => {
                "no instruction at its start is known to run correctly under a breakpoint"
            }
            Self::NoExit => "it returns with an instruction that is unsafe under a breakpoint",
            Self::NoNop => "its entry in .note.stapsdt does not point to a nop instruction",
        })
    }
}

impl<'a> Code<'a> {
    pub fn function_sites(
        self,
        function: Range<u64>,
        needs: SiteRequirements<'_>,
    ) -> Result<Sites, Hazard> {
        let walk = self.reachable(function)?;
        if walk.is_unreliable {
            return Err(Hazard::NotUnderstood);
        }
        let body = &walk.parts[0];
        let begin = self.after_stack_check(body).unwrap_or(body.range.start);
        // Check unreached code too: a missed jump to the entry would count one call twice.
        let jumps_back = |it: Instruction| matches!(it.flow, Flow::Jump(to) | Flow::Branch(to, _) if to == begin);
        let loops = walk.jump_targets.contains(&begin) || body.sweep(begin).any(jumps_back);
        let mut exits = walk.exits.clone();
        // Probe indirect tail calls too. A function that loops is refused if that is unsafe: were a
        // call to stay open, the next would be mistaken for an iteration, and get its result.
        exits.extend(
            walk.indirect_tail_calls()
                .filter(|it| loops || self.is_site(&walk, *it))
                .map(|it| (it, role::TAIL_CALL)),
        );
        let exits = Vec::from_iter(exits.into_iter().filter(|_| needs.exits));
        let is_running = |&(address, size): &(u64, u8)| {
            walk.covering(address..address.saturating_add(size.into()))
                .next()
                .is_some()
        };
        if walk.uses.accessed.iter().any(is_running) {
            return Err(Hazard::ReadAsData);
        }
        let entry = self.entry(&walk, begin, needs.registers);
        let (entry, is_after_store) = entry.ok_or(Hazard::NoEntry)?;
        if !exits
            .iter()
            .all(|(address, _)| self.is_site(&walk, *address))
        {
            return Err(Hazard::NoExit);
        }
        Ok(Sites {
            entry,
            is_after_store,
            loops,
            parts: walk.parts.len(),
            exits,
        })
    }

    /// Checks that a static probe's note points to the shortest `nop`, on an instruction boundary.
    pub fn check_static_probe(self, address: u64) -> Result<(), Hazard> {
        self.is_code(address).then_some(()).ok_or(Hazard::NotCode)?;
        self.instruction_at(address)
            .filter(|it| it.is_nop && it.takes_breakpoint)
            .ok_or(Hazard::NoNop)?;
        let Some(walk) = self
            .function_around(address)
            .and_then(|it| self.reachable(it).ok())
        else {
            // There is no function to walk, so trust the note unless code reads data from the 256
            // bytes before it, which may be a table.
            let mut uses = CodeUses::default();
            self.add_uses_of(
                &(address.saturating_sub(256)..address.saturating_add(1)),
                &mut uses,
            );
            return uses
                .accessed
                .is_empty()
                .then_some(())
                .ok_or(Hazard::ReadAsData);
        };
        let body = &walk.parts[0];
        if walk
            .uses
            .accessed
            .iter()
            .any(|&(start, size)| address.wrapping_sub(start) < size.into())
        {
            return Err(Hazard::ReadAsData);
        }
        // A fragment that the compiler split off has many entry points that are not known here, so
        // also accept unreached bytes that decode cleanly.
        let is_in_clean_gap = |gap: &Range<u64>| {
            gap.contains(&address) && body.is_boundary(address) && walk.is_clean(body, gap)
        };
        let is_unreached_code =
            || self.unwind_entry(address).is_some() && walk.gaps(body).iter().any(is_in_clean_gap);
        (self.is_site(&walk, address) || is_unreached_code())
            .then_some(())
            .ok_or(Hazard::NoNop)
    }

    /// Whether the eBPF program may carry out the instruction at `address`, which is then a plain
    /// `ret` of x86-64. A function's first instruction does not count, because the kernel may
    /// still have to replace the return address there, for another tool.
    pub fn is_plain_return(self, address: u64) -> bool {
        let is_return = |it: Instruction| it.flow == Flow::Return(None) && it.takes_breakpoint;
        matches!(self.machine(), Machine::X86)
            && self.instruction_at(address).is_some_and(is_return)
            && self
                .function_around(address)
                .is_some_and(|it| it.start != address)
    }

    /// The address range of each function that has unwind tables, as all compiled ones do.
    pub fn compiled_functions(self) -> impl Iterator<Item = Range<u64>> {
        self.unwind_entries().iter().map(|it| it.code.clone())
    }

    /// Returns a test for whether an instruction in the middle of one of the
    /// [compiled functions](Self::compiled_functions) can take a breakpoint.
    pub fn inner_sites(self, function: Range<u64>) -> Option<impl Fn(u64) -> bool> {
        let walk = self.reachable(function).ok()?;
        Some(move |address: u64| {
            let body = &walk.parts[0];
            // A fragment that the compiler split off has many entry points that are not known here,
            // so also accept unreached bytes that decode cleanly.
            let is_clean = |gap: &Range<u64>| gap.contains(&address) && walk.is_clean(body, gap);
            let is_unreached_site = |it: &Instruction| {
                it.takes_breakpoint
                    && !matches!(it.flow, Flow::Call(_))
                    && !self.layout().is_patched(address..it.end())
                    && walk.gaps(body).iter().any(is_clean)
            };
            body.decode(address).is_some_and(|it| {
                let is_read = |&(start, size): &(u64, u8)| {
                    start < it.end() && address < start.saturating_add(size.into())
                };
                body.is_boundary(address)
                    && !walk.uses.accessed.iter().any(is_read)
                    && (self.is_site(&walk, address) || is_unreached_site(&it))
            })
        })
    }

    /// Walks a function, and walks it again if a path turns out to have run into data. The result's
    /// `uses` include other functions' accesses to its bytes.
    pub(super) fn reachable(self, function: Range<u64>) -> Result<Walk<'a>, Hazard> {
        self.is_code(function.start)
            .then_some(())
            .ok_or(Hazard::NotCode)?;
        let walk_around = |data| {
            Walk::from(self, function.clone(), function.start, Purpose::Sites, data)
                .ok_or(Hazard::NotUnderstood)
        };
        let mut walk = walk_around(BTreeSet::new())?;
        let mut uses = std::mem::take(&mut walk.uses);
        walk.parts
            .iter()
            .for_each(|part| self.add_uses_of(&part.range, &mut uses));
        let is_inside = |address: &u64| walk.parts.iter().any(|it| it.range.contains(address));
        // Compiled code takes a label's address only to jump there. In other code, the address may
        // be that of data.
        let doubtful = uses
            .taken
            .iter()
            .copied()
            .filter(|it| !self.conventions.is_regular && self.unwind_entry(*it).is_none());
        let accessed = uses.accessed.iter().map(|it| it.0);
        let data = BTreeSet::from_iter(
            accessed
                .chain(doubtful)
                .filter(|it| *it != function.start && is_inside(it)),
        );
        if !data.is_empty() {
            walk = walk_around(data)?;
        }
        // If the function has no indirect jump, an address taken inside it may well be that of
        // data.
        let has_no_labels = || {
            walk.instructions
                .values()
                .all(|it| !matches!(it.flow, Flow::IndirectJump(_)))
        };
        walk.is_unreliable |= !self.conventions.is_regular
            && !walk.frameless_fallthroughs.is_disjoint(&uses.taken)
            && has_no_labels();
        walk.uses.accessed.append(&mut uses.accessed);
        Ok(walk)
    }

    /// Adds the references to addresses in `part` from other functions, and from pointers in the
    /// file's data.
    fn add_uses_of(self, part: &Range<u64>, uses: &mut CodeUses) {
        uses.taken.extend(self.layout().pointers_into(part.clone()));
        // Also search below `part`: on arm64 the index holds an `adrp`'s page, and on x86 it
        // ignores an immediate after the displacement.
        let (references, mut users) = (self.references(ReferenceKind::Operand), BTreeSet::new());
        let below = match self.machine() {
            Machine::X86 => part.start.saturating_sub(4)..part.start,
            Machine::Arm64 => part.start & !0xfff..(part.start & !0xfff).saturating_add(1),
        };
        let places = references.to(part.clone()).chain(references.to(below));
        for user in places
            .take(16 * MOST_REFERRERS)
            .filter_map(|it| self.function_around(it))
        {
            if user != *part && users.len() < MOST_REFERRERS && users.insert(user.start) {
                let theirs = self.uses_by(user);
                uses.accessed
                    .extend(theirs.accessed.range((part.start, 0)..(part.end, 0)));
                uses.taken.extend(theirs.taken.range(part.clone()));
            }
        }
    }

    fn uses_by(self, function: Range<u64>) -> Rc<CodeUses> {
        let start = function.start;
        let find =
            || Walk::from(self, function, start, Purpose::Uses, BTreeSet::new()).map(|it| it.uses);
        self.facts
            .uses
            .borrow_mut()
            .entry(start)
            .or_insert_with(|| find().unwrap_or_default().into())
            .clone()
    }
}
