//! Serves profiles over HTTP, at the addresses of Go's net/http/pprof.
//!
//! The server only checks and limits requests. Each profile is taken on a thread of its own by the
//! function that it is given.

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

/// How long a client may take over its request, or over reading the answer.
const PATIENCE: Duration = Duration::from_secs(30);
/// Resolves when the client has gone, and the profile is no longer wanted.
pub type Abandoned = oneshot::Receiver<Infallible>;

pub struct Server {
    pub access: Access,
    /// What is profiled, in words.
    pub target: String,
    pub most_seconds: u64,
    pub most_at_once: usize,
    /// Takes a profile, and returns its file.
    pub take: Box<dyn Fn(ProfileRequest, Abandoned) -> Result<Vec<u8>> + Send + Sync>,
}

impl Server {
    /// Answers clients until `end`, and then those whose profile has begun.
    pub async fn run<T>(self, listener: TcpListener, end: impl Future<Output = T>) -> T {
        let mut end = std::pin::pin!(end);
        let profile_slots = Arc::new(Semaphore::new(self.most_at_once));
        let mut connections = Connections::default();
        let longest = Duration::from_secs(self.most_seconds) + 4 * PATIENCE;
        let server = Arc::new(self);
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                ended = &mut end => {
                    drop(listener);
                    let _ = tokio::time::timeout(PATIENCE, connections.all_answered()).await;
                    return ended;
                }
            };
            let Ok((stream, _)) = accepted else {
                // Out of descriptors, most likely, which passes.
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
                    .header_read_timeout(PATIENCE)
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(stream), answer);
                // A client that breaks off or stalls harms only itself.
                let _ = tokio::time::timeout(longest, connection).await;
            });
            connections.add(task.abort_handle(), stage);
            // A request that has arrived is read before a burst of connections can push it out.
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
                let page = request::index_page(&self.target, self.most_seconds);
                Ok(respond(StatusCode::OK, "text/html; charset=utf-8", page))
            }
            "/" | "/debug/pprof" => {
                let response = respond(StatusCode::FOUND, "text/plain", "");
                Ok(with_header(response, header::LOCATION, INDEX))
            }
            _ => {
                self.profile(
                    ProfileRequest::parse(request.uri(), self.most_seconds)?,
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
            let most = self.most_at_once;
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
