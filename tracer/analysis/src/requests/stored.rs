//! How a recording stores [`PairingStep`]s, instead of the bytes that went through sockets.
//!
//! A record of kind [`STEPS_KIND`](rtrace_model::STEPS_KIND) comes just before the event that
//! caused its steps, or at the end of the recording. Its body is a series of length-delimited
//! protobuf messages.

use std::mem;

use prost::Message;

use super::{
    open::{Beginning, OpenRequests, PairingStep, PassedOver},
    protocols::IoCall,
};
use rtrace_model::{
    Event, Fact, Kind, Nanos, Protocol, RequestEnding, RequestLabel, RequestName, RequestRole, Tid,
};

/// More open requests than a live trace has memory for. Only a damaged recording reaches this.
const MOST_OPEN: usize = 1 << 17;
const LONGEST_SOCKET: usize = 512;
const LONGEST_ERROR: usize = 24;

// Recordings store indexes into these lists, so add new entries only at the end.
const ROLES: [RequestRole; 2] = [RequestRole::Server, RequestRole::Client];
const PROTOCOLS: [Protocol; 8] = [
    Protocol::Unknown,
    Protocol::Http,
    Protocol::Redis,
    Protocol::Postgres,
    Protocol::Dns,
    Protocol::Http2,
    Protocol::Grpc,
    Protocol::Mysql,
];
const ENDINGS: [RequestEnding; 3] = [
    RequestEnding::Answered,
    RequestEnding::Closed,
    RequestEnding::Unfinished,
];

mod kind {
    pub const BEGAN: u32 = 1;
    pub const REPLIED: u32 = 2;
    pub const ENDED: u32 = 3;
    pub const UNPAIRED: u32 = 4;
    pub const WITHDRAWN: u32 = 5;
    pub const ONE_WAY: u32 = 6;
    pub const PASSED_OVER: u32 = 7;
}

/// Each kind of step sets only the fields that its [`PairingStep`] has.
#[derive(Message)]
struct StoredStep {
    #[prost(uint32, tag = "1")]
    kind: u32,
    #[prost(uint64, tag = "2")]
    inode: u64,
    #[prost(uint32, tag = "3")]
    role: u32,
    #[prost(bytes = "vec", tag = "4")]
    socket: Vec<u8>,
    /// When the request began, or when the syscall that moved the reply ended. `tid` is that
    /// syscall's thread.
    #[prost(uint64, optional, tag = "5")]
    time: Option<u64>,
    #[prost(uint32, tag = "6")]
    tid: u32,
    #[prost(uint32, tag = "7")]
    ending: u32,
    #[prost(uint32, tag = "8")]
    protocol: u32,
    #[prost(message, optional, tag = "9")]
    name: Option<StoredName>,
    #[prost(message, optional, tag = "10")]
    real_path: Option<StoredName>,
    #[prost(uint32, optional, tag = "11")]
    status: Option<u32>,
    #[prost(string, optional, tag = "12")]
    error: Option<String>,
    #[prost(bool, tag = "13")]
    is_by_turns: bool,
    #[prost(uint64, tag = "14")]
    unpairable: u64,
    #[prost(uint64, tag = "15")]
    undecided: u64,
    #[prost(uint64, tag = "16")]
    unseen: u64,
    #[prost(uint32, tag = "17")]
    stream: u32,
    #[prost(bool, tag = "18")]
    is_tls: bool,
}

#[derive(Message)]
struct StoredName {
    #[prost(bytes = "vec", tag = "1")]
    text: Vec<u8>,
    #[prost(bool, tag = "2")]
    is_cut: bool,
}

fn place<T: PartialEq>(list: &[T], value: &T) -> u32 {
    list.iter().take_while(|it| *it != value).count() as u32
}

pub struct StepWriter {
    /// Store the real paths of HTTP requests too, as `-v` asks.
    pub keeps_paths: bool,
    /// The body of the next record.
    pub body: Vec<u8>,
}

impl StepWriter {
    pub fn write(&mut self, inode: u64, step: &PairingStep) {
        let bare = |kind, at: Option<IoCall>| StoredStep {
            kind,
            inode,
            time: at.map(|at| at.ended.0),
            tid: at.map_or(0, |at| at.tid.0),
            ..StoredStep::default()
        };
        let name = |name: &RequestName| StoredName {
            text: name.text.clone(),
            is_cut: name.is_cut,
        };
        let stored = match step {
            PairingStep::Began(beginning) => StoredStep {
                role: place(&ROLES, &beginning.role),
                socket: beginning.socket.to_vec(),
                stream: beginning.stream,
                time: beginning.time.map(|it| it.0),
                ..bare(kind::BEGAN, None)
            },
            PairingStep::Replied(at) => bare(kind::REPLIED, Some(*at)),
            PairingStep::Ended(label, ending, at) => StoredStep {
                ending: place(&ENDINGS, ending),
                protocol: place(&PROTOCOLS, &label.protocol),
                name: label.name.as_ref().map(name),
                real_path: label
                    .real_path
                    .as_ref()
                    .filter(|_| self.keeps_paths)
                    .map(name),
                status: label.status.map(u32::from),
                error: label.error.as_deref().map(String::from),
                is_by_turns: label.is_by_turns,
                is_tls: label.is_tls,
                ..bare(kind::ENDED, *at)
            },
            PairingStep::Unpaired => bare(kind::UNPAIRED, None),
            PairingStep::Withdrawn => bare(kind::WITHDRAWN, None),
            PairingStep::OneWay => bare(kind::ONE_WAY, None),
            PairingStep::PassedOver(counts) => StoredStep {
                unpairable: counts.unpairable,
                undecided: counts.undecided,
                unseen: counts.unseen,
                ..bare(kind::PASSED_OVER, None)
            },
        };
        // Encoding fails only if the buffer is full, and a `Vec` grows.
        _ = stored.encode_length_delimited(&mut self.body);
    }
}

impl StoredStep {
    /// Returns `None` if the step is damaged, or of a kind that a newer rtrace wrote.
    fn into_step(self) -> Option<PairingStep> {
        let at = self.time.map(|time| IoCall {
            ended: Nanos(time),
            tid: Tid(self.tid),
            ..IoCall::default()
        });
        let name = |name: StoredName| RequestName::new(name.text, name.is_cut);
        let is_code = |code: &String| {
            let is_plain = |it: u8| it.is_ascii_alphanumeric() || it == b'_';
            code.len() <= LONGEST_ERROR && code.bytes().all(is_plain)
        };
        Some(match self.kind {
            kind::BEGAN if self.socket.len() <= LONGEST_SOCKET => PairingStep::Began(Beginning {
                role: *ROLES.get(self.role as usize)?,
                socket: self.socket.into(),
                stream: self.stream,
                time: self.time.map(Nanos),
            }),
            kind::REPLIED => PairingStep::Replied(at?),
            kind::ENDED => {
                let protocol = PROTOCOLS.get(self.protocol as usize);
                let label = RequestLabel {
                    protocol: protocol.copied().unwrap_or_default(),
                    name: self.name.map(name),
                    real_path: self.real_path.map(name),
                    status: self.status.and_then(|status| status.try_into().ok()),
                    error: self.error.filter(is_code).map(Into::into),
                    is_by_turns: self.is_by_turns,
                    is_tls: self.is_tls,
                };
                match ENDINGS.get(self.ending as usize) {
                    Some(ending) => PairingStep::Ended(label, *ending, at),
                    None => PairingStep::Unpaired,
                }
            }
            kind::UNPAIRED => PairingStep::Unpaired,
            kind::WITHDRAWN => PairingStep::Withdrawn,
            kind::ONE_WAY => PairingStep::OneWay,
            kind::PASSED_OVER => PairingStep::PassedOver(PassedOver {
                unpairable: self.unpairable,
                undecided: self.undecided,
                unseen: self.unseen,
            }),
            _ => return None,
        })
    }
}

/// Takes the place of [`Pairing`](super::pairing::Pairing) when a recording stores steps.
#[derive(Default)]
pub struct StepReader {
    /// The steps that the next event caused.
    pending: Vec<u8>,
}

impl StepReader {
    #[inline]
    pub fn follow(&mut self, event: &Event<'_>, open: &mut OpenRequests) {
        if let Kind::Fact(Fact::RequestSteps(body)) = event.kind {
            self.apply(None, open);
            self.pending.extend_from_slice(body);
        } else if !self.pending.is_empty() {
            self.apply(Some(event), open);
        }
    }

    /// Counts the requests that are still open as lost: a truncated recording has neither their
    /// names nor their endings.
    pub fn finish(&mut self, open: &mut OpenRequests) {
        self.apply(None, open);
        open.abandon_all();
    }

    fn apply(&mut self, cause: Option<&Event<'_>>, open: &mut OpenRequests) {
        let mut pending = mem::take(&mut self.pending);
        let mut rest = &pending[..];
        while !rest.is_empty()
            && let Ok(stored) = StoredStep::decode_length_delimited(&mut rest)
        {
            if let (inode, Some(step)) = (stored.inode, stored.into_step()) {
                open.apply(inode, step, cause);
            }
            if open.count() > MOST_OPEN {
                open.abandon_all();
            }
        }
        pending.clear();
        self.pending = pending;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{requests::RequestSettings, sockets::Sockets};
    use rtrace_model::{Abi, CallOutcome, Detail, Syscall, Task};
    use rtrace_syscall::{Decoder, RawCall};

    /// Replays calls that end at 10, 20 and so on, each with these steps. Gives the start and the
    /// end of each request, and how many were lost.
    fn replay(calls: &[&[PairingStep]]) -> (Vec<(u64, u64)>, u64) {
        let mut decoder = Decoder::new(Detail::default());
        let raw = RawCall {
            abi: Abi::X86_64,
            number: 0,
            args: [0; 6],
            result: Some(1),
            pieces: &[],
        };
        let syscall = Syscall {
            call: decoder.call(&raw),
            registers: &raw.args,
            took: None,
            outcome: CallOutcome::Succeeded,
            ip: None,
            spent: Default::default(),
            is_tallied: false,
            tampering: Default::default(),
        };
        let (mut reader, task) = (StepReader::default(), Task::default());
        let mut open = OpenRequests::new(RequestSettings::default());
        let mut sockets: Sockets = Sockets::new(false);
        for (steps, time) in calls.iter().zip((10..).step_by(10).map(Nanos)) {
            let mut writer = StepWriter {
                keeps_paths: false,
                body: Vec::new(),
            };
            steps.iter().for_each(|step| writer.write(7, step));
            let stored =
                Event::about_the_trace(time, time, Kind::Fact(Fact::RequestSteps(&writer.body)));
            let call = Event {
                kind: Kind::Syscall(&syscall),
                task: Some(&task),
                ..stored
            };
            for event in [stored, call] {
                open.observe(&event, &mut sockets, |_, open| reader.follow(&event, open));
            }
        }
        reader.finish(&mut open);
        open.output.turn(Nanos(0));
        let times = open
            .output
            .turn(Nanos(0))
            .map(|it| (it.began.0, it.ended.0));
        (times.collect(), open.omissions.unpaired)
    }

    #[test]
    fn steps_apply_to_the_call_after_them_and_a_damaged_list_makes_up_no_request() {
        let began = || PairingStep::began(RequestRole::Server, Default::default());
        let ended = |time| {
            let at = IoCall {
                ended: Nanos(time),
                ..IoCall::default()
            };
            PairingStep::Ended(RequestLabel::default(), RequestEnding::Answered, Some(at))
        };
        assert_eq!(
            replay(&[&[], &[began(), began()], &[ended(30)], &[ended(40)]]),
            (vec![(20, 30), (20, 40)], 0)
        );
        assert_eq!(
            replay(&[&[ended(10), PairingStep::OneWay], &[began()]]),
            (vec![], 1)
        );
        assert_eq!(replay(&[&[began()], &[ended(1)]]), (vec![(10, 10)], 0));
        let endless = vec![began(); MOST_OPEN + 1];
        assert_eq!(
            replay(&[&endless, &[ended(20)]]),
            (vec![], MOST_OPEN as u64 + 1)
        );
    }

    /// Released recordings hold these bytes, so they must keep their meaning.
    #[test]
    fn each_step_has_its_bytes_and_comes_back_from_them() {
        let at = IoCall {
            ended: Nanos(9),
            tid: Tid(8),
            ..IoCall::default()
        };
        let label = RequestLabel {
            protocol: Protocol::Postgres,
            name: Some(RequestName::new(b"n".into(), true)),
            real_path: Some(RequestName::new(b"p".into(), false)),
            status: Some(100),
            error: Some("E".into()),
            is_by_turns: true,
            is_tls: false,
        };
        let counts = PassedOver {
            unpairable: 1,
            undecided: 2,
            unseen: 3,
        };
        let steps: [(PairingStep, &[u8]); 7] = [
            (PairingStep::began(RequestRole::Client, b"s"[..].into()), b"\x08\x01\x10\x07\x18\x01\x22\x01s"),
            (PairingStep::Replied(at), b"\x08\x02\x10\x07\x28\x09\x30\x08"),
            (
                PairingStep::Ended(label, RequestEnding::Unfinished, None),
                b"\x08\x03\x10\x07\x38\x02\x40\x03\x4a\x05\x0a\x01n\x10\x01\x52\x03\x0a\x01p\x58\x64\x62\x01E\x68\x01",
            ),
            (PairingStep::Unpaired, b"\x08\x04\x10\x07"),
            (PairingStep::Withdrawn, b"\x08\x05\x10\x07"),
            (PairingStep::OneWay, b"\x08\x06\x10\x07"),
            (PairingStep::PassedOver(counts), b"\x08\x07\x10\x07\x70\x01\x78\x02\x80\x01\x03"),
        ];
        for (step, bytes) in steps {
            let mut writer = StepWriter {
                keeps_paths: true,
                body: Vec::new(),
            };
            writer.write(7, &step);
            assert_eq!(writer.body, [&[bytes.len() as u8], bytes].concat());
            assert_eq!(StoredStep::decode(bytes).unwrap().into_step(), Some(step));
        }
    }

    #[test]
    fn an_error_code_from_a_file_is_only_letters_and_digits() {
        let stored = StoredStep {
            kind: kind::ENDED,
            error: Some("\x1b[2J".into()),
            ..StoredStep::default()
        };
        let plain = PairingStep::Ended(RequestLabel::default(), RequestEnding::Answered, None);
        assert_eq!(stored.into_step(), Some(plain));
    }
}
