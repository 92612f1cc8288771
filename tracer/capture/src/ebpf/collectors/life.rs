//! The collector for forks, execs and exits, which every run needs to follow its targets.

use rtrace_ebpf::{control::option, record::kind};

use crate::{
    ebpf::collector::{Attachment, Collector, LoadSetup, ProbeSite, SkippedRun},
    targets::{Follow, Targets},
};
use rtrace_kernel::{ebpf::EbpfObject, preemption, processes};
use rtrace_model::failure::Failure;

/// The minimum size of the map of task states. A task that does not fit is counted as lost.
const TASKS: u32 = 1 << 16;

pub struct LifeCollector<'a> {
    pub targets: &'a Targets,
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
        setup.size(
            "STATES",
            TASKS.max(processes::task_count().saturating_mul(2)),
        );
    }

    fn probes(&self, _: &EbpfObject) -> Result<Vec<Attachment>, Failure> {
        // If the fork program were skipped, the child would never be traced. `sched_wakeup_new`
        // cannot be preempted, but it holds the scheduler's lock, under which older kernels may
        // fail to allocate the task's state.
        let (birth, site): (_, fn(_) -> _) = match preemption::reaches_tracepoints() {
            true => ("sched_wakeup_new", ProbeSite::TracepointTwice),
            false => ("task_newtask", ProbeSite::Tracepoint),
        };
        let probe = |program, name, kind| Attachment {
            program,
            site: site(name),
            if_skipped: SkippedRun::Record(kind),
        };
        let mut probes = vec![
            Attachment::tracepoint("task_free", "sched_process_free", SkippedRun::Nothing),
            probe("task_exit", "sched_process_exit", kind::EXIT),
            Attachment::tracepoint("task_fork", birth, SkippedRun::Record(kind::FORK)),
            probe("task_exec", "sched_process_exec", kind::EXEC),
        ];
        if self.command_lines {
            probes.push(Attachment::tracepoint(
                "exec_command_line",
                "sched_process_exec",
                SkippedRun::Nothing,
            ));
        }
        if !self.targets.names.is_empty() {
            probes.push(Attachment::tracepoint(
                "task_rename",
                "task_rename",
                SkippedRun::Nothing,
            ));
        }
        Ok(probes)
    }
}
