//! Constructors for descriptors that are optional, or that belong to another process.

use rtrace_ebpf::{piece::kind, plan::op};

use super::arguments::*;
use crate::{
    compiler::Compiler,
    field::{ELEMENT, field},
    phase::CallPhase,
    reader::ArgumentReader,
    types::{Custom, Field, Len, PlanPosition, Scope, Type},
    width::Width::*,
};
use rtrace_model::{Fd, Span, Value};

/// A descriptor for which 0 means that there is none.
pub const fn optional_fd(key: &'static str) -> Field {
    fd(key).descriptor_if(|reader, scope| reader.number(scope, I32) != 0)
}

/// A descriptor of another process. `-y` names its file, but no filter or analysis takes it for one
/// of the caller's.
const fn foreign(key: &'static str, custom: &'static Custom) -> Field {
    let mut field = field(key, Type::Custom(custom));
    field.name.foreign = true;
    field
}

/// A descriptor of the process whose pid is the argument `OWNER` or, in a structure, its member
/// `pid`.
pub const fn fd_of<const OWNER: u8>(key: &'static str) -> Field {
    foreign(
        key,
        &const {
            Custom {
                width: Some(I32),
                plan: |compiler, frame| match frame {
                    PlanPosition::Memory { siblings, .. } if has_pid(siblings) => {
                        plan_foreign(compiler, frame, Len::Member("pid"))
                    }
                    _ => plan_foreign(compiler, frame, Len::Int(OWNER)),
                },
                decode: |reader, field, scope| {
                    let owner = match has_pid(scope.siblings) {
                        true => reader.member(scope, "pid"),
                        false => reader.args[usize::from(OWNER)],
                    };
                    let key = owner << 32 | reader.number(scope, U32);
                    let file = reader.memory.find(kind::FILE, key, CallPhase::Entry, 0);
                    push_foreign(reader, field, scope, file.filter(|_| owner as i32 > 0));
                },
                yields: &AS_NUMBER,
            }
        },
    )
}

/// Another process's descriptor, of which the syscall returns a copy.
pub const fn copied_fd(key: &'static str) -> Field {
    static COPIED: Custom = Custom {
        width: Some(I32),
        plan: no_plan,
        decode: |reader, field, scope| {
            let describe = |copy| reader.memory.find(kind::FILE, copy, CallPhase::Exit, 0);
            let file = reader.success().and_then(describe);
            push_foreign(reader, field, scope, file);
        },
        yields: &AS_NUMBER,
    };
    foreign(key, &COPIED)
}

static AS_NUMBER: [&Field; 1] = [&ELEMENT];

fn has_pid(members: &[Field]) -> bool {
    members.iter().any(|member| member.name.key == "pid")
}

fn plan_foreign(compiler: &mut Compiler, frame: PlanPosition, owner: Len) {
    if compiler.phase == CallPhase::Entry && compiler.detail.describes() {
        let (key, fd) = (compiler.len(owner, frame), compiler.fetch(frame, 4));
        let fd = compiler.low_half(fd);
        compiler.apply(op::MULTIPLY, key, 1 << 32);
        compiler.emit(op::ADD, key, fd, 0);
        compiler.emit(op::DESCRIBE_FOREIGN, key, 0, 0);
    }
}

fn push_foreign(
    reader: &mut ArgumentReader,
    field: &'static Field,
    scope: Scope,
    file: Option<Span>,
) {
    let value = Value::Descriptor {
        fd: Fd(reader.number(scope, I32) as i32),
        base: false,
        file: file.unwrap_or_default(),
    };
    reader.push(&field.name, value);
}
