//! Sends the requests, and measures them.

use super::plan::{DELAY, Flow, Incident, Report, Route, Server};
use super::process::PATIENCE;
use super::servers::Servers;
use super::truth::Call;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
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
    query: String,
    http2: Option<Http2>,
}

/// How tests/incidents/client.js is to send a request.
struct Http2 {
    /// The port on which client.js takes orders.
    client: u16,
    origin: String,
    is_grpc: bool,
    /// The name of a connection that stays open for other requests.
    connection: Option<String>,
}

impl Request {
    /// A request in HTTP/1.1. Each server finds the next server's port in the query string, under
    /// its own name.
    pub fn plain(servers: &Servers, flow: Flow, route: Route, length: Duration) -> Self {
        let mut query = format!("do={}&ms={}", route.1.name, length.as_millis());
        for pair in route.0.windows(2) {
            query += &format!("&{}={}", pair[0].name(), servers.port(pair[1]));
        }
        Self {
            flow,
            port: servers.port(route.0[0]),
            query,
            http2: None,
        }
    }

    /// A request in the incident's protocol. In HTTP/2, those with one `connection` share it, and
    /// one without has a connection of its own.
    fn new(
        servers: &Servers,
        incident: &Incident,
        (flow, route): (Flow, Route),
        length: Duration,
        connection: Option<usize>,
    ) -> Self {
        let http2 = incident.has_http2_to(route.0[0]).then(|| Http2 {
            client: servers.port(Server::Client),
            origin: match incident.has_tls {
                true => format!("https://127.0.0.1:{}", servers.tls_port),
                false => format!("http://127.0.0.1:{}", servers.port(route.0[0])),
            },
            is_grpc: route.0.contains(&Server::Grpc),
            connection: connection.map(|number| format!("{} {number}", incident.name)),
        });
        Self {
            http2,
            ..Self::plain(servers, flow, route, length)
        }
    }

    /// Sends the request up to `count` times on one connection, or until the server closes it.
    pub fn send(&self, count: usize) -> Result<Vec<Call>> {
        let calls = match &self.http2 {
            None => self.exchange(count),
            Some(http2) => (0..count)
                .map(|index| {
                    thread::sleep(HEALTHY_GAP * u32::from(index != 0));
                    self.order(http2)
                })
                .collect(),
        };
        calls.with_context(|| format!("/{}?{}", self.flow.name(), self.query))
    }

    fn order(&self, http2: &Http2) -> Result<Call> {
        let order = json!({
            "origin": http2.origin,
            "connection": http2.connection,
            "grpc": http2.is_grpc,
            "flow": self.flow.name(),
            "query": self.query,
        });
        let mut stream = TcpStream::connect(("127.0.0.1", http2.client))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(order.to_string().as_bytes())?;
        stream.shutdown(Shutdown::Write)?;
        let result: Value = serde_json::from_reader(BufReader::new(stream))?;
        let number = |key| result[key].as_u64().with_context(|| result.to_string());
        let mut call = self.call(
            number("port")?.try_into()?,
            Duration::from_micros(number("latency")?),
            result["body"].as_str().unwrap_or_default(),
        )?;
        call.longest = Duration::from_micros(number("longest")?);
        Ok(call)
    }

    fn call(&self, port: u16, latency: Duration, body: &str) -> Result<Call> {
        let numbers: Result<Vec<u32>, _> = body.split(' ').map(str::parse).collect();
        let Ok(&[micros, tid, backend]) = numbers.as_deref() else {
            anyhow::bail!("the reply is {body:?}");
        };
        Ok(Call {
            flow: self.flow,
            port,
            latency,
            longest: Duration::ZERO,
            handler: Duration::from_micros(micros.into()),
            tid: (tid != 0).then_some(tid),
            backend: (backend != 0).then_some(backend),
        })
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
            (&stream)
                .write_all(format!("GET /{}?{} {head}", self.flow.name(), self.query).as_bytes())?;
            let (body, is_closing) = read_reply(&mut reader)?;
            if let Some(previous) = calls.last_mut() {
                previous.longest = previous_began.elapsed();
            }
            let mut call = self.call(stream.local_addr()?.port(), began.elapsed(), &body)?;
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
/// rtrace must see the shared HTTP/2 connection open, so it is used only once rtrace is attached.
pub fn warm_up(servers: &Servers, incident: &Incident, is_traced: bool) -> Result<()> {
    for route in incident.routes() {
        let length = Duration::from_millis(2);
        Request::new(servers, incident, route, length, is_traced.then_some(0)).send(1)?;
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
    let request = |(flow, route), connection| {
        let length = match flow {
            Flow::Planted => DELAY,
            Flow::Unrelated => unrelated,
            Flow::Holder => DELAY + HEAD_START,
            Flow::Healthy | Flow::Mark => Duration::ZERO,
        };
        Request::new(servers, incident, (flow, route), length, Some(connection))
    };
    let routes = incident.routes().into_iter();
    let (healthy, slow): (Vec<_>, Vec<_>) = routes.partition(|it| it.0 == Flow::Healthy);
    let slow = Vec::from_iter(slow.into_iter().map(|route| request(route, 0)));
    // In HTTP/2, healthy requests use the slow requests' connection and a second one in turn.
    let healthy = [0, 1].map(|connection| request(healthy[0], connection));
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
        for request in healthy.iter().cycle() {
            if senders.iter().all(|it| it.is_finished()) {
                break;
            }
            thread::sleep(HEALTHY_GAP);
            calls.extend(request.send(HEALTHY_KEEP_ALIVE)?);
        }
        for sender in senders {
            calls.extend(sender.join().expect("a client thread panicked")?);
        }
        Ok(calls)
    })
}
