//! A live run of samples alone. It needs no eBPF, and so no root where `perf_event_paranoid` allows.

use std::time::Duration;

use anyhow::Result;
use rtrace_ebpf::record::Header;
use tokio::time::timeout;

use super::{
    ebpf::Outcome,
    lifetime::Lifetime,
    perf::{PerfTarget, Sampler},
};
use crate::{
    kernel::{clock, launch::HeldCommand},
    model::{Record, RecordSink},
};

const POLL: Duration = Duration::from_millis(20);

/// Starts the command, and feeds `consumer` until that or the target ends, a signal comes or the
/// time is up. The consumer is finished in any case.
pub fn feed(
    mut sampler: Sampler,
    target: &PerfTarget,
    command: Option<HeldCommand>,
    limit: Option<Duration>,
    consumer: &mut impl RecordSink,
) -> Result<Outcome> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let pids = match target {
            PerfTarget::Processes(pids) => &pids[..],
            _ => &[],
        };
        let started = Lifetime::new(pids).and_then(|mut it| it.start(command, limit).map(|()| it));
        let mut lifetime = started.inspect_err(|_| _ = consumer.finish(clock::now()))?;
        let end = loop {
            if let Ok(end) = timeout(POLL, lifetime.end()).await {
                break end;
            }
            let polled = pass_on(consumer, |sink| sampler.poll(sink));
            if let Err(error) = polled.and_then(|()| consumer.pause(clock::now())) {
                break Err(error);
            }
        };
        sampler.stop();
        let stopped = clock::now();
        let (status, fed) = match end {
            Ok(end) => (
                lifetime.conclude(end).await?.0,
                pass_on(consumer, |sink| sampler.finish(sink)),
            ),
            Err(error) => (0, Err(error)),
        };
        Ok(Outcome {
            stopped: fed.and(consumer.finish(stopped)).map(|()| None),
            status,
            running: lifetime.into_command(),
            lost: 0,
        })
    })
}

fn pass_on(
    consumer: &mut impl RecordSink,
    source: impl FnOnce(&mut dyn FnMut(&Header, &[u8])),
) -> Result<()> {
    let mut result = Ok(());
    source(&mut |&header, body| {
        if result.is_ok() {
            result = consumer.record(&Record::new(header, body));
        }
    });
    result
}
