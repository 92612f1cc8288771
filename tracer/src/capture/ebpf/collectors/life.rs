//! Forks, execs and exits, by which every run follows its targets.

use rtrace_ebpf::{control::option, record::kind};

use crate::{
    capture::ebpf::collector::{Collector, LoadSetup, Probe, SkippedRun},
    capture::targets::{Follow, Targets},
    failure::Failure,
    kernel::ebpf::EbpfObject,
};

/// Room in the fallback map: for stateless tasks alone, and for all tasks where a look-up of a
/// task's state can fail.
const STATELESS_TASKS: u32 = 2048;
const ALL_TASKS: u32 = 16_384;

pub struct LifeCollector<'a> {
    pub targets: &'a Targets,
    pub is_sampling: bool,
    pub command_lines: bool,
}

impl Collector for LifeCollector<'_> {
    fn configure(&self, setup: &mut LoadSetup) {
        let targets = self.targets;
        setup.turn_on(option::FOLLOW, targets.follow == Follow::Children);
        setup.turn_on(option::THREADS, targets.follow != Follow::Nothing);
        setup.turn_on(option::EVERYTHING, targets.everything);
        setup.turn_on(option::BY_NAME, !targets.names.is_empty());
        let by_cgroup = !targets.cgroups.is_empty() || !targets.containers.is_empty();
        setup.turn_on(option::BY_CGROUP, by_cgroup);
        let room = if self.is_sampling {
            ALL_TASKS
        } else {
            STATELESS_TASKS
        };
        setup.size("FALLBACK", room);
    }

    fn probes(&self, _: &EbpfObject) -> Result<Vec<Probe>, Failure> {
        let probe =
            |program, name, kind| Probe::tracepoint(program, name, SkippedRun::Record(kind));
        let mut probes = vec![
            probe("task_exit", "sched_process_exit", kind::EXIT),
            probe("task_fork", "task_newtask", kind::FORK),
            probe("task_exec", "sched_process_exec", kind::EXEC),
        ];
        if self.command_lines {
            probes.push(Probe::tracepoint(
                "exec_command_line",
                "sched_process_exec",
                SkippedRun::Nothing,
            ));
        }
        if !self.targets.names.is_empty() {
            probes.push(Probe::tracepoint(
                "task_rename",
                "task_rename",
                SkippedRun::Nothing,
            ));
        }
        Ok(probes)
    }
}
