//! `rtrace serve`: starts the HTTP server, and captures each profile that a client requests.

pub mod flags;

use std::{fs::File, io::Read, net::SocketAddr, path::Path};

use anyhow::{Context, Result};
use tokio::{net::TcpListener, sync::oneshot::error::TryRecvError};

use self::flags::ServeFlags;
use crate::serve::{Abandoned, Access, INDEX, ProfileRequest, Server};
use rtrace_analysis::{
    evidence::Need,
    profiler::{ProfileKind, Profiler},
};
use rtrace_capture::{BYTES_PER_SAMPLE, CaptureSettings, StackCapture, UserProbes};
use rtrace_decode::EventDecoder;
use rtrace_export::{flame, pprof};
use rtrace_kernel::perf::{Rate, Sampling};
use rtrace_model::{
    Detail, Event, EventSink, Nanos, Notice, NoticeBoard, StopTrace,
    failure::{Failure, warn},
};
use rtrace_session::{HostedRuns, HostingSession, RunScope};
use rtrace_stacks::Debuginfod;

const SHORTEST_TOKEN: usize = 16;
const DEFAULT_FREQUENCY: u64 = 99;
/// The spool's size: enough to hold the first records while symbols load, but small enough to bound
/// the work that remains when a profile's time is up.
const SPOOL: u64 = 128 << 20;

pub fn run(serve: ServeFlags) -> Result<u8> {
    let scope = RunScope {
        targets: serve.targets.settle(),
        launch: serve.launch.settle(),
        ..RunScope::default()
    };
    if scope.launch.is_none() && scope.targets.is_command() {
        let failure = Failure::usage("nothing to profile");
        return Err(failure.remedy("rtrace serve -p PID, -a or -- CMD").into());
    }
    let access = access(serve.listen, serve.token_file.as_deref())?;
    let sampling = Sampling::choose(None, serve.freq.map(Rate::Frequency), DEFAULT_FREQUENCY)?;
    Debuginfod::if_wanted(serve.symbols.sources.debuginfod)?;
    let host = HostingSession::open(&scope)?;
    let listener = host
        .block_on(TcpListener::bind(serve.listen))
        .with_context(|| {
            Failure::new(format!("cannot listen on {}", serve.listen)).remedy("another --listen")
        })?;
    let profiled = ProfileTaker {
        title: scope.describe(),
        runs: host.runs(),
        sampling,
        debuginfod: serve.symbols.sources.debuginfod,
        interpreter_frames: serve.symbols.interpreter_frames,
    };
    let server = Server {
        access,
        target: scope.describe(),
        max_seconds: serve.max_seconds,
        max_requests: serve.max_requests.into(),
        take: Box::new(move |request, abandoned| {
            // Each profile carries the server's notices and its own, but no other profile's.
            let board = NoticeBoard::current().branch();
            board.enter(|| profiled.take(request, abandoned))
        }),
    };
    // Print this before the command starts, because the command may take over the terminal.
    warn(format_args!(
        "serving profiles at http://{}{INDEX}",
        listener.local_addr()?
    ));
    scope
        .targets
        .children_left_out()
        .into_iter()
        .for_each(Notice::raise);
    host.run(async |end| server.run(listener, end).await)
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

struct ProfileTaker {
    title: String,
    runs: HostedRuns,
    sampling: Sampling,
    debuginfod: bool,
    interpreter_frames: bool,
}

impl ProfileTaker {
    fn take(&self, request: ProfileRequest, abandoned: Abandoned) -> Result<Vec<u8>> {
        let settings = CaptureSettings {
            samples: (request.subject == ProfileKind::Cpu).then(|| self.sampling.clone()),
            waits: request.subject == ProfileKind::Blocked,
            minor_faults: request.subject == ProfileKind::Faults,
            major_faults: request.subject == ProfileKind::Faults,
            stacks: StackCapture::All,
            user_probes: UserProbes {
                heap: (request.subject.need() == Need::Heap).then_some(BYTES_PER_SAMPLE),
                ..UserProbes::default()
            },
            debuginfod: self.debuginfod,
            interpreter_frames: self.interpreter_frames,
            spool: SPOOL,
            ..CaptureSettings::default()
        };
        let decoder = self.runs.capture(&settings, request.duration, |run| {
            let profiler = Profiler::new(run, request.subject, false);
            EventDecoder::new(
                run,
                Detail::default(),
                UntilClientLeaves {
                    profiler,
                    abandoned,
                },
            )
        })?;
        let mut profile = decoder.into_sink().profiler.into_profile();
        // Exclude the time that attaching took.
        profile.duration = profile.duration.min(request.duration.into());
        let mut file = Vec::new();
        if request.flame_graph {
            flame::write_svg(&profile, &self.title, &mut file)?;
        } else {
            pprof::write(&profile, &mut file)?;
        }
        Ok(file)
    }
}

/// A profiler that stops the capture when the HTTP client disconnects.
struct UntilClientLeaves {
    profiler: Profiler,
    abandoned: Abandoned,
}

impl EventSink for UntilClientLeaves {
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
