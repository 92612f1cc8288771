//! What ended a wait.

use super::Task;

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Waker {
    /// Another thread. Its ids are 0 if it is outside rtrace's pid namespace.
    Task(Task),
    Interrupt,
    SoftInterrupt,
    /// A timer that expired, in an interrupt or a soft interrupt.
    Timer {
        is_soft: bool,
    },
}

impl Waker {
    /// The context in which the wake-up happened.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Task(_) => "task",
            Self::Interrupt | Self::Timer { is_soft: false } => "interrupt",
            Self::SoftInterrupt | Self::Timer { is_soft: true } => "softirq",
        }
    }
}
