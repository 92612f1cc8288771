//! Controls tests/programs/puppet.c, a target that makes a syscall when the test tells it to.

use super::{Process, command, program};
use std::process::Command;

pub struct Puppet {
    pub process: Process,
    marks: i64,
}

impl Puppet {
    pub fn start() -> Self {
        Self::start_as(&mut command(&[&program("puppet")]))
    }

    /// Starts a command that in turn runs the puppet, and waits until the puppet is running.
    #[track_caller]
    pub fn start_as(command: &mut Command) -> Self {
        let mut process = Process::start(command);
        process.fact("pid");
        Self { process, marks: 0 }
    }

    pub fn pid(&self) -> i64 {
        self.process.pid()
    }

    /// Makes the puppet mark the trace with a numbered `close`. Returns the id of the thread that
    /// did so, as that thread sees it.
    #[track_caller]
    pub fn mark(&mut self) -> i64 {
        self.order("c")
    }

    #[track_caller]
    pub fn mark_in_thread(&mut self) -> i64 {
        self.order("t")
    }

    #[track_caller]
    pub fn mark_in_child(&mut self) -> i64 {
        self.order("f")
    }

    #[track_caller]
    fn order(&mut self, order: &str) -> i64 {
        self.process.send(order);
        self.marks += 1;
        self.process.fact(&format!("mark{}", self.marks - 1))
    }

    /// Ends the puppet, and checks that it made every mark and exited with 0.
    #[track_caller]
    pub fn finish(self) {
        assert_eq!(self.process.finish().succeeded().fact("marks"), self.marks);
    }
}
