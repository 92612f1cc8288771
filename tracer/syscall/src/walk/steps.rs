//! Walks fields, and emits the steps that capture what they point to.

use rtrace_ebpf::plan::{op, register, step_flag};

use crate::{
    compiler::{Compiler, Register},
    phase::CallPhase,
    row::with_registers,
    types::{Field, Flow, Len, PlanPosition, Pointee, Returns, Show, Switch, Type},
};
use rtrace_model::{Content, limits};

impl Compiler<'_> {
    /// Returns a register that holds the `size`-byte number at `frame`.
    pub fn fetch(&mut self, frame: PlanPosition, size: usize) -> Register {
        match frame {
            PlanPosition::Argument(register) => register,
            PlanPosition::Memory {
                base,
                parent,
                offset,
                ..
            } => self.load(base, parent + offset, size),
        }
    }

    pub fn address(&mut self, frame: PlanPosition) -> Register {
        self.fetch(frame, self.abi.word())
    }

    /// Returns a register that holds `len`. It may be an argument's register, so do not modify it.
    pub fn len(&mut self, len: Len, frame: PlanPosition) -> Register {
        match (len, frame) {
            (Len::Fixed(len), _) => self.constant(len.into()),
            (Len::Arg(register), _) => register,
            (Len::Int(register), _) => self.low_half(register),
            (Len::Result, _) => register::RESULT,
            (Len::ResultUpTo(room), _) => {
                let len = self.duplicate(register::RESULT);
                self.emit(op::MIN, len, room, 0);
                len
            }
            (Len::Behind(pointer), _) => {
                let len = self.load(pointer, 0, 4);
                self.emit(op::MIN, len, Self::ROOM, 0);
                len
            }
            (Len::Own(offset), _) => {
                let address = self.address(frame);
                self.copy_fixed(address, usize::from(offset) + 4);
                self.load(address, offset.into(), 4)
            }
            (Len::Pages(bytes), _) => self.scaled_down(bytes, 4095, 12),
            (Len::Nodes(bits), _) => {
                let word = 8 * self.abi.word() as u64;
                self.scaled_down(bits, word - 2, word.ilog2())
            }
            (
                Len::Member(key),
                PlanPosition::Memory {
                    base,
                    parent,
                    siblings,
                    ..
                },
            ) => {
                let member = siblings.iter().find(|field| field.name.key == key);
                let member = member.expect("Len::Member must name a member of the same structure");
                self.load(
                    base,
                    parent + member.offset_on(self.abi),
                    member.ty.size(self.abi),
                )
            }
            (Len::Member(_), PlanPosition::Argument(_)) => {
                unreachable!("Len::Member is only valid inside a structure")
            }
        }
    }

    pub fn arguments(&mut self, fields: &'static [Field], first: usize) {
        for (field, register) in with_registers(fields, first, self.abi) {
            self.field(field, PlanPosition::Argument(register as Register));
        }
    }

    pub fn members(&mut self, siblings: &'static [Field], base: Register, parent: usize) {
        for field in siblings {
            self.field(
                field,
                PlanPosition::Memory {
                    base,
                    parent,
                    offset: field.offset_on(self.abi),
                    siblings,
                },
            );
        }
    }

    fn field(&mut self, field: &Field, frame: PlanPosition) {
        match (field.show, &field.ty) {
            (Show::Never, _) | (_, Type::Number(..) | Type::Chars(..)) => {}
            (Show::Verbose, _) if !self.detail.verbose => {}
            _ => self.value(&field.ty, frame),
        }
    }

    /// Captures whatever a value of the type `ty` refers to.
    pub fn value(&mut self, ty: &Type, frame: PlanPosition) {
        self.scoped(|compiler| match (*ty.on(compiler.abi), frame) {
            (Type::Descriptor { .. }, PlanPosition::Argument(_))
                if compiler.phase == CallPhase::Exit => {}
            (Type::Descriptor { .. }, _) => {
                let fd = compiler.fetch(frame, 4);
                compiler.describe(fd);
            }
            (Type::Inline(Type::Number(..), _), _) => {}
            (
                Type::Inline(element, count),
                PlanPosition::Memory {
                    base,
                    parent,
                    offset,
                    siblings,
                },
            ) => {
                for index in 0..usize::from(count) {
                    let offset = offset + index * element.size(compiler.abi);
                    compiler.value(
                        element,
                        PlanPosition::Memory {
                            base,
                            parent,
                            offset,
                            siblings,
                        },
                    );
                }
            }
            (
                Type::Struct(structure),
                PlanPosition::Memory {
                    base,
                    parent,
                    offset,
                    ..
                },
            ) => {
                compiler.members(structure.fields, base, parent + offset);
            }
            (Type::Pointer(flow, target), _) => compiler.pointer(flow, target, frame),
            (Type::Switch(switch), _) => compiler.switch(switch, frame),
            (Type::Custom(custom), _) => (custom.plan)(compiler, frame),
            _ => {}
        });
    }

    /// Emits `body` if `flow` reads memory in the current phase, with any condition on the result
    /// that `flow` implies.
    pub fn during(&mut self, flow: Flow, body: impl FnOnce(&mut Self)) {
        match (flow, self.phase) {
            (Flow::Along | Flow::Returned | Flow::Within, _)
            | (Flow::In | Flow::Latest, CallPhase::Entry) => body(self),
            (Flow::InOut | Flow::InOutAlways, CallPhase::Entry) => {
                self.flagged(step_flag::NOT_LATE, body)
            }
            (Flow::InOutAlways, CallPhase::Exit) => body(self),
            (Flow::In, CallPhase::Exit) | (_, CallPhase::Entry) => {}
            (Flow::Out | Flow::OutIfAny | Flow::InOut | Flow::Latest, _) => {
                self.flagged(step_flag::ON_SUCCESS, body)
            }
            (Flow::OutIfInterrupted, _) => {
                self.unless(op::JUMP_IF_EQUAL, register::RESULT, 0, body)
            }
        }
    }

    /// Saves the buffer size that `pointer` points to in [`Self::ROOM`], because the syscall
    /// overwrites it before the exit.
    pub fn keep_room(&mut self, pointer: Register) {
        self.unless(op::JUMP_IF_EQUAL, pointer, 0, |compiler| {
            compiler.load_into(Self::ROOM, pointer, 0, 4)
        });
    }

    /// Copies a data buffer, up to the limit of `-s`, or up to [`Self::DUMP_LIMIT`] for a dump.
    pub fn copy_data(&mut self, address: Register, len: Register) {
        if self.dumping {
            let len = self.duplicate(len);
            self.emit(op::MIN, len, Self::DUMP_LIMIT, 0);
            self.copy(address, len, limits::BUFFER);
        } else {
            self.copy(address, len, self.detail.bytes());
        }
    }

    /// The most buffers of an `iovec` array that are captured.
    pub fn vector_limit(&self) -> usize {
        if self.dumping {
            limits::ELEMENTS
        } else {
            self.detail.elements()
        }
    }

    pub fn copy_string(&mut self, address: Register, content: Content) {
        let limit = match (content, self.detail.bytes()) {
            (Content::Data, 0) => return,
            // The extra byte tells a string that just fits from one that is truncated.
            (Content::Data, shown) => shown + 1,
            _ => limits::PATH,
        };
        self.emit(op::STRING, address, 0, limit as u64);
    }

    pub fn pointer(&mut self, flow: Flow, target: Pointee, frame: PlanPosition) {
        let len = match target {
            Pointee::Growing(_, len, ..)
            | Pointee::Sized(_, len)
            | Pointee::Array(_, len)
            | Pointee::Bytes(len, _) => Some(len),
            Pointee::One(_) | Pointee::String(_) => None,
        };
        if let (Some(Len::Behind(pointer)), CallPhase::Entry) = (len, self.phase) {
            self.keep_room(pointer);
        }
        self.during(flow, |compiler| {
            let address = match (flow, frame) {
                (
                    Flow::Within,
                    PlanPosition::Memory {
                        base,
                        parent,
                        offset,
                        ..
                    },
                ) => compiler.sum(base, (parent + offset) as u64),
                _ => compiler.address(frame),
            };
            match len {
                // A load through a null pointer would fail, and be mistaken for a page that is not
                // resident.
                Some(Len::Behind(_) | Len::Own(_)) => {
                    compiler.unless(op::JUMP_IF_EQUAL, address, 0, |compiler| {
                        compiler.target(address, target, frame);
                    })
                }
                _ => compiler.target(address, target, frame),
            }
        });
    }

    fn target(&mut self, address: Register, target: Pointee, frame: PlanPosition) {
        match target {
            Pointee::One(ty) => {
                self.copy_fixed(address, ty.size(self.abi));
                self.pointee(ty, address);
            }
            Pointee::Sized(ty, len) => {
                let len = self.len(len, frame);
                self.copy(address, len, ty.size(self.abi));
                self.pointee(ty, address);
            }
            Pointee::Growing(ty, given, least, _) => {
                let (len, known) = (self.len(given, frame), ty.size(self.abi));
                if matches!(given, Len::Own(_)) {
                    self.unless(op::JUMP_UNLESS_EQUAL, len, 0, |compiler| {
                        compiler.copy_fixed(address, least.into())
                    });
                }
                self.copy(address, len, limits::GROWN.max(known));
                self.pointee(ty, address);
            }
            Pointee::Array(element, count) => {
                let (count, bounds) = (
                    self.len(count, frame),
                    (element.size(self.abi), self.detail.elements()),
                );
                self.array(address, count, bounds, |compiler, each| {
                    compiler.value(element, PlanPosition::at(each))
                });
            }
            Pointee::Bytes(len, Content::Path | Content::Label) => {
                let len = self.len(len, frame);
                self.copy(address, len, limits::PATH + 1);
            }
            Pointee::Bytes(len, _) => {
                let len = self.len(len, frame);
                self.copy_data(address, len);
            }
            Pointee::String(content) => self.copy_string(address, content),
        }
    }

    fn pointee(&mut self, ty: &Type, address: Register) {
        self.unless(op::JUMP_IF_EQUAL, address, 0, |compiler| {
            compiler.value(ty, PlanPosition::at(address))
        });
    }

    fn switch(&mut self, switch: &Switch, frame: PlanPosition) {
        let fields = |compiler: &mut Self, fields| match frame {
            PlanPosition::Argument(register) => compiler.arguments(fields, register.into()),
            PlanPosition::Memory { base, parent, .. } => compiler.members(fields, base, parent),
        };
        let on = self.len(switch.on, frame);
        let selector = if switch.mask == u32::MAX {
            on
        } else {
            self.duplicate(on)
        };
        if switch.mask != u32::MAX {
            self.apply(op::AND, selector, switch.mask.into());
        }
        // A case that captures nothing needs no test, unless it has to skip the default's steps.
        let start = self.here();
        fields(self, switch.otherwise);
        let has_default = self.here() > start;
        self.rewind(start);

        let mut ends = Vec::new();
        for case in switch.cases {
            let Some((&last, others)) = case.values.split_last() else {
                continue;
            };
            let start = self.here();
            let test = |&value: &u32| self.jump_if(op::JUMP_IF_EQUAL, selector, value.into());
            let hits: Vec<_> = others.iter().map(test).collect();
            let miss = self.jump_if(op::JUMP_UNLESS_EQUAL, selector, last.into());
            hits.into_iter().for_each(|hit| self.land(hit));
            let body = self.here();
            fields(self, case.fields);
            case.returns
                .into_iter()
                .for_each(|returns| self.returned(returns));
            if self.here() == body && !has_default {
                self.rewind(start);
            } else {
                ends.push(self.jump());
                self.land(miss);
            }
        }
        fields(self, switch.otherwise);
        ends.into_iter().for_each(|end| self.land(end));
    }

    pub fn returned(&mut self, returns: Returns) {
        self.during(Flow::Out, |compiler| match returns {
            Returns::Descriptor => compiler.describe(register::RESULT),
            Returns::Remarked(custom) => {
                compiler.scoped(|compiler| (custom.plan)(compiler, PlanPosition::Argument(0)))
            }
            _ => {}
        });
    }
}
