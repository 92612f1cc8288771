//! Limits idle connections by closing the oldest, so that a new client never has to wait for them.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::task::AbortHandle;

/// The most connections allowed in each stage that waits on the client. Together they leave most of
/// the usual limit of 1,024 file descriptors for capturing profiles.
const MAX_WAITING: [(ConnectionStage, usize); 2] = [
    (ConnectionStage::ReadingRequest, 256),
    (ConnectionStage::SendingAnswer, 64),
];

#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub enum ConnectionStage {
    #[default]
    ReadingRequest,
    /// The profile is being captured. `--max-requests` limits the connections in this stage.
    Answering,
    SendingAnswer,
}

/// One connection's stage, shared between its task and the accept loop.
#[derive(Clone, Default)]
pub struct SharedStage(Arc<Mutex<ConnectionStage>>);

impl SharedStage {
    pub fn set(&self, stage: ConnectionStage) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = stage;
    }

    fn is(&self, stage: ConnectionStage) -> bool {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) == stage
    }
}

/// The open connections' tasks, oldest first.
#[derive(Default)]
pub struct Connections(VecDeque<(AbortHandle, SharedStage)>);

impl Connections {
    /// Waits until every connection that has sent its request has been answered.
    pub async fn all_answered(&self) {
        let is_busy = |(task, stage): &(AbortHandle, SharedStage)| {
            !task.is_finished() && !stage.is(ConnectionStage::ReadingRequest)
        };
        while self.0.iter().any(is_busy) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Adds a connection, and closes the oldest ones in any stage that is over its limit.
    pub fn add(&mut self, task: AbortHandle, stage: SharedStage) {
        self.0.retain(|(task, _)| !task.is_finished());
        self.0.push_back((task, stage));
        for (waiting, most) in MAX_WAITING {
            let newest_first = self.0.iter().rev().filter(|(_, stage)| stage.is(waiting));
            newest_first.skip(most).for_each(|(task, _)| task.abort());
        }
    }
}
