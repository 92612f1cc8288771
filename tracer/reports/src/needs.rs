//! What a report's answer is made from.

use rtrace_analysis::evidence::Need;
use rtrace_model::Detail;

/// What a report needs of a live trace or a recording.
#[derive(Debug, Default)]
pub struct Needs {
    /// Without these sources the answer would be false, so the report is refused.
    pub essential: &'static [Need],
    /// Without these sources the answer is only less complete.
    pub wanted: &'static [Need],
    pub calls: CallUse,
    /// Syscalls that stay blocked for long get a stack even without `-k`.
    pub stacks_of_blocked_calls: bool,
    /// With `-k`, the tasks that a runtime has suspended are listed.
    pub suspended_tasks: bool,
    /// With `-k` and an account of time, a server's tasks are read again and again while they wait.
    pub suspensions: bool,
    /// Syscalls, waits and samples say which task their runtime was running, even without `-k`.
    pub current_tasks: bool,
}

/// What a report does with syscalls, which decides how much of each is captured.
#[derive(Clone, Copy, Debug, Default)]
pub enum CallUse {
    /// No syscall is looked at.
    #[default]
    None,
    /// The syscalls that pass the user's filters are printed, and so are all other events.
    Printed,
    /// The syscalls that pass the user's filters are counted, in the kernel where that is possible.
    Counted,
    /// Every syscall is needed for what it waits on, without its buffers.
    Waits,
    /// The data on sockets is read. The function says, by name, which syscalls that takes.
    SocketData(fn(Option<&str>) -> bool),
    /// Paths and descriptors are read, and no buffer. The function says which syscalls that takes.
    /// They are captured whatever the user's filters are.
    Files(fn(Option<&str>) -> bool),
}

impl Needs {
    pub fn has(&self, need: Need) -> bool {
        self.essential.contains(&need) || self.wanted.contains(&need)
    }

    /// Whether a live run captures what an account of time takes. ptrace cannot see the scheduler,
    /// so under ptrace a report that can do without accounts has none.
    pub fn has_accounts(&self, is_ptrace: bool) -> bool {
        self.essential.contains(&Need::Waits) || self.has(Need::Waits) && !is_ptrace
    }
}

impl CallUse {
    /// Whether the user's filters choose the syscalls and other events that the report is about.
    pub(crate) fn follows_filters(self) -> bool {
        matches!(self, Self::Printed | Self::Counted)
    }

    /// How much of each syscall to decode, given what the user asked to see.
    pub(crate) fn detail(self, asked: Detail) -> Detail {
        match self {
            Self::None | Self::Printed | Self::Counted => asked,
            Self::Waits => asked.for_waits(),
            Self::Files(_) => Detail {
                verbose: false,
                describe_cwd: true,
                only_descriptors: None,
                ..asked.for_waits()
            },
            Self::SocketData(_) => Detail {
                verbose: false,
                socket_limit: asked.string_limit.max(Detail::SOCKET_LIMIT),
                ..asked.for_waits()
            },
        }
    }
}
