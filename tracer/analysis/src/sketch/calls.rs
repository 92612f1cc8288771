//! Made-up syscalls.

use super::files::SketchedFile;
use rtrace_model::{Abi, Call, Dump, Fd, Name, Node, Notation, Span, Task, Value, Values, Waker};

/// A syscall under construction. Arguments are added in the order in which the syscall takes them.
#[derive(Default)]
pub struct SketchedCall {
    name: &'static str,
    arguments: Vec<Node>,
    data: Vec<u8>,
    dumps: Vec<Dump>,
    returned: Option<Value>,
    pub(super) registers: [u64; 6],
    pub(super) result: i64,
    pub(super) blocked: u64,
    pub(super) runnable: u64,
    pub(super) queued: Option<u64>,
    pub(super) waker: Option<Waker>,
    pub(super) interrupted: Option<Task>,
}

/// A syscall that has no arguments, stays on the CPU and returns 0.
pub fn call(name: &'static str) -> SketchedCall {
    SketchedCall {
        name,
        ..SketchedCall::default()
    }
}

impl SketchedCall {
    /// Adds a file descriptor as the next argument.
    pub fn on(mut self, fd: i32, file: &SketchedFile) -> Self {
        let descriptor = self.descriptor(fd, file);
        self.argument("fd", fd as u64, descriptor)
    }

    /// Adds a number as the next argument. `key` is its name in the syscall table.
    pub fn with(self, key: &'static str, number: u64) -> Self {
        self.argument(key, number, Value::Number(number, Notation::Unsigned))
    }

    /// The syscall reads or writes these bytes, and returns their length.
    pub fn moving(mut self, bytes: &str) -> Self {
        let span = self.store(bytes.as_bytes());
        self.dumps.push(Dump {
            span,
            len: span.len.into(),
            index: None,
        });
        self.returning(span.len.into())
    }

    pub fn returning(self, result: i64) -> Self {
        Self { result, ..self }
    }

    /// The syscall returns a new file descriptor.
    pub fn opening(mut self, fd: i32, file: &SketchedFile) -> Self {
        self.returned = Some(self.descriptor(fd, file));
        self.returning(fd.into())
    }

    pub fn failing(self, errno: i32) -> Self {
        self.returning((-errno).into())
    }

    /// The syscall sleeps for its first `blocked` milliseconds.
    pub fn blocked(self, blocked: u64) -> Self {
        Self { blocked, ..self }
    }

    /// After its sleep, the syscall waits this many milliseconds for a CPU.
    pub fn runnable(self, runnable: u64) -> Self {
        Self { runnable, ..self }
    }

    /// What the syscall reads or accepts has been in the kernel for this many milliseconds.
    pub fn queued(mut self, queued: u64) -> Self {
        self.queued = Some(queued);
        self
    }

    pub fn woken_by(mut self, waker: &Task) -> Self {
        self.waker = Some(Waker::Task(waker.clone()));
        self
    }

    /// The syscall is woken by a soft interrupt that runs on this task, as a loopback packet does.
    pub fn woken_during(mut self, task: &Task) -> Self {
        (self.waker, self.interrupted) = (Some(Waker::SoftInterrupt), Some(task.clone()));
        self
    }

    /// The syscall as the decoder would give it.
    pub(super) fn decoded(&self, has_returned: bool) -> Call<'_> {
        Call {
            name: self.name,
            known_as: Some(self.name),
            abi: Abi::X86_64,
            number: 0,
            args: Values {
                nodes: &self.arguments,
                data: &self.data,
            },
            result: has_returned.then_some(self.result),
            returned: self.returned.filter(|_| has_returned),
            remarks: &[],
            cwd: Span::default(),
            dumps: &self.dumps,
        }
    }

    fn argument(mut self, key: &'static str, register: u64, value: Value) -> Self {
        self.registers[self.arguments.len()] = register;
        // Real names are static, since they come from the syscall table.
        let name = Box::leak(Box::new(Name::new(key)));
        self.arguments.push(Node { name, value });
        self
    }

    fn descriptor(&mut self, fd: i32, file: &SketchedFile) -> Value {
        Value::Descriptor {
            fd: Fd(fd),
            base: false,
            file: self.store(&file.0),
        }
    }

    fn store(&mut self, bytes: &[u8]) -> Span {
        let start = self.data.len() as u32;
        self.data.extend_from_slice(bytes);
        Span {
            start,
            len: bytes.len() as u32,
        }
    }
}
