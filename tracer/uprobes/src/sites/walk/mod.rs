//! Follows every path from a function's entry, to find the instructions that can run.
//!
//! Bytes that no path reaches may be data. A path ends at a trap, and at a call that cannot return.
//! Since not every such call is known, a `ret` counts only where the stack is as it was at the
//! entry, and a path does not go on from a call into bytes that are read as data.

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
    instruction::{Condition, Flow, Instruction, Operation},
    values::{TableEntry, Value, Values},
};

/// How many functions one may lead to by jumps: its cold part, and those that it calls last.
const MOST_PARTS: usize = 64;
/// So many paths to one place are followed each by itself. Further ones are merged.
const SEPARATE_PATHS: usize = 3;
/// For one function, and for all in a file. A step is about one instruction followed.
const MOST_STEPS: [u64; 2] = [1 << 22, 1 << 29];
/// The same for functions that are only looked into for another's sake.
const MOST_SIDE_STEPS: [u64; 2] = [1 << 18, 1 << 26];

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Sites,
    /// To learn what another function reads.
    Uses,
    /// To learn whether a call, so many levels down, can return.
    Return(u8),
}

pub struct Walk<'a> {
    code: Code<'a>,
    purpose: Purpose,
    /// A path does not run into these addresses from a call, a syscall or a branch that is not taken.
    data: BTreeSet<u64>,
    pending: Vec<(u64, Values)>,
    /// Where execution resumes after an exception, or after a recovered panic.
    landing_pads: Vec<u64>,
    seen: FxHashMap<u64, Vec<Values>>,
    tables: FxHashMap<TableEntry, Rc<[u64]>>,
    stubs: FxHashMap<u64, Option<u64>>,
    /// By indirect jump: the registers there, or `None` once it is known where it goes.
    open_jumps: BTreeMap<u64, Option<Values>>,
    /// The same for jumps that look like tail calls.
    tail_jumps: BTreeMap<u64, Option<Values>>,
    /// It may have put an address within itself in memory, to jump there later.
    stores_label: bool,
    steps: u64,
    can_return: bool,
    /// The function itself is the first.
    pub parts: Vec<Rc<Body>>,
    pub instructions: BTreeMap<u64, Instruction>,
    /// Where a call of the function ends, each with its role.
    pub exits: BTreeMap<u64, u16>,
    /// The targets of its jumps.
    pub entered: BTreeSet<u64>,
    /// Where it goes on, with nothing on the stack, after a call, a syscall or a branch not taken.
    /// A `ret` there needs no epilogue, so data could pass for one.
    pub bare_continuations: BTreeSet<u64>,
    pub uses: CodeUses,
    /// A path leads to bytes that are no instruction, or out of the function, or is too long.
    pub is_lost: bool,
}

impl<'a> Walk<'a> {
    /// `None` if `function` is not in the file's code.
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
            open_jumps: BTreeMap::new(),
            tail_jumps: BTreeMap::new(),
            stores_label: false,
            steps: 0,
            can_return: false,
            parts: Vec::new(),
            instructions: BTreeMap::new(),
            exits: BTreeMap::new(),
            entered: BTreeSet::new(),
            bare_continuations: BTreeSet::new(),
            uses: CodeUses::default(),
            is_lost: false,
        };
        walk.add_part(function)?;
        let mut values = Values::default();
        values.set(code.machine().sp(), Value::Stack(0));
        walk.visit(start, values);
        while !walk.is_over() {
            if let Some((address, values)) = walk.pending.pop() {
                walk.run(address, values);
            } else if let Some(pad) = walk.landing_pads.pop() {
                walk.jump(pad, Values::default());
            } else if !walk.follow_open_jump() {
                break;
            }
        }
        Some(walk)
    }

    fn is_over(&mut self) -> bool {
        let (spent, [most, most_in_file]) = self.budget();
        let is_spent = self.steps > most || spent.get() > most_in_file;
        self.is_lost |= is_spent;
        is_spent || matches!(self.purpose, Purpose::Return(_)) && (self.can_return || self.is_lost)
    }

    fn budget(&self) -> (&'a Cell<u64>, [u64; 2]) {
        match self.purpose {
            Purpose::Sites => (&self.code.facts.steps, MOST_STEPS),
            _ => (&self.code.facts.side_steps, MOST_SIDE_STEPS),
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

    fn visit(&mut self, address: u64, values: Values) {
        // The steps bound memory too.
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

    fn jump(&mut self, target: u64, values: Values) {
        self.entered.insert(target);
        let part = self.part(target).or_else(|| {
            self.spend(64);
            let has_room = self.parts.len() < MOST_PARTS;
            self.add_part(has_room.then(|| self.code.nameless_piece(target))??)
        });
        match part {
            Some(_) => self.visit(target, values),
            None => self.can_return = true,
        }
    }

    /// Follows straight code, up to the next instruction that may go elsewhere.
    fn run(&mut self, mut address: u64, mut values: Values) {
        let (code, Some(body)) = (self.code, self.known_part(address)) else {
            return;
        };
        while body.range.contains(&address) {
            self.spend(1);
            let known = self.instructions.get(&address).copied();
            let Some(it) = known.or_else(|| body.decode(address)) else {
                self.is_lost = true;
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
                return self.leave(&it, &body, values);
            }
            let taken = values.run(&it, |it| code.is_address(it));
            self.uses
                .taken
                .extend(taken.filter(|it| code.layout().is_code(*it)));
            if let (Operation::Load { to, .. }, Some((slot, false))) = (it.operation, place)
                && let Some(target) = code.layout().code_behind(slot)
            {
                values.set(to, Value::Address(target));
            }
            address = it.end();
        }
        self.is_lost |= !self.fall_out_of(&body, values);
    }

    /// Assembly may run on into the next function. Data that is taken for code does so too, but has
    /// no unwind entry.
    fn fall_out_of(&mut self, body: &Body, values: Values) -> bool {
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

    fn leave(&mut self, it: &Instruction, body: &Body, mut values: Values) {
        let machine = self.code.machine();
        match it.flow {
            Flow::Next | Flow::Trap => {}
            Flow::Return(_) => {
                // A retpoline returns from deeper in the stack. Code that has dropped its return
                // address does not come back to its caller.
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
                if !self.go_on(it, body, values.clone()) && !self.fall_out_of(body, values) {
                    self.can_return = true;
                }
            }
            Flow::Syscall => {
                values.forget(machine.mask(&["rax", "rcx", "r11", "x0"]));
                self.go_on(it, body, values);
            }
            Flow::Call(target) => self.call(it, body, target, values),
            Flow::IndirectJump(register) => {
                let loaded = || values.loaded(&it.memory?, false, |it| self.code.is_address(it));
                let target = register.map_or_else(loaded, |it| values.get(it));
                self.jump_indirectly(it, target, values);
            }
        }
    }

    /// Goes past an instruction that may not come back. Returns `false` if the function ends there.
    fn go_on(&mut self, it: &Instruction, body: &Body, values: Values) -> bool {
        let next = body.sweep(it.end()).take(64).find(|it| !it.is_nop);
        let padding = it.end()..=next.map_or(it.end(), |it| it.address);
        let has_ended = next.is_none()
            && body.sweep(it.end()).take(64).last().unwrap_or(*it).end() >= body.range.end;
        if !has_ended && self.data.range(padding.clone()).next().is_none() {
            if self.depth(&values) == Some(0) {
                self.bare_continuations
                    .extend([*padding.start(), *padding.end()]);
            }
            self.visit(it.end(), values);
        }
        !has_ended
    }

    /// How far the stack pointer is from where it was at the entry.
    fn depth(&self, values: &Values) -> Option<i64> {
        match values.get(self.code.machine().sp())? {
            Value::Stack(depth) => Some(depth),
            _ => None,
        }
    }

    fn exit(&mut self, it: &Instruction, role: u16, values: &Values) {
        let link = match it.flow {
            Flow::Return(register) => register,
            _ => self.code.machine().link(),
        };
        let link = link.and_then(|it| values.get(it));
        if self.depth(values).is_none_or(|depth| depth == 0) && link != Some(Value::InnerLink) {
            self.exits.insert(it.address, role);
        }
    }

    fn jump_or_leave(&mut self, it: &Instruction, target: u64, values: Values) {
        let code = self.code;
        if self.known_part(target).is_some() || !code.is_stub(target) {
            self.is_lost |= !code.is_code(target);
            return self.jump(target, values);
        }
        let wants_own = self.purpose == Purpose::Sites && self.parts.len() < MOST_PARTS;
        // To look a stub up takes a pass over all symbols.
        self.spend(if wants_own && !self.stubs.contains_key(&target) {
            1 << 12
        } else {
            0
        });
        let own = wants_own.then(|| {
            *self
                .stubs
                .entry(target)
                .or_insert_with(|| code.own_function_behind(target))
        });
        if let Some(own) = own.flatten() {
            return self.jump(own, values);
        }
        self.can_return |= !self.is_fatal_stub(target);
        if !matches!(it.flow, Flow::Branch(..)) {
            self.exit(it, role::TAIL_CALL, &values);
        }
    }
}
