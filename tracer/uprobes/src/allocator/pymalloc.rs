//! Finds where CPython takes a block from a pool, gives one back, and creates an object.
//!
//! Optimised builds inline all three into hundreds of functions and have no symbols for them, so
//! probes on functions would miss most objects. Instead each copy is recognised by what it does to
//! a pool's header. This is done only for x86-64.

use std::{collections::BTreeMap, ops::Range};

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use object::elf::EM_X86_64;
use rtrace_ebpf::{
    heap::{
        operation::{BLOCK, CREATE_OBJECT, OPEN_POOL, TAKE_FROM_POOL},
        pool,
    },
    uprobe::ValueSource,
};

use super::stretch::{Place, Step, Value, trace};
use crate::{registers, sites::Code};
use rtrace_stacks::elf::{Elf, look_up};

/// The order in which to attach the probes: no block is seen to be taken before its return can be.
const OPERATIONS: [u64; 4] = [BLOCK, TAKE_FROM_POOL, OPEN_POOL, CREATE_OBJECT];
/// How many instructions apart the parts of one copy may be.
const NEAR: usize = 12;
/// Limits for a file that only pretends to be CPython. Real builds have a few hundred sites.
const MOST_SITES: usize = 2000;
const MOST_CODE: u64 = 64 << 20;
const LONGEST_FUNCTION: u64 = 1 << 20;
/// A dict's table of keys is no object, but it has a reference count and a free list too. These are
/// the offset, size and value of the stores that show a new one: its version or its count of
/// entries, from Python 3.11 and before it.
const NEW_KEYS: [(u64, usize, u64); 3] = [(12, 4, 0), (24, 8, 0), (32, 8, 0)];
/// How far into its block an object begins, if it has a header for the garbage collector.
const OBJECT_OFFSETS: [u64; 2] = [16, 32];
/// Before Python 3.11, the offset of the indexes of a table of keys. They begin as all ones.
const OLD_KEY_INDEXES: u64 = 40;

/// The sites that have the same operation and read the same registers.
pub struct ProbeGroup {
    pub operation: u64,
    pub address: ValueSource,
    pub size: ValueSource,
    pub sites: Vec<u64>,
}

struct Match {
    operation: u64,
    /// The registers with the address and, for a pool, the size class.
    registers: [Register; 2],
    site: u64,
    /// A later branch at which the registers are the same. The kernel emulates a branch, which
    /// costs a quarter as much as stepping over any other instruction.
    branch: Option<u64>,
}

/// A variable's offset, and what that is added to: 0, or the pointer in a slot of the global offset
/// table. The slot's address is `None` if the code did not show it.
#[derive(Clone, Copy)]
struct Variable {
    slot: Option<u64>,
    offset: u64,
}

/// The code of `_Py_NewReference`, if the file is CPython.
pub fn new_reference_function(elf: &Elf) -> Option<Range<u64>> {
    look_up(elf, "_Py_NewReference")
}

/// `None` unless every operation was found, and every site can take a breakpoint.
pub fn probes(code: Code<'_>, new_reference: Range<u64>) -> Option<Vec<ProbeGroup>> {
    (code.file.machine == EM_X86_64).then_some(())?;
    let tracer = tracer_variable(&trace(&decode(code.file, &new_reference)))?;
    let (mut found, mut targets, mut budget) = (Vec::new(), Vec::new(), MOST_CODE);
    for function in code.compiled_functions() {
        budget = budget.checked_sub(function.end.saturating_sub(function.start))?;
        let instructions = decode(code.file, &function);
        let jumps = instructions.iter().map(Instruction::near_branch_target);
        targets.extend(jumps.filter(|target| *target != 0));
        let mut matches = Vec::new();
        for stretch in instructions.split_inclusive(ends_stretch) {
            if stretch.iter().any(may_be_part_of_match) {
                let steps = trace(stretch);
                matches.extend((0..steps.len()).filter_map(|at| match_at(&steps, at, tracer)));
            }
            matches.extend(frees_across_jump(stretch, &instructions, tracer));
        }
        matches.sort_by_key(|it| it.site);
        matches.dedup_by_key(|it| (it.site, it.operation));
        found.extend((!matches.is_empty()).then_some((function, matches)));
    }
    (found.iter().map(|it| it.1.len()).sum::<usize>() <= MOST_SITES).then_some(())?;
    targets.sort_unstable();
    let mut groups = BTreeMap::<_, Vec<u64>>::new();
    for (function, matches) in found {
        let is_safe = code.inner_sites(function)?;
        for it in matches {
            let next_target = targets.get(targets.partition_point(|target| *target <= it.site));
            let is_only_way = |branch: &u64| next_target.is_none_or(|target| target > branch);
            let mut choices = it.branch.filter(is_only_way).into_iter().chain([it.site]);
            let site = choices.find(|site| is_safe(*site))?;
            let rank = OPERATIONS.iter().position(|op| *op == it.operation)?;
            groups.entry((rank, it.registers)).or_default().push(site);
        }
    }
    let is_found = |rank| groups.keys().any(|key| key.0 == rank);
    (0..OPERATIONS.len()).all(is_found).then_some(())?;
    let source = |register: Register| match register {
        Register::None => Some(registers::constant(0)),
        _ => registers::named(&format!("{register:?}").to_lowercase()),
    };
    let group = |((rank, [address, size]), sites): ((usize, [Register; 2]), _)| {
        Some(ProbeGroup {
            operation: OPERATIONS[rank],
            address: source(address)?,
            size: source(size)?,
            sites,
        })
    };
    groups.into_iter().map(group).collect()
}

fn decode(elf: &Elf, function: &Range<u64>) -> Vec<Instruction> {
    let len = function.end.saturating_sub(function.start);
    let bytes = elf.read_loaded(function.start, len.min(LONGEST_FUNCTION));
    let bytes = bytes.unwrap_or_default();
    let decoder = Decoder::with_ip(64, &bytes, function.start, DecoderOptions::NONE);
    decoder.into_iter().collect()
}

fn ends_stretch(it: &Instruction) -> bool {
    !matches!(
        it.flow_control(),
        FlowControl::Next
            | FlowControl::ConditionalBranch
            | FlowControl::Call
            | FlowControl::IndirectCall
    )
}

/// The copies that give a block back, and then jump to code that they share with another copy to
/// update the pool's count.
fn frees_across_jump(
    stretch: &[Instruction],
    function: &[Instruction],
    tracer: Variable,
) -> Vec<Match> {
    let last = &stretch[stretch.len().saturating_sub(NEAR)..];
    let links_block = |it: &Instruction| {
        it.op0_kind() == OpKind::Memory && it.memory_displacement64() == pool::FREE_BLOCK
    };
    let jump = last.last().filter(|it| it.is_jmp_short_or_near());
    let target = jump
        .filter(|_| last.iter().any(links_block))
        .and_then(|it| {
            let found = function.binary_search_by_key(&it.near_branch_target(), Instruction::ip);
            function[found.ok()?..].split_inclusive(ends_stretch).next()
        });
    let Some(shared) = target else {
        return Vec::new();
    };
    let steps = trace(&[last, &shared[..shared.len().min(NEAR)]].concat());
    let matches = (0..last.len()).filter_map(|at| match_at(&steps, at, tracer));
    matches.filter(|it| it.operation == BLOCK).collect()
}

/// A quick test. Every match writes a pool's count of blocks, or a reference count.
fn may_be_part_of_match(it: &Instruction) -> bool {
    it.op0_kind() == OpKind::Memory
        && it.memory_displacement64() == 0
        && (matches!(it.memory_size().size(), 4 | 16)
            || it.try_immediate(1).is_ok_and(|it| it == 1))
}

/// The variable that says whether tracemalloc is on. Code that creates an object tests it, and
/// `_Py_NewReference` does so at its first branch.
fn tracer_variable(steps: &[Step]) -> Option<Variable> {
    let before_branch = &steps[..steps.iter().position(Step::is_branch)?];
    let read = before_branch.iter().filter(|it| it.stored.is_none());
    variable(steps, read.filter_map(|it| it.place).next_back()?)
}

fn variable(steps: &[Step], place: Place) -> Option<Variable> {
    let (slot, base) = match (place.base, origin(steps, place.base)) {
        (Value::Constant(base), _) => (Some(0), base),
        (_, Some(slot)) if slot.base == Value::Constant(0) => (Some(slot.offset), 0),
        _ => (None, 0),
    };
    let offset = base.checked_add(place.offset)?;
    Some(Variable { slot, offset })
}

/// Where `value` was loaded from.
fn origin(steps: &[Step], value: Value) -> Option<Place> {
    match value {
        Value::Loaded(index) => steps[index].place,
        _ => None,
    }
}

/// Recognises the operation whose characteristic store is at `steps[at]`.
fn match_at(steps: &[Step], at: usize, tracer: Variable) -> Option<Match> {
    let step = &steps[at];
    let (place, stored) = (step.place?, step.stored?);
    let near = &steps[at.saturating_sub(NEAR)..steps.len().min(at + NEAR)];
    let field = |base, offset, size| Some(Place { base, offset, size });
    let stored_near = |place| {
        let stores = near.iter().filter(move |it| it.place == place);
        stores.filter_map(|it| it.stored)
    };
    let base_register = step.instruction.memory_base();
    base_register.is_gpr64().then_some(())?;
    let is_one = stored == Value::Constant(1);
    if (place.offset, place.size) == (pool::FREE_BLOCK, 8) {
        let mut counts = stored_near(field(place.base, pool::USED_BLOCKS, 4));
        counts.find(|it| !matches!(it, Value::Constant(_)))?;
        let is_first_free = |value| origin(steps, value) == Some(place);
        // `*block = pool->freeblock; pool->freeblock = block`. The compiler may reach the block from
        // the object inside it.
        let is_block = |it: Place| {
            it.size == 8
                && ((it.base, it.offset) == (stored, 0)
                    || OBJECT_OFFSETS.contains(&it.offset.wrapping_neg()))
        };
        let linking = near.iter().filter(|it| it.place.is_some_and(is_block));
        if linking.filter_map(|it| it.stored).any(is_first_free) {
            return Some(matched(steps, at, BLOCK, step.instruction.op1_register()));
        }
        // `block = pool->freeblock; pool->freeblock = *block`
        let block = origin(steps, stored).filter(|it| it.offset == 0 && is_first_free(it.base))?;
        let register = step.register_with(block.base)?;
        Some(matched(steps, at, TAKE_FROM_POOL, register))
    } else if is_one && (place.offset, place.size) == (pool::USED_BLOCKS, 4) {
        // `pool->ref.count = 1; if (pool->szidx == class)`
        let branch = at + steps[at..].iter().take(NEAR).position(Step::is_branch)?;
        let is_compare = |it: &&Step| it.instruction.mnemonic() == Mnemonic::Cmp;
        let compare = steps[..branch].iter().rev().take(NEAR).find(is_compare)?;
        let old_class = field(place.base, pool::SIZE_CLASS, 4);
        let operands = [0, 1].map(|index| compare.instruction.op_register(index));
        let is_old = |register| match compare.value_of(register) {
            Some(value) => origin(steps, value) == old_class,
            None => compare.place == old_class,
        };
        let class = operands[1 - operands.into_iter().position(is_old)?];
        let at_branch = |value| steps[branch].register_with(value);
        Some(Match {
            operation: OPEN_POOL,
            registers: [at_branch(place.base)?, at_branch(compare.value_of(class)?)?],
            site: steps[branch].instruction.ip(),
            branch: None,
        })
    } else if is_one && (place.offset, place.size) == (0, 8) {
        // A slot that was loaded long before is not known. A large offset is evidence enough.
        let is_tracer = |it: Variable| {
            it.offset == tracer.offset
                && it.slot.map_or(it.offset > 0xff, |_| it.slot == tracer.slot)
        };
        let mut read = near.iter().filter_map(|it| variable(steps, it.place?));
        let is_stored = |(offset, size, value)| {
            stored_near(field(place.base, offset, size)).any(|it| it == Value::Constant(value))
        };
        (read.any(is_tracer) || NEW_KEYS.into_iter().any(is_stored))
            .then(|| matched(steps, at, CREATE_OBJECT, base_register))
    } else if (place.offset, stored) == (OLD_KEY_INDEXES, Value::Constant(u64::MAX)) {
        // The table's reference count and its size are set by one vector instruction.
        stored_near(field(place.base, 0, 16)).next()?;
        Some(matched(steps, at, CREATE_OBJECT, base_register))
    } else {
        None
    }
}

fn matched(steps: &[Step], at: usize, operation: u64, register: Register) -> Match {
    let value = steps[at].value_of(register);
    let kept = steps[at..].iter().take(NEAR);
    let mut kept = kept.take_while(|it| it.value_of(register) == value);
    let next_flow = kept.find(|it| it.instruction.flow_control() != FlowControl::Next);
    Match {
        operation,
        registers: [register, Register::None],
        site: steps[at].instruction.ip(),
        branch: next_flow
            .filter(|it| it.is_branch())
            .map(|it| it.instruction.ip()),
    }
}
