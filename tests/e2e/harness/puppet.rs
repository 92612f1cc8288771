//! A target that makes a call when the test says so: tests/programs/puppet.c.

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

    /// Starts a command that leads to the puppet, and waits until that runs.
    #[track_caller]
    pub fn start_as(command: &mut Command) -> Self {
        let mut process = Process::start(command);
        process.fact("pid");
        Self { process, marks: 0 }
    }

    pub fn pid(&self) -> i64 {
        self.process.pid()
    }

    /// Has it mark the trace. Returns the marking thread's own idea of its id.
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

    /// It must still work, and then end well.
    #[track_caller]
    pub fn finish(self) {
        assert_eq!(self.process.finish().succeeded().fact("marks"), self.marks);
    }
}
