//! What ended a wait.

use super::Task;

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Waker {
    /// Another thread. Its ids are 0 if it is outside rtrace's pid namespace.
    Task(Task),
    Interrupt,
    SoftInterrupt,
}

impl Waker {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Task(_) => "task",
            Self::Interrupt => "interrupt",
            Self::SoftInterrupt => "softirq",
        }
    }
}
