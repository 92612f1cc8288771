//! Chooses the instructions that get breakpoints, or says why there are none.

use std::{collections::BTreeSet, fmt, ops::Range, rc::Rc};

use rtrace_ebpf::uprobe::role;

use super::{
    code::{Body, Code, CodeUses},
    instruction::{Flow, Instruction},
    machine::Machine,
    references::ReferenceKind,
    walk::{Purpose, Walk},
};

/// How many instructions an entry probe may slide past.
const LONGEST_SLIDE: usize = 64;
/// How many functions are looked into for using the address of one.
const MOST_USERS: usize = 64;

pub struct Sites {
    /// Where to see a call begin.
    pub entry: u64,
    /// The function has stored to memory by then, so a string that it was given may have changed.
    pub is_after_store: bool,
    /// A jump leads back to the entry, which is then no new call.
    pub loops: bool,
    /// Itself, and the functions that it leads to by jumps.
    pub parts: usize,
    /// Where a call ends: addresses, each with its role.
    pub exits: Vec<(u64, u16)>,
}

/// What the probes of a function are to see.
#[derive(Clone, Copy)]
pub struct Needs<'a> {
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
            Self::NotUnderstood => "its code is not understood, and may be data",
            Self::ReadAsData => "the program reads its bytes, and would see a breakpoint",
            Self::NoEntry => {
                "no instruction at its start is known to run correctly under a breakpoint"
            }
            Self::NoExit => "it returns by an instruction that cannot take a breakpoint",
            Self::NoNop => "its note does not point to a nop instruction",
        })
    }
}

impl<'a> Code<'a> {
    pub fn function_sites(self, function: Range<u64>, needs: Needs<'_>) -> Result<Sites, Hazard> {
        let walk = self.reachable(function)?;
        if walk.is_lost {
            return Err(Hazard::NotUnderstood);
        }
        let body = &walk.parts[0];
        let begin = self.after_stack_check(body).unwrap_or(body.range.start);
        // Even a jump on a path that was not found would have a call counted twice.
        let jumps_back = |it: Instruction| matches!(it.flow, Flow::Jump(to) | Flow::Branch(to, _) if to == begin);
        let loops = walk.entered.contains(&begin) || body.sweep(begin).any(jumps_back);
        let mut exits = walk.exits.clone();
        // If a call stayed open, the next would pass for a round of its loop, and get its result.
        exits.extend(
            walk.indirect_tail_calls()
                .filter(|_| loops)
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
        let (entry, is_after_store) = self.entry(&walk, begin, needs).ok_or(Hazard::NoEntry)?;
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

    /// A static probe's note must point to the shortest `nop`, as an instruction of its own.
    pub fn check_static_probe(self, address: u64) -> Result<(), Hazard> {
        self.is_code(address).then_some(()).ok_or(Hazard::NotCode)?;
        self.instruction_at(address)
            .filter(|it| it.is_nop && it.takes_breakpoint)
            .ok_or(Hazard::NoNop)?;
        let Some(walk) = self
            .function_around(address)
            .and_then(|it| self.reachable(it).ok())
        else {
            // With no function to walk, the note is believed unless a table begins just before.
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
        // A piece that a compiler split off is entered in many places, which are not known here.
        let is_in_clean_gap = |gap: &Range<u64>| {
            gap.contains(&address) && body.is_boundary(address) && walk.is_clean(body, gap)
        };
        let is_unreached_code =
            || self.unwind_entry(address).is_some() && walk.gaps(body).iter().any(is_in_clean_gap);
        (self.is_site(&walk, address) || is_unreached_code())
            .then_some(())
            .ok_or(Hazard::NoNop)
    }

    /// Walks a function, and again if its paths turn out to have run into data. The result's `uses`
    /// include those by other functions.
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
        // A compiler takes the address of a label only to jump there.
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
        // With no jump that could lead there, such an address may as well be that of data.
        let has_no_labels = || {
            walk.instructions
                .values()
                .all(|it| !matches!(it.flow, Flow::IndirectJump(_)))
        };
        walk.is_lost |= !self.conventions.is_regular
            && !walk.bare_continuations.is_disjoint(&uses.taken)
            && has_no_labels();
        walk.uses.accessed.append(&mut uses.accessed);
        Ok(walk)
    }

    /// Adds what other functions, and pointers in the file's data, do with the addresses of `part`.
    fn add_uses_of(self, part: &Range<u64>, uses: &mut CodeUses) {
        uses.taken.extend(self.layout().pointers_into(part.clone()));
        // The index has arm64's pages, and does not allow for a constant after x86's displacement.
        let (references, mut users) = (self.references(ReferenceKind::Operand), BTreeSet::new());
        let below = match self.machine() {
            Machine::X86 => part.start.saturating_sub(4)..part.start,
            Machine::Arm64 => part.start & !0xfff..(part.start & !0xfff).saturating_add(1),
        };
        let places = references.to(part.clone()).chain(references.to(below));
        for user in places
            .take(16 * MOST_USERS)
            .filter_map(|it| self.function_around(it))
        {
            if user != *part && users.len() < MOST_USERS && users.insert(user.start) {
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

    /// Where the prologue's check of the stack's size ends. A runtime that has to grow the stack
    /// starts the function again, so a call counts as begun only after that check.
    fn after_stack_check(self, body: &Body) -> Option<u64> {
        let offset = self.conventions.tasks.as_ref()?.stack_guard;
        let guard = (self.machine().task_register(self.conventions), offset);
        let mut first = body.sweep(body.range.start).take(4);
        let check = first.find(|it| {
            it.memory
                .is_some_and(|it| (it.base, it.displacement) == guard)
        })?;
        let mut rest = body
            .sweep(check.address)
            .take(5)
            .filter(|it| it.flow != Flow::Next);
        // For a huge frame, arm64 tests for an overflow before it compares with the guard.
        let branch = rest
            .next()
            .filter(|it| matches!(it.flow, Flow::Branch(..)))?;
        let again = rest
            .next()
            .filter(|it| it.direct_target() == branch.direct_target());
        Some(again.unwrap_or(branch).end())
    }

    /// The first instruction from `begin` on that can take a breakpoint, if a call looks the same
    /// there. Also whether a store comes before it.
    fn entry(self, walk: &Walk<'_>, begin: u64, needs: Needs<'_>) -> Option<(u64, bool)> {
        let (machine, body) = (self.machine(), &walk.parts[0]);
        let task = machine.task_register(self.conventions);
        let others = [Some(machine.sp()), machine.link(), task]
            .into_iter()
            .flatten();
        let kept = others.fold(machine.mask(needs.registers), |mask, it| mask | 1 << it);
        let mut is_after_store = false;
        for it in body.sweep(begin).take(LONGEST_SLIDE) {
            if self.is_site(walk, it.address) {
                let passed = begin + 1..it.address + 1;
                let is_only_way = passed.is_empty()
                    || walk.entered.range(passed.clone()).next().is_none()
                        && !self.is_jumped_into(passed);
                return is_only_way.then_some((it.address, is_after_store));
            }
            let store = it.memory.filter(|it| it.is_store);
            // The return address and further arguments lie from the stack pointer up.
            let is_into_caller = store.is_some_and(|it| {
                it.base == Some(machine.sp())
                    && (it.index.is_some() || it.displacement > -i64::from(it.size))
            });
            (it.is_plain && it.writes & kept == 0 && !is_into_caller).then_some(())?;
            is_after_store |= store.is_some();
        }
        None
    }

    /// Assembly shares code: glibc's `mempcpy` jumps to the second instruction of `memmove`.
    fn is_jumped_into(self, passed: Range<u64>) -> bool {
        const SHORT_JUMP: u64 = 130;
        let near = passed.start.saturating_sub(SHORT_JUMP)..passed.end.saturating_add(SHORT_JUMP);
        let far = self
            .references(ReferenceKind::Branch)
            .to(passed.clone())
            .take(MOST_USERS);
        let functions = near.chain(far).filter_map(|it| self.function_around(it));
        let mut functions = BTreeSet::from_iter(functions.map(|it| (it.start, it.end))).into_iter();
        functions.any(|(start, end)| {
            let enters = |other: Body| {
                other
                    .sweep(start)
                    .any(|it| it.direct_target().is_some_and(|it| passed.contains(&it)))
            };
            passed.contains(&start) || self.body(start..end).is_some_and(enters)
        })
    }

    fn is_site(self, walk: &Walk<'_>, address: u64) -> bool {
        walk.instructions.get(&address).is_some_and(|it| {
            // The kernel makes a call for the program, and leaves it off the shadow stack.
            let breaks_shadow_stack =
                matches!(it.flow, Flow::Call(_)) && self.layout().allows_shadow_stack;
            it.takes_breakpoint
                && !breaks_shadow_stack
                // The kernel would run the instruction as the file has it.
                && !self.layout().is_patched(address..it.end())
                // A jump may lead into the middle of an instruction, as glibc's over a `lock` does.
                && walk.covering(address..address + 1).count() == 1
        })
    }
}

impl Walk<'_> {
    /// The instructions that can run and have any of these bytes.
    fn covering(&self, bytes: Range<u64>) -> impl Iterator<Item = &Instruction> {
        const LONGEST_INSTRUCTION: u64 = 15;
        let near = self
            .instructions
            .range(bytes.start.saturating_sub(LONGEST_INSTRUCTION)..bytes.end);
        near.map(|it| it.1).filter(move |it| it.end() > bytes.start)
    }
}
