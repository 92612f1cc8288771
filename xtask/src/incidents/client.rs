//! Sends the requests, and measures them.

use super::plan::{DELAY, Flow, Incident, Report, Route};
use super::process::PATIENCE;
use super::servers::Servers;
use super::truth::Call;
use anyhow::{Context, Result, ensure};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

/// The pause after each healthy request, and how many of them share a connection.
const HEALTHY_GAP: Duration = Duration::from_millis(25);
const HEALTHY_KEEP_ALIVE: usize = 4;
/// How long before the planted request the holder and the unrelated request begin.
const HEAD_START: Duration = Duration::from_millis(80);
/// The unrelated request's length in successive runs, in percent of `DELAY`. It ends just before
/// the planted request, after it, or in the middle of it.
const UNRELATED_LENGTHS: [u32; 5] = [108, 150, 90, 112, 125];

/// A request that is ready to send.
pub struct Request {
    flow: Flow,
    port: u16,
    target: String,
}

impl Request {
    /// Each server finds the next server's port in the query string, under its own name.
    pub fn new(servers: &Servers, flow: Flow, route: Route, length: Duration) -> Self {
        let mut target = format!(
            "/{}?do={}&ms={}",
            flow.name(),
            route.1.name,
            length.as_millis()
        );
        for pair in route.0.windows(2) {
            target += &format!("&{}={}", pair[0].name(), servers.port(pair[1]));
        }
        Self {
            flow,
            port: servers.port(route.0[0]),
            target,
        }
    }

    /// Sends the request up to `count` times on one connection, or until the server closes it.
    pub fn send(&self, count: usize) -> Result<Vec<Call>> {
        self.exchange(count)
            .with_context(|| format!("GET {} on port {}", self.target, self.port))
    }

    fn exchange(&self, count: usize) -> Result<Vec<Call>> {
        let mut began = Instant::now();
        let stream = TcpStream::connect(("127.0.0.1", self.port))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let (mut reader, mut calls) = (BufReader::new(&stream), Vec::<Call>::new());
        let mut previous_began = began;
        loop {
            let is_last = calls.len() + 1 == count;
            let connection = if is_last { "close" } else { "keep-alive" };
            let head = format!("HTTP/1.1\r\nHost: localhost\r\nConnection: {connection}\r\n\r\n");
            (&stream).write_all(format!("GET {} {head}", self.target).as_bytes())?;
            let (body, is_closing) = read_reply(&mut reader)?;
            let numbers: Result<Vec<u32>, _> = body.split(' ').map(str::parse).collect();
            let Ok(&[micros, tid, backend]) = numbers.as_deref() else {
                anyhow::bail!("the reply is {body:?}");
            };
            if let Some(previous) = calls.last_mut() {
                previous.longest = previous_began.elapsed();
            }
            let mut call = Call {
                flow: self.flow,
                port: stream.local_addr()?.port(),
                latency: began.elapsed(),
                longest: Duration::ZERO,
                handler: Duration::from_micros(micros.into()),
                tid: (tid != 0).then_some(tid),
                backend: (backend != 0).then_some(backend),
            };
            if is_last || is_closing {
                reader.read_to_end(&mut Vec::new())?;
                call.longest = began.elapsed();
                calls.push(call);
                return Ok(calls);
            }
            calls.push(call);
            thread::sleep(HEALTHY_GAP);
            (previous_began, began) = (began, Instant::now());
        }
    }
}

/// Returns a reply's body, and whether the server will close the connection.
fn read_reply(reader: &mut impl BufRead) -> Result<(String, bool)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(
            reader.read_line(&mut head)? != 0,
            "the reply ends early: {head:?}"
        );
    }
    let head = head.to_lowercase();
    ensure!(
        head.split(' ').nth(1) == Some("200"),
        "the reply is {head:?}"
    );
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.context("the reply has no length")?.parse()?];
    reader.read_exact(&mut body)?;
    let is_closing = head.starts_with("http/1.0") || head.contains("connection: close");
    Ok((String::from_utf8(body)?, is_closing))
}

/// Sends one quick request of each flow, so that code is loaded and pooled connections are open.
pub fn warm_up(servers: &Servers, incident: &Incident) -> Result<()> {
    for (flow, route) in incident.routes() {
        Request::new(servers, flow, route, Duration::from_millis(2)).send(1)?;
    }
    Ok(())
}

/// Plants the fault once, with the other traffic beside it. `run` counts from 0.
pub fn plant(servers: &Servers, incident: &Incident, run: usize) -> Result<Vec<Call>> {
    let unrelated = match incident.report {
        Report::Requests => DELAY * UNRELATED_LENGTHS[run % UNRELATED_LENGTHS.len()] / 100,
        // The first line of --why gives only the largest delay, which must be the planted one.
        Report::Why => DELAY / 2,
    };
    let request = |(flow, route)| {
        let length = match flow {
            Flow::Planted => DELAY,
            Flow::Unrelated => unrelated,
            Flow::Holder => DELAY + HEAD_START,
            Flow::Healthy | Flow::Mark => Duration::ZERO,
        };
        Request::new(servers, flow, route, length)
    };
    let requests = incident.routes().into_iter().map(request);
    let (healthy, slow): (Vec<_>, Vec<_>) = requests.partition(|it| it.flow == Flow::Healthy);
    thread::scope(|scope| {
        let senders = Vec::from_iter(slow.iter().map(|request| {
            scope.spawn(|| {
                if request.flow == Flow::Planted {
                    thread::sleep(HEAD_START);
                }
                request.send(1)
            })
        }));
        let mut calls = Vec::new();
        while !senders.iter().all(|it| it.is_finished()) {
            thread::sleep(HEALTHY_GAP);
            calls.extend(healthy[0].send(HEALTHY_KEEP_ALIVE)?);
        }
        for sender in senders {
            calls.extend(sender.join().expect("a client thread panicked")?);
        }
        Ok(calls)
    })
}
