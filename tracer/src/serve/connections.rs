//! Bounds the connections that do nothing, without making a new client wait for them.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::task::AbortHandle;

/// Of each kind that waits for its client. Together they leave profiles most of the usual 1,024
/// descriptors.
const MOST_WAITING: [(ConnectionStage, usize); 2] = [
    (ConnectionStage::ReadingRequest, 256),
    (ConnectionStage::SendingAnswer, 64),
];

#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub enum ConnectionStage {
    #[default]
    ReadingRequest,
    /// `--max-requests` bounds these.
    Answering,
    SendingAnswer,
}

/// How far one connection has come.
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
    /// Waits for those that have made their request.
    pub async fn all_answered(&self) {
        let is_busy = |(task, stage): &(AbortHandle, SharedStage)| {
            !task.is_finished() && !stage.is(ConnectionStage::ReadingRequest)
        };
        while self.0.iter().any(is_busy) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Closes the oldest of those that wait for their clients, if there are too many.
    pub fn add(&mut self, task: AbortHandle, stage: SharedStage) {
        self.0.retain(|(task, _)| !task.is_finished());
        self.0.push_back((task, stage));
        for (waiting, most) in MOST_WAITING {
            let newest_first = self.0.iter().rev().filter(|(_, stage)| stage.is(waiting));
            newest_first.skip(most).for_each(|(task, _)| task.abort());
        }
    }
}
