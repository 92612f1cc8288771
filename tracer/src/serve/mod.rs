//! Serves profiles over HTTP, at the same URL paths as Go's net/http/pprof.
//!
//! The server only checks and limits requests. It calls `Server::take` on a separate thread to
//! capture each profile.

mod access;
mod connections;
mod request;
mod response;

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use hyper::{
    Method, Request, StatusCode, body::Incoming, header, server::conn::http1, service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, oneshot},
};

pub use self::{
    access::Access,
    request::{INDEX, ProfileRequest},
};
use self::{
    connections::{ConnectionStage, Connections, SharedStage},
    response::{HttpRefusal, Response, respond, with_header},
};
use rtrace_model::failure;

/// How long a client may take to send its request, or to read the response.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
/// Resolves when the client disconnects, so that its profile can be cancelled.
pub type Abandoned = oneshot::Receiver<Infallible>;

pub struct Server {
    pub access: Access,
    /// A description of the profiled processes, for the index page.
    pub target: String,
    pub max_seconds: u64,
    pub max_requests: usize,
    /// Captures a profile, and returns the body of the response.
    pub take: Box<dyn Fn(ProfileRequest, Abandoned) -> Result<Vec<u8>> + Send + Sync>,
}

impl Server {
    /// Serves clients until `end` resolves, then waits for the requests that are in progress.
    pub async fn run<T>(self, listener: TcpListener, end: impl Future<Output = T>) -> T {
        let mut end = std::pin::pin!(end);
        let profile_slots = Arc::new(Semaphore::new(self.max_requests));
        let mut connections = Connections::default();
        let longest = Duration::from_secs(self.max_seconds) + 4 * CLIENT_TIMEOUT;
        let server = Arc::new(self);
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                ended = &mut end => {
                    drop(listener);
                    let _ = tokio::time::timeout(CLIENT_TIMEOUT, connections.all_answered()).await;
                    return ended;
                }
            };
            let Ok((stream, _)) = accepted else {
                // Most likely the process is out of file descriptors, which is temporary.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (server, profile_slots) = (Arc::clone(&server), Arc::clone(&profile_slots));
            let stage = SharedStage::default();
            let progress = stage.clone();
            let task = tokio::spawn(async move {
                let answer = service_fn(async |request| {
                    progress.set(ConnectionStage::Answering);
                    let answer = server.answer(request, &profile_slots).await;
                    progress.set(ConnectionStage::SendingAnswer);
                    Ok::<_, Infallible>(answer.unwrap_or_else(HttpRefusal::into_response))
                });
                let connection = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(CLIENT_TIMEOUT)
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(stream), answer);
                // A client that disconnects or stalls affects only its own connection.
                let _ = tokio::time::timeout(longest, connection).await;
            });
            connections.add(task.abort_handle(), stage);
            // Let the new task read its request before a burst of connections can evict it.
            tokio::task::yield_now().await;
        }
    }

    async fn answer(
        self: &Arc<Self>,
        request: Request<Incoming>,
        profile_slots: &Arc<Semaphore>,
    ) -> Result<Response, HttpRefusal> {
        self.access.check(request.headers())?;
        if request.method() != Method::GET {
            return Err(HttpRefusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "only GET is served",
            ));
        }
        match request.uri().path() {
            INDEX => {
                let page = request::index_page(&self.target, self.max_seconds);
                Ok(respond(StatusCode::OK, "text/html; charset=utf-8", page))
            }
            "/" | "/debug/pprof" => {
                let response = respond(StatusCode::FOUND, "text/plain", "");
                Ok(with_header(response, header::LOCATION, INDEX))
            }
            _ => {
                self.profile(
                    ProfileRequest::parse(request.uri(), self.max_seconds)?,
                    profile_slots,
                )
                .await
            }
        }
    }

    async fn profile(
        self: &Arc<Self>,
        wanted: ProfileRequest,
        profile_slots: &Arc<Semaphore>,
    ) -> Result<Response, HttpRefusal> {
        let slot = Arc::clone(profile_slots).try_acquire_owned().map_err(|_| {
            let most = self.max_requests;
            let why =
                format!("the server is at its --max-requests of {most}; wait for a profile to end");
            HttpRefusal::new(StatusCode::TOO_MANY_REQUESTS, why)
        })?;
        // hyper drops this future, and with it the sender, when the client hangs up.
        let (_client, abandoned) = oneshot::channel();
        let server = Arc::clone(self);
        let taking = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            (server.take)(wanted, abandoned)
        });
        let file = taking
            .await
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| {
                let why = failure::describe(&error);
                failure::warn(&why);
                HttpRefusal::new(StatusCode::INTERNAL_SERVER_ERROR, why)
            })?;
        if wanted.flame_graph {
            return Ok(respond(StatusCode::OK, "image/svg+xml", file));
        }
        let response = respond(StatusCode::OK, "application/octet-stream", file);
        Ok(with_header(
            response,
            header::CONTENT_DISPOSITION,
            r#"attachment; filename="profile.pb.gz""#,
        ))
    }
}
