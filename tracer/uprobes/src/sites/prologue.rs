//! Follows the arguments through a function's first instructions, to the stack slots in which the
//! function keeps them. DWARF often gives only such a slot, which is still empty at the entry.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};

use super::{
    code::Code,
    instruction::{Flow, Instruction, RegisterNumber, TrackedOperation},
    machine::Machine,
};

/// How many bytes of a function are followed.
const LONGEST_PROLOGUE: u64 = 2048;
/// A large frame is allocated in steps of this size, so that each page is touched.
const STACK_PROBE_STEP: i64 = 4096;

/// Where a value was at the function's entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Incoming {
    Register(RegisterNumber),
    /// At this offset from the stack pointer.
    Stack(i64),
}

/// What a register or a stack slot holds.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    Unknown,
    /// This many low bytes of an incoming value.
    Incoming(Incoming, u8),
    /// The stack pointer at the entry, plus this.
    StackAddress(i64),
}

impl Content {
    fn low_bytes(self, count: u8) -> Self {
        match self {
            Self::Incoming(from, bytes) => Self::Incoming(from, bytes.min(count)),
            _ if count == 8 => self,
            _ => Self::Unknown,
        }
    }

    fn stack_address(self) -> Option<i64> {
        match self {
            Self::StackAddress(offset) => Some(offset),
            _ => None,
        }
    }
}

/// What an instruction does with general registers, beyond what [`TrackedOperation`] tells.
enum Transfer {
    /// Copies this many low bytes.
    Copy(RegisterNumber, RegisterNumber, u8),
    /// Stores these registers side by side. `None` is for any other value.
    Store(Vec<Option<RegisterNumber>>),
    Push(Option<RegisterNumber>),
    Other,
}

pub struct Prologue {
    machine: Machine,
    registers: [Content; 32],
    written: u32,
    /// The stores to the stack, in order. Offsets are from the stack pointer at the entry.
    stores: Vec<(Range<i64>, Content)>,
    /// The stack pointer when the frame was complete. `None` until then.
    frame_sp: Option<Content>,
    frame_pointer: Option<i64>,
    /// The address after the last instruction that ran before the frame was complete.
    pub end: u64,
}

impl Code<'_> {
    /// Follows `function` up to its first jump.
    pub fn prologue(self, function: Range<u64>) -> Prologue {
        let machine = self.machine();
        let mut state = Prologue {
            machine,
            registers: std::array::from_fn(|it| Content::Incoming(Incoming::Register(it as u8), 8)),
            written: 0,
            stores: Vec::new(),
            frame_sp: None,
            frame_pointer: None,
            end: function.start,
        };
        state.registers[usize::from(machine.sp())] = Content::StackAddress(0);
        let Some(body) = self.body(function.clone()) else {
            return state;
        };
        let start = function.start;
        let bytes = self
            .file
            .read_loaded(start, LONGEST_PROLOGUE)
            .unwrap_or_default();
        let saved = machine.callee_saved(self.conventions);
        for it in body.sweep(start) {
            let Some(bytes) = bytes.get((it.address - start) as usize..(it.end() - start) as usize)
            else {
                break;
            };
            if state.frame_sp.is_none() {
                state.end = it.end();
            }
            match it.flow {
                Flow::Next => state.run(&it, bytes, saved),
                Flow::Call(_) => {
                    state.end_frame();
                    state.forget(!saved);
                }
                // Go begins by checking that the stack has room for the frame.
                Flow::Branch(..)
                    if self.conventions.tasks.is_some() && !state.writes(machine.sp()) => {}
                // A loop may be one that allocates a large frame page by page.
                Flow::Branch(target, _) if target <= it.address => break,
                _ => {
                    // Some functions make their frame only on the paths that need one.
                    let moves_sp = |it: Instruction| {
                        it.flow == Flow::Next && it.writes >> machine.sp() & 1 != 0
                    };
                    if state.sp() != Content::StackAddress(0) || !body.sweep(start).any(moves_sp) {
                        state.end_frame();
                    }
                    break;
                }
            }
        }
        // A frame from which calls are made is aligned. If this one is not, it includes the padding
        // for some call's arguments.
        let is_odd = |sp| (machine.frame_address().wrapping_sub(sp)) % 16 != 0;
        if state.frame_register(machine.sp()).is_some_and(is_odd)
            && body.sweep(start).any(|it| matches!(it.flow, Flow::Call(_)))
        {
            state.frame_sp = None;
        }
        state
    }
}

impl Prologue {
    pub fn writes(&self, register: RegisterNumber) -> bool {
        self.written >> register & 1 != 0
    }

    /// The stack pointer or the frame pointer after the prologue, as an offset from the stack
    /// pointer at the entry.
    pub fn frame_register(&self, register: RegisterNumber) -> Option<i64> {
        if register == self.machine.sp() {
            return self.frame_sp?.stack_address();
        }
        let is_frame_pointer = self.machine.frame_registers() >> register & 1 != 0;
        self.frame_pointer.filter(|_| is_frame_pointer)
    }

    /// The incoming value that is the first thing stored in the `width` bytes at `offset`.
    pub fn first_stored(&self, offset: i64, width: u8) -> Option<Incoming> {
        match self.stores_to(offset, width).next()? {
            Content::Incoming(from, bytes) if bytes >= width => Some(from),
            _ => None,
        }
    }

    /// What each store that touched these bytes put at `offset`.
    fn stores_to(&self, offset: i64, width: u8) -> impl DoubleEndedIterator<Item = Content> {
        let end = offset.saturating_add(width.into());
        let touching =
            (self.stores.iter()).filter(move |(it, _)| it.start < end && offset < it.end);
        touching.map(move |(range, content)| match range.start == offset {
            true => *content,
            false => Content::Unknown,
        })
    }

    fn get(&self, register: RegisterNumber) -> Content {
        self.registers[usize::from(register % 32)]
    }

    fn sp(&self) -> Content {
        self.get(self.machine.sp())
    }

    fn end_frame(&mut self) {
        self.frame_sp = self.frame_sp.or(Some(self.sp()));
    }

    fn forget(&mut self, registers: u32) {
        for (number, content) in self.registers.iter_mut().enumerate() {
            if registers >> number & 1 != 0 {
                *content = Content::Unknown;
            }
        }
    }

    /// `saved` has a bit for each register that the function must preserve.
    fn run(&mut self, it: &Instruction, bytes: &[u8], saved: u32) {
        let (sp, is_x86) = (self.machine.sp(), self.machine == Machine::X86);
        let transfer = match self.machine {
            Machine::X86 => x86_transfer(bytes),
            Machine::Arm64 => arm64_transfer(it, bytes),
        };
        let slot = it
            .memory
            .filter(|it| it.index.is_none())
            .and_then(|memory| {
                let base = self.get(memory.base?).stack_address()?;
                Some((base.checked_add(memory.displacement)?, memory))
            });
        let is_saved = |content| {
            matches!(content, Content::Incoming(Incoming::Register(it), 8)
                if saved >> it & 1 != 0 || Some(it) == self.machine.link())
        };
        let mut ends_frame = false;
        match (&transfer, slot) {
            // LLVM allocates 8 bytes by pushing `rax`. Any other value is an argument for a call.
            (Transfer::Push(Some(0)), _) if !self.writes(0) => ends_frame = true,
            (Transfer::Push(Some(from)), _) if is_saved(self.get(*from)) => {}
            (Transfer::Push(_), _) => self.end_frame(),
            (_, Some((mut offset, memory))) if memory.is_store => {
                let stored = match &transfer {
                    Transfer::Store(registers) => &registers[..],
                    _ => &[None],
                };
                let size = memory.size / stored.len() as u8;
                for from in stored {
                    let content = from.map_or(Content::Unknown, |it| self.get(it));
                    ends_frame |= matches!(content, Content::Incoming(..)) && !is_saved(content);
                    let end = offset.saturating_add(size.into());
                    self.stores.push((offset..end, content.low_bytes(size)));
                    offset = end;
                }
            }
            _ => {}
        }
        let assigned = match (transfer, it.operation, slot) {
            (Transfer::Copy(to, from, bytes), ..) => Some((to, self.get(from).low_bytes(bytes))),
            (_, TrackedOperation::Offset { to, from, by }, _) => {
                if to == sp && by > 0 {
                    self.end_frame();
                }
                // On x86 the frame is complete once its local variables have been allocated.
                ends_frame |= is_x86 && to == sp && it.memory.is_none() && by != -STACK_PROBE_STEP;
                match self.get(from) {
                    Content::StackAddress(at) => {
                        Some((to, Content::StackAddress(at.wrapping_add(by))))
                    }
                    content => (by == 0).then_some((to, content)),
                }
            }
            (_, TrackedOperation::Load { to, .. }, Some((offset, memory))) => {
                let is_callers = offset >= self.machine.frame_address();
                let passed = is_callers.then_some(Content::Incoming(Incoming::Stack(offset), 8));
                let content = self.stores_to(offset, memory.size).next_back().or(passed);
                content.map(|it| (to, it.low_bytes(memory.size)))
            }
            _ => None,
        };
        self.forget(it.writes);
        self.written |= it.writes;
        if let Some((to, content)) = assigned {
            self.registers[usize::from(to % 32)] = content;
            if to != sp && self.machine.frame_registers() >> to & 1 != 0 {
                self.frame_pointer = self.frame_pointer.or(content.stack_address());
            }
        }
        if ends_frame {
            self.end_frame();
        }
    }
}

fn x86_transfer(bytes: &[u8]) -> Transfer {
    let it = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    let is_high_byte = |it| {
        matches!(
            it,
            Register::AH | Register::BH | Register::CH | Register::DH
        )
    };
    let number = |it: Register| {
        (it.is_gpr() && !is_high_byte(it)).then(|| it.full_register().number() as RegisterNumber)
    };
    let (first, second) = (it.op0_register(), it.op1_register());
    match (it.mnemonic(), number(first), number(second)) {
        (Mnemonic::Push, from, _) => Transfer::Push(from),
        (Mnemonic::Mov, _, from) if it.op0_kind() == OpKind::Memory => Transfer::Store(vec![from]),
        (
            Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd,
            Some(to),
            Some(from),
        ) if second.size() < 8 => Transfer::Copy(to, from, second.size() as u8),
        // A `bool` is masked before it is stored.
        (Mnemonic::And, Some(to), _) if it.try_immediate(1).is_ok_and(|it| it == 1) => {
            Transfer::Copy(to, to, 1)
        }
        _ => Transfer::Other,
    }
}

fn arm64_transfer(it: &Instruction, bytes: &[u8]) -> Transfer {
    let word = u32::from_le_bytes(bytes.try_into().unwrap_or_default());
    // In the fields that are read here, register 31 is the zero register.
    let register = |from: u32| Some((word >> from & 31) as RegisterNumber).filter(|it| *it != 31);
    let is_general_store = it.memory.is_some_and(|it| it.is_store) && word >> 26 & 1 == 0;
    // `and` with a mask of low bits, and the bit field moves that extend a narrow value.
    let is_extension =
        [0x1200_0000, 0x1300_0000, 0x5300_0000, 0x9340_0000].contains(&(word & 0xffff_0000));
    match (it.operation, register(0), register(5)) {
        _ if is_general_store && word & 0x3a00_0000 == 0x2800_0000 => {
            Transfer::Store(vec![register(0), register(10)])
        }
        _ if is_general_store
            && word & 0x3a00_0000 == 0x3800_0000
            && it.writes & !(1 << 31) == 0 =>
        {
            Transfer::Store(vec![register(0)])
        }
        (TrackedOperation::Extend { to, from, .. }, ..) => Transfer::Copy(to, from, 4),
        (_, Some(to), Some(from)) if is_extension => match (word >> 10 & 63) + 1 {
            // A `bool` is masked before it is stored.
            1 if word >> 24 == 0x12 => Transfer::Copy(to, from, 1),
            bits @ (8 | 16 | 32) => Transfer::Copy(to, from, bits as u8 / 8),
            _ => Transfer::Other,
        },
        _ => Transfer::Other,
    }
}
