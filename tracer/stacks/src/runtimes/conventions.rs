//! The rules that a compiler's machine code follows, which uprobes need in order to find a
//! function's entry, exits and arguments.

#[derive(Clone, Copy)]
pub struct PerArchitecture<T> {
    pub x86_64: T,
    pub arm64: T,
}

pub struct CodeConventions {
    /// The registers that hold integer arguments, in order.
    pub arguments: PerArchitecture<&'static [&'static str]>,
    /// The registers that a call preserves, apart from the stack pointer.
    pub callee_saved: PerArchitecture<&'static [&'static str]>,
    /// All the code is from one compiler, which puts no data among instructions, takes the address
    /// of no label, and never uses an absolute address as an immediate.
    pub is_regular: bool,
    /// Set if the runtime schedules tasks of its own on its threads.
    pub tasks: Option<TaskConventions>,
}

/// How code runs on a runtime's own tasks, whose stacks can grow and move.
pub struct TaskConventions {
    /// The register that points to the current task.
    pub register: PerArchitecture<&'static str>,
    /// The offset, in a task, of the limit that a prologue compares the stack pointer with. If the
    /// stack is too small, the runtime grows it and starts the function again.
    pub stack_guard: i64,
    /// After it recovers from a panic, the runtime resumes a function at its call of this function.
    pub recovery_call: &'static str,
    /// Whether the function with this name runs on a task. C code in the same file does not.
    pub runs_on_task: fn(&str) -> bool,
}

impl CodeConventions {
    /// The platform's C ABI. C++ and Rust use the same registers.
    pub const C: Self = Self {
        arguments: PerArchitecture {
            x86_64: &["rdi", "rsi", "rdx", "rcx", "r8", "r9"],
            arm64: &["x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7"],
        },
        callee_saved: PerArchitecture {
            x86_64: &["rbx", "rbp", "r12", "r13", "r14", "r15"],
            arm64: &[
                "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29",
            ],
        },
        is_regular: false,
        tasks: None,
    };
}
