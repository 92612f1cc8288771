//! What is kept of a request from its beginning until it becomes an event.

use std::sync::Arc;

use super::{
    arrivals::Queued,
    follow::Followed,
    joins::Loose,
    output_queue::FinishedRequest,
    runners::{MINOR, RequestHandle},
    sent::Sent,
};
use rtrace_model::{
    AccountedCause, NamedRequest, Nanos, PairedRequest, RequestEnding, RequestLabel, RequestRole,
    Stack, Task, Tid, TimeAccount,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct RequestSettings {
    /// A shorter request is left out.
    pub shortest: Nanos,
    pub has_accounts: bool,
    pub has_names: bool,
    /// `-v`: an HTTP request is named by its real path, not by its route.
    pub has_paths: bool,
}

/// A request that has begun.
pub struct RequestState {
    pub handle: RequestHandle,
    pub followed: Followed,
    pub task: Task,
    pub socket: Arc<[u8]>,
    pub inode: u64,
    pub stream: u32,
    /// When the request was read, or when its write began.
    pub began: Nanos,
    pub queued: Option<Queued>,
    pub queue_cause: Option<Box<AccountedCause>>,
    /// Its queue has had no other request meanwhile.
    pub is_alone: bool,
    pub is_one_way: bool,
    pub stack: Option<Stack>,
    /// For a reply whose end is not marked, the request's result as of the latest part.
    pub reply: Option<Box<Reply>>,
}

pub struct Reply {
    pub ended: Nanos,
    pub tid: Tid,
    pub account: Option<TimeAccount>,
    pub is_overlapped: bool,
    /// These three are for a request that was sent.
    pub parent: Option<u64>,
    pub sent: Option<Arc<Sent>>,
    pub unread: Queued,
}

pub type Outcome = (RequestLabel, RequestEnding);

impl RequestState {
    pub fn has_reply(&self) -> bool {
        self.reply.is_some()
    }

    /// When the request reached the machine, or was sent.
    pub fn arrived(&self) -> Nanos {
        self.began - self.queued.unwrap_or_default().time
    }

    pub fn named(&self, label: &RequestLabel) -> NamedRequest {
        NamedRequest {
            id: self.handle.id,
            name: label.name.clone(),
        }
    }

    pub fn into_finished(
        self,
        reply: Reply,
        (label, ending): Outcome,
        loose: Loose,
    ) -> FinishedRequest {
        let whole = reply.account.as_ref().filter(|it| !it.is_partial);
        let began = self.arrived();
        // The stack at the start of a request says where an outgoing one was sent from. It says
        // nothing about where any request's time went.
        let stack = match &reply.account {
            _ if whole.is_none() && self.handle.role == RequestRole::Client => self.stack,
            Some(account) => {
                let main = account
                    .items
                    .first()
                    .filter(|it| it.time.0 >= account.wall.0 / MINOR);
                main.and_then(|it| Some(it.site()?.stack.clone()))
            }
            None => None,
        };
        FinishedRequest {
            stack,
            request: PairedRequest {
                id: self.handle.id,
                parent: reply.parent,
                role: self.handle.role,
                label,
                ending,
                socket: self.socket,
                queued: self.queued.map(|it| it.time),
                cpu: whole.map(TimeAccount::cpu),
                account: reply.account,
                folded: Vec::new(),
                is_folded: false,
                is_overlapped: reply.is_overlapped,
                finished_by: (reply.tid != self.task.tid).then_some(reply.tid),
            },
            task: self.task,
            began,
            ended: reply.ended,
            loose,
        }
    }
}
