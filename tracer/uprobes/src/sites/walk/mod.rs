//! Follows every path from a function's entry, to find the instructions that can run.
//!
//! Bytes that no path reaches may be data. A path ends at a trap, or at a call that cannot return.
//! Not every such call can be recognised, so there are two safeguards: a `ret` counts only where
//! the stack depth is that of the entry, and a path does not continue from a call into bytes that
//! are read as data.

mod calls;
mod indirect_jumps;

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    rc::Rc,
};

use rtrace_ebpf::uprobe::role;
use rustc_hash::FxHashMap;

use super::{
    code::{Body, Code, CodeUses},
    instruction::{Condition, Flow, Instruction, TrackedOperation},
    values::{RegisterValue, RegisterValues, TableEntry},
};

/// The most pieces of code in one walk: the function, its cold part, and those that it tail-calls.
const MOST_PARTS: usize = 64;
/// How many paths to one address are followed separately. Further paths are merged.
const SEPARATE_PATHS: usize = 3;
/// The work limits for one function, and for all functions in a file. A step is about one
/// instruction.
const MOST_STEPS: [u64; 2] = [1 << 22, 1 << 29];
/// The work limits, per function and per file, for functions that are analysed but not probed.
const MOST_UNPROBED_STEPS: [u64; 2] = [1 << 18, 1 << 26];

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Sites,
    /// To learn what another function reads.
    Uses,
    /// To learn whether a callee can return. The number is its nesting depth.
    Return(u8),
}

pub struct Walk<'a> {
    code: Code<'a>,
    purpose: Purpose,
    /// Addresses that hold data. A path does not fall through to them from a call, a syscall or a
    /// conditional branch.
    data: BTreeSet<u64>,
    pending: Vec<(u64, RegisterValues)>,
    /// Where execution resumes after an exception, or after a recovered panic.
    landing_pads: Vec<u64>,
    seen: FxHashMap<u64, Vec<RegisterValues>>,
    tables: FxHashMap<TableEntry, Rc<[u64]>>,
    stubs: FxHashMap<u64, Option<u64>>,
    /// For each indirect jump within the function: the register values there, or `None` once it has
    /// been followed.
    unresolved_jumps: BTreeMap<u64, Option<RegisterValues>>,
    /// For each indirect jump that looks like a tail call: the register values there, or `None`
    /// once it has been followed.
    tail_jumps: BTreeMap<u64, Option<RegisterValues>>,
    /// The function may have stored one of its own addresses, to jump there later.
    stores_label: bool,
    steps: u64,
    can_return: bool,
    /// The pieces of code that the walk has entered. The function itself is the first.
    pub parts: Vec<Rc<Body>>,
    pub instructions: BTreeMap<u64, Instruction>,
    /// The addresses at which a call of the function ends, each with its `uprobe::role`.
    pub exits: BTreeMap<u64, u16>,
    /// The targets of the jumps that were followed.
    pub jump_targets: BTreeSet<u64>,
    /// Addresses reached with no stack frame by falling through a call, a syscall or a conditional
    /// branch. A `ret` there needs no epilogue, so data could be mistaken for one.
    pub frameless_fallthroughs: BTreeSet<u64>,
    pub uses: CodeUses,
    /// The walk cannot be trusted: a path hit an invalid instruction or ran off the function's end,
    /// or the work limit was reached.
    pub is_unreliable: bool,
}

impl<'a> Walk<'a> {
    /// Walks `function` from `start`. `None` if the function is not in the file's code.
    pub fn from(
        code: Code<'a>,
        function: Range<u64>,
        start: u64,
        purpose: Purpose,
        data: BTreeSet<u64>,
    ) -> Option<Self> {
        let mut walk = Self {
            code,
            purpose,
            data,
            pending: Vec::new(),
            landing_pads: Vec::new(),
            seen: FxHashMap::default(),
            tables: FxHashMap::default(),
            stubs: FxHashMap::default(),
            unresolved_jumps: BTreeMap::new(),
            tail_jumps: BTreeMap::new(),
            stores_label: false,
            steps: 0,
            can_return: false,
            parts: Vec::new(),
            instructions: BTreeMap::new(),
            exits: BTreeMap::new(),
            jump_targets: BTreeSet::new(),
            frameless_fallthroughs: BTreeSet::new(),
            uses: CodeUses::default(),
            is_unreliable: false,
        };
        walk.add_part(function)?;
        let mut values = RegisterValues::default();
        values.set(code.machine().sp(), RegisterValue::Stack(0));
        walk.visit(start, values);
        while !walk.is_over() {
            if let Some((address, values)) = walk.pending.pop() {
                walk.run(address, values);
            } else if let Some(pad) = walk.landing_pads.pop() {
                walk.jump(pad, RegisterValues::default());
            } else if !walk.follow_unresolved_jump() {
                break;
            }
        }
        Some(walk)
    }

    fn is_over(&mut self) -> bool {
        let (spent, [most, most_in_file]) = self.budget();
        let is_spent = self.steps > most || spent.get() > most_in_file;
        self.is_unreliable |= is_spent;
        is_spent
            || matches!(self.purpose, Purpose::Return(_)) && (self.can_return || self.is_unreliable)
    }

    fn budget(&self) -> (&'a Cell<u64>, [u64; 2]) {
        match self.purpose {
            Purpose::Sites => (&self.code.facts.steps, MOST_STEPS),
            _ => (&self.code.facts.unprobed_steps, MOST_UNPROBED_STEPS),
        }
    }

    fn spend(&mut self, steps: u64) {
        self.steps += steps;
        self.budget().0.update(|spent| spent + steps);
    }

    fn add_part(&mut self, range: Range<u64>) -> Option<Rc<Body>> {
        let body = Rc::new(self.code.body(range)?);
        self.spend((body.range.end - body.range.start) / 64);
        let entry = self.code.unwind_entry(body.range.start);
        self.landing_pads.extend(
            entry
                .and_then(|it| it.landing_pads(self.code.file))
                .unwrap_or_default(),
        );
        if let Some(tasks) = &self.code.conventions.tasks
            && self.purpose == Purpose::Sites
        {
            let resumes = |it: &Instruction| match it.flow {
                Flow::Call(Some(target)) => self
                    .code
                    .name_at(target)
                    .is_some_and(|name| &*name == tasks.recovery_call),
                _ => false,
            };
            self.landing_pads.extend(
                body.sweep(body.range.start)
                    .filter(resumes)
                    .map(|it| it.address),
            );
        }
        self.spend(self.landing_pads.len() as u64 / 16);
        self.parts.push(body.clone());
        Some(body)
    }

    fn known_part(&self, address: u64) -> Option<Rc<Body>> {
        self.parts
            .iter()
            .find(|it| it.range.contains(&address))
            .cloned()
    }

    fn part(&mut self, address: u64) -> Option<Rc<Body>> {
        self.known_part(address).or_else(|| {
            let range = self.code.function_around(address);
            self.add_part(range.filter(|_| self.parts.len() < MOST_PARTS)?)
        })
    }

    fn visit(&mut self, address: u64, values: RegisterValues) {
        // Charge for the stored values too, so that the work limit also bounds memory.
        self.spend(1 + values.count() as u64);
        let seen = self.seen.entry(address).or_default();
        if seen.contains(&values) {
            return;
        }
        match seen.get_mut(SEPARATE_PATHS) {
            Some(merged) => self
                .pending
                .extend(merged.merge(&values).then(|| (address, merged.clone()))),
            None => {
                seen.push(values.clone());
                self.pending.push((address, values));
            }
        }
    }

    fn jump(&mut self, target: u64, values: RegisterValues) {
        self.jump_targets.insert(target);
        let part = self.part(target).or_else(|| {
            self.spend(64);
            let has_room = self.parts.len() < MOST_PARTS;
            self.add_part(has_room.then(|| self.code.veneer_at(target))??)
        });
        match part {
            Some(_) => self.visit(target, values),
            None => self.can_return = true,
        }
    }

    /// Follows straight-line code up to the next control-flow instruction.
    fn run(&mut self, mut address: u64, mut values: RegisterValues) {
        let (code, Some(body)) = (self.code, self.known_part(address)) else {
            return;
        };
        while body.range.contains(&address) {
            self.spend(1);
            let known = self.instructions.get(&address).copied();
            let Some(it) = known.or_else(|| body.decode(address)) else {
                self.is_unreliable = true;
                return;
            };
            self.instructions.insert(address, it);
            let place = it
                .memory
                .and_then(|memory| values.locate(&memory, |it| code.is_address(it)));
            if let (Some(memory), Some((place, _))) = (it.memory, place)
                && code.layout().is_code(place)
            {
                self.uses.accessed.insert((place, memory.size));
            }
            self.note_stored_label(&it, &body, &values);
            if it.flow != Flow::Next {
                return self.follow_control_flow(&it, &body, values);
            }
            let taken = values.run(&it, |it| code.is_address(it));
            self.uses
                .taken
                .extend(taken.filter(|it| code.layout().is_code(*it)));
            if let (TrackedOperation::Load { to, .. }, Some((slot, false))) = (it.operation, place)
                && let Some(target) = code.layout().got_target(slot)
            {
                values.set(to, RegisterValue::Address(target));
            }
            address = it.end();
        }
        self.is_unreliable |= !self.run_off_end(&body, values);
    }

    /// Follows a path off the end of `body`, since assembly may fall through into the next
    /// function. Data mistaken for code does that too, so this returns false unless both sides have
    /// unwind entries.
    fn run_off_end(&mut self, body: &Body, values: RegisterValues) -> bool {
        let (code, end) = (self.code, body.range.end);
        let next = code
            .sweep(end)
            .take(64)
            .find(|it| !it.is_nop || code.name_at(it.address).is_some());
        let next = next.filter(|it| {
            [body.range.start, it.address]
                .iter()
                .all(|it| code.unwind_entry(*it).is_some())
        });
        next.map(|it| self.jump(it.address, values)).is_some()
    }

    fn follow_control_flow(&mut self, it: &Instruction, body: &Body, mut values: RegisterValues) {
        let machine = self.code.machine();
        match it.flow {
            Flow::Next | Flow::Trap => {}
            Flow::Return(_) => {
                // A retpoline returns from deeper in the stack, and does come back. Code that has
                // popped its return address does not return to its caller.
                self.can_return |= self.depth(&values).is_none_or(|depth| depth <= 0);
                self.exit(it, role::RETURN, &values);
            }
            Flow::Jump(target) => self.jump_or_leave(it, target, values),
            Flow::Branch(target, condition) => {
                values.forget(it.writes);
                let mut taken = values.clone();
                match condition {
                    Condition::Above => values.assume_not_above(),
                    Condition::NotAbove => taken.assume_not_above(),
                    Condition::Other => {}
                }
                self.jump_or_leave(it, target, taken);
                if !self.fall_through(it, body, values.clone()) && !self.run_off_end(body, values) {
                    self.can_return = true;
                }
            }
            Flow::Syscall => {
                values.forget(machine.mask(&["rax", "rcx", "r11", "x0"]));
                self.fall_through(it, body, values);
            }
            Flow::Call(target) => self.call(it, body, target, values),
            Flow::IndirectJump(register) => {
                let loaded = || values.loaded(&it.memory?, false, |it| self.code.is_address(it));
                let target = register.map_or_else(loaded, |it| values.get(it));
                self.jump_indirectly(it, target, values);
            }
        }
    }

    /// Continues after a call, a syscall or a conditional branch. Returns false if the function
    /// ends there.
    fn fall_through(&mut self, it: &Instruction, body: &Body, values: RegisterValues) -> bool {
        let next = body.sweep(it.end()).take(64).find(|it| !it.is_nop);
        let padding = it.end()..=next.map_or(it.end(), |it| it.address);
        let has_ended = next.is_none()
            && body.sweep(it.end()).take(64).last().unwrap_or(*it).end() >= body.range.end;
        if !has_ended && self.data.range(padding.clone()).next().is_none() {
            if self.depth(&values) == Some(0) {
                self.frameless_fallthroughs
                    .extend([*padding.start(), *padding.end()]);
            }
            self.visit(it.end(), values);
        }
        !has_ended
    }

    /// The stack pointer's offset from its value at the entry, if that is known.
    fn depth(&self, values: &RegisterValues) -> Option<i64> {
        match values.get(self.code.machine().sp())? {
            RegisterValue::Stack(depth) => Some(depth),
            _ => None,
        }
    }

    fn exit(&mut self, it: &Instruction, role: u16, values: &RegisterValues) {
        let link = match it.flow {
            Flow::Return(register) => register,
            _ => self.code.machine().link(),
        };
        let link = link.and_then(|it| values.get(it));
        if self.depth(values).is_none_or(|depth| depth == 0)
            && link != Some(RegisterValue::InnerReturnAddress)
        {
            self.exits.insert(it.address, role);
        }
    }

    fn jump_or_leave(&mut self, it: &Instruction, target: u64, values: RegisterValues) {
        let code = self.code;
        if self.known_part(target).is_some() || !code.is_plt_stub(target) {
            self.is_unreliable |= !code.is_code(target);
            return self.jump(target, values);
        }
        let wants_own = self.purpose == Purpose::Sites && self.parts.len() < MOST_PARTS;
        // Resolving a stub takes a pass over all symbols.
        self.spend(if wants_own && !self.stubs.contains_key(&target) {
            1 << 12
        } else {
            0
        });
        let own = wants_own.then(|| {
            *self
                .stubs
                .entry(target)
                .or_insert_with(|| code.local_target_of_stub(target))
        });
        if let Some(own) = own.flatten() {
            return self.jump(own, values);
        }
        self.can_return |= !self.is_noreturn_stub(target);
        if !matches!(it.flow, Flow::Branch(..)) {
            self.exit(it, role::TAIL_CALL, &values);
        }
    }
}
