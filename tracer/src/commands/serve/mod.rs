//! `rtrace serve`.

pub mod flags;

use std::{fs::File, io::Read, net::SocketAddr, path::Path};

use anyhow::{Context, Result};
use tokio::{net::TcpListener, sync::oneshot::error::TryRecvError};

use super::serve::flags::ServeFlags;
use crate::{
    analysis::profiler::{ProfileKind, Profiler},
    capture::{
        ebpf::{Follow, Live, Settings, StackCapture, Targets},
        lifetime::Lifetime,
    },
    decode::EventDecoder,
    export::{flame, pprof},
    failure::{Failure, warn},
    kernel::{
        launch::{HeldCommand, Launch},
        perf::{EventSpec, Rate, sampling_event},
        processes,
    },
    model::{Event, EventSink, Nanos, Pid, StopTrace},
    serve::{Abandoned, Access, INDEX, ProfileRequest, Server},
    stacks::Unwinder,
    syscall::Detail,
};

const SHORTEST_TOKEN: usize = 16;
/// Holds the first records while symbols are read, and bounds the work left when the time is up.
const SPOOL: u64 = 128 << 20;

pub fn run(serve: ServeFlags) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(listen(serve))
}

async fn listen(serve: ServeFlags) -> Result<u8> {
    let (targets, launch) = (serve.targets.settle(), serve.launch.settle());
    if launch.is_none() && targets.is_command() {
        let failure = Failure::usage("nothing to profile");
        return Err(failure.remedy("rtrace serve -p PID, -a or -- CMD").into());
    }
    let access = access(serve.listen, serve.token_file.as_deref())?;
    let mut lifetime = Lifetime::new(&targets.pids)?;
    let command = launch.as_ref().map(Launch::hold).transpose()?;
    let rate = Rate::Frequency(serve.freq);
    let profiled = Profiled {
        title: targets.describe(launch.as_ref()),
        command: command
            .as_ref()
            .map(HeldCommand::pid)
            .filter(|_| targets.is_command()),
        samples: (sampling_event(None, rate)?, rate),
        targets,
    };
    // What would fail every request should fail now.
    drop(Live::load(
        Settings {
            targets: profiled.targets(),
            ..Settings::default()
        },
        None,
    )?);
    let listener = TcpListener::bind(serve.listen).await.with_context(|| {
        Failure::new(format!("cannot listen on {}", serve.listen)).remedy("another --listen")
    })?;
    lifetime.start(command, None)?;
    warn(format_args!(
        "serving profiles at http://{}{INDEX}",
        listener.local_addr()?
    ));
    let server = Server {
        access,
        target: profiled.title.clone(),
        most_seconds: serve.max_seconds,
        most_at_once: serve.max_requests.into(),
        take: Box::new(move |order, abandoned| profiled.take(order, abandoned)),
    };
    let end = tokio::select! {
        end = lifetime.end() => end?,
        never = server.run(listener) => match never {},
    };
    Ok(lifetime.conclude(end).await?.0)
}

fn access(address: SocketAddr, token_file: Option<&Path>) -> Result<Access> {
    let Some(path) = token_file else {
        let failure = Failure::usage(format!(
            "--listen {address} is not loopback, so it needs a token"
        ));
        let failure = failure.remedy("--token-file FILE, or an ssh tunnel to loopback");
        return if address.ip().is_loopback() {
            Ok(Access::Local)
        } else {
            Err(failure.into())
        };
    };
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(4096).read_to_string(&mut text));
    read.with_context(|| format!("cannot read a token from {}", path.display()))?;
    let token = text.trim();
    if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let message =
            format!("the token must be one word of {SHORTEST_TOKEN} or more ASCII characters");
        let remedy = format!("openssl rand -hex 16 >{}", path.display());
        return Err(Failure::usage(message).remedy(remedy).into());
    }
    Ok(Access::Token(token.into()))
}

struct Profiled {
    title: String,
    targets: Targets,
    /// The command, if it is the target.
    command: Option<Pid>,
    samples: (EventSpec, Rate),
}

impl Profiled {
    /// Nothing has followed the command's children between requests, so they are looked up afresh.
    fn targets(&self) -> Targets {
        let mut targets = self.targets.clone();
        match self.command {
            Some(pid) if targets.follow == Follow::Children => {
                targets.pids = processes::family_of(pid)
            }
            Some(pid) => targets.pids = vec![pid],
            // One of several may have ended since the server began.
            None if targets.pids.iter().any(exists) => targets.pids.retain(exists),
            None => {}
        }
        targets
    }

    fn take(&self, order: ProfileRequest, abandoned: Abandoned) -> Result<Vec<u8>> {
        let settings = Settings {
            targets: self.targets(),
            samples: (order.subject == ProfileKind::Cpu).then(|| self.samples.clone()),
            waits: order.subject == ProfileKind::Blocked,
            minor_faults: order.subject == ProfileKind::Faults,
            major_faults: order.subject == ProfileKind::Faults,
            stacks: StackCapture::All,
            spool: SPOOL,
            timeout: Some(order.duration),
            ..Settings::default()
        };
        let live = Live::load(settings, None)?;
        let run = live.begin_run();
        let profiler = Profiler::new(&run, order.subject, false);
        let timeline = EventDecoder::new(
            &run,
            Detail::default(),
            Awaited {
                profiler,
                abandoned,
            },
        );
        let mut unwinder = Unwinder::live(true, timeline);
        live.feed(&mut unwinder, || {})?.stopped?;
        let mut profile = unwinder.next.into_sink().profiler.into_profile();
        // The time spent on symbols afterwards is no part of it.
        profile.duration = profile.duration.min(order.duration.into());
        let mut file = Vec::new();
        if order.flame_graph {
            flame::write_svg(&profile, &self.title, &mut file)?;
        } else {
            pprof::write(&profile, &mut file)?;
        }
        Ok(file)
    }
}

fn exists(pid: &Pid) -> bool {
    processes::process_of(*pid).is_ok()
}

/// Ends the trace when its client has gone.
struct Awaited {
    profiler: Profiler,
    abandoned: Abandoned,
}

impl EventSink for Awaited {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.profiler.event(event)
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        if self.abandoned.try_recv() == Err(TryRecvError::Closed) {
            return Err(StopTrace::ReaderGone.into());
        }
        self.profiler.pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        self.profiler.finish(now, wall)
    }
}
