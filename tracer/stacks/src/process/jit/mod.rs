//! Names for code made at run time, from the files in which runtimes tell perf of it.

mod dump;
mod names;
mod perf_map;

use std::{fs::File, mem, time::SystemTime};

use self::{dump::JitDump, names::JitNames, perf_map::PerfMap};
use rtrace_model::{Frame, Nanos, Pid};

/// A process with several runtimes, or several copies of one, has a dump for each.
const DUMPS_LIMIT: usize = 4;

/// One process's.
pub struct JitCode {
    perf_map: PerfMap,
    dumps: Vec<JitDump>,
    names: JitNames,
    /// For the stack at hand: the files were read, and it was counted as lacking a name.
    is_refreshed: bool,
    is_counted: bool,
}

impl JitCode {
    /// To be called while the process lives, if possible. `born` is when it was seen to start.
    pub fn new(pid: Pid, born: Option<SystemTime>) -> Self {
        Self {
            perf_map: PerfMap::new(pid, born),
            dumps: Vec::new(),
            names: JitNames::default(),
            is_refreshed: false,
            is_counted: false,
        }
    }

    pub fn add_dump(&mut self, file: File) {
        if self.dumps.len() < DUMPS_LIMIT {
            self.dumps.push(JitDump::new(file));
        }
    }

    /// To be called before each stack.
    pub fn begin(&mut self) {
        (self.is_refreshed, self.is_counted) = (false, false);
    }

    /// `within` lies in the instruction that `address` stands for.
    pub fn frame(
        &mut self,
        address: u64,
        within: u64,
        family: &[Pid],
        time: Option<Nanos>,
    ) -> Frame {
        if !mem::replace(&mut self.is_refreshed, true) {
            self.refresh(family, time);
        }
        self.names.frame(address, within, &mut self.is_counted)
    }

    fn refresh(&mut self, family: &[Pid], time: Option<Nanos>) {
        self.perf_map.refresh(family, &mut self.names);
        for dump in &mut self.dumps {
            dump.refresh(time, &mut self.names);
        }
    }

    /// Reads what the runtime wrote last. Returns the frames that got their names late, and how
    /// many stacks still lack one.
    pub fn finish(mut self, family: &[Pid]) -> (Vec<Frame>, u64) {
        if self.names.unnamed_stacks > 0 {
            self.refresh(family, None);
        }
        (self.names.late, self.names.unnamed_stacks)
    }
}
