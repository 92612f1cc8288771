//! The protocol of MySQL and MariaDB. A request is a command that gets a reply. Logging in does not
//! count as a request.

mod commands;
mod packets;
mod replies;
#[cfg(test)]
mod tests;

use std::mem;

use rustc_hash::FxHashMap;

pub use self::commands::{is_lone_header, likeness, may_be_command};
use self::{
    commands::{BULK_EXECUTE, CLOSE, Command, EXECUTE, FETCH, PREPARE, QUERY, RESET_CONNECTION},
    packets::{Header, PacketReader, u32_at},
    replies::{Meaning, Replies},
};
use super::{
    input::{Input, Unframed},
    queue::{Expectation, MysqlReply, Queue, Sequel},
    sql,
    sql_tokens::Dialect,
};
use rtrace_model::{Protocol, RequestName};

/// How many bytes at the start of a statement are parsed.
const KEPT: usize = 2048;
const MOST_STATEMENTS: usize = 1024;
const PREPARE_PREFIX: &[u8] = b"PREPARE ";
/// In MariaDB, this id stands for the statement that was prepared last.
const LAST_PREPARED: u32 = u32::MAX;
/// The flags with which a login asks for zlib or zstd.
const COMPRESSES: u32 = 1 << 5 | 1 << 26;
/// A compressed packet's header is this much longer than a plain one's.
const COMPRESSED_HEADER_EXTRA: u64 = 3;

#[derive(Default)]
pub struct Mysql {
    requests: PacketReader,
    stage: Stage,
    pub replies: Replies,
    /// The client has sent a packet, so the next one cannot be the first of a login.
    has_begun: bool,
    /// The login has asked for compression, which begins when the login ends.
    will_compress: bool,
    /// The client is sending a file, up to an empty packet.
    is_uploading: bool,
    has_sent_long_command: bool,
    statements: FxHashMap<u32, RequestName>,
}

/// How far the client's current packet has been read.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
enum Stage {
    #[default]
    Start,
    LoginFlags,
    Command(u8),
    Rest,
}

fn prefixed(prefix: &[u8], name: &RequestName) -> RequestName {
    RequestName::new([prefix, &name.text].concat(), name.is_cut)
}

/// The name of a statement, from that of the request which prepared it.
fn prepared_statement(request: Option<&RequestName>) -> Option<RequestName> {
    let text = request?.text.strip_prefix(PREPARE_PREFIX)?;
    Some(RequestName::new(text.to_vec(), request?.is_cut))
}

impl Mysql {
    /// Roughly how many bytes the parser holds on the heap.
    pub fn weight(&self) -> usize {
        let entry = size_of::<(u32, RequestName)>();
        size_of::<Self>()
            + self.requests.payload.capacity()
            + self.statements.capacity() * entry
            + self.statements.len() * RequestName::LONGEST
    }

    /// Forgets the state that may be stale after some of the client's packets were missed. That
    /// includes the statements, since a proxy gives a closed statement's id to another.
    pub fn lose_requests(&mut self, queue: &mut Queue) {
        (self.requests, self.stage, self.statements) = Default::default();
        (self.is_uploading, self.replies.has_escapes) = (false, false);
        // The login may have ended unseen, and so compression may have begun.
        queue.is_confirmed &= !self.will_compress;
    }

    pub fn request(&mut self, input: &mut Input<'_>, queue: &mut Queue) -> Result<(), Unframed> {
        let Some(header) = self.requests.header(input)? else {
            return Ok(());
        };
        if self.stage == Stage::Start {
            self.stage = self.begin(header, input, queue)?;
        }
        // Passwords, bound values and the contents of files are not even kept.
        let kept = match self.stage {
            Stage::Start => return Ok(()),
            Stage::LoginFlags => 4,
            Stage::Command(QUERY | PREPARE) => KEPT,
            Stage::Command(EXECUTE | BULK_EXECUTE | FETCH | CLOSE) => 6,
            Stage::Command(_) | Stage::Rest => 0,
        };
        if self.requests.keep(input, kept) == Ok(false) {
            return Ok(());
        }
        let payload = mem::take(&mut self.requests.payload);
        match mem::replace(&mut self.stage, Stage::Rest) {
            Stage::LoginFlags => {
                self.will_compress = u32_at(&payload, 0).is_some_and(|it| it & COMPRESSES != 0);
            }
            Stage::Command(code) => {
                let body = payload.get(1..).unwrap_or_default();
                self.interpret(code, body, payload.len() < header.len, queue);
            }
            Stage::Start | Stage::Rest => {}
        }
        self.requests.payload = payload;
        if self.requests.finish(input) {
            self.stage = Stage::Start;
        }
        Ok(())
    }

    /// Decides what a packet is. A request begins with its command's code and not with its header,
    /// which does not show whether a reply will come.
    fn begin(
        &mut self,
        header: Header,
        input: &mut Input<'_>,
        queue: &mut Queue,
    ) -> Result<Stage, Unframed> {
        const LOGIN: Expectation = Expectation::Mysql(MysqlReply::Login);
        let is_first = !mem::replace(&mut self.has_begun, true);
        if header.is_continuation {
            return Ok(Stage::Rest);
        } else if self.is_uploading {
            self.is_uploading = header.len != 0;
            return Ok(Stage::Rest);
        } else if header.sequence != 0 && is_first {
            queue.begin_hidden(LOGIN);
            return Ok(Stage::LoginFlags);
        } else if header.sequence != 0 {
            let is_of_login = queue.expected() == Some(LOGIN);
            return is_of_login
                .then_some(Stage::Rest)
                .ok_or(Unframed::Malformed);
        } else if !self.requests.keep(input, 1)? {
            return Ok(Stage::Start);
        }
        self.has_sent_long_command |= header.len == packets::LONGEST;
        let code = *self.requests.payload.first().ok_or(Unframed::Malformed)?;
        match Command::of(code).ok_or(Unframed::Malformed)? {
            Command::Request(reply, name) => {
                queue.begin(Protocol::Mysql);
                queue.expect(Expectation::Mysql(reply));
                queue.name_newest((!name.is_empty()).then(|| RequestName::new(name.into(), false)));
                // The other commands are so short that another protocol may resemble them.
                if !matches!(code, QUERY | PREPARE | EXECUTE) {
                    queue.doubt_protocol_of_newest();
                }
            }
            Command::Login => {
                self.statements = FxHashMap::default();
                queue.begin_hidden(LOGIN);
            }
            Command::Unanswered => queue.withdraw_provisional(),
            Command::Stream => queue.sequel = Some(Sequel::Unpairable),
        }
        Ok(Stage::Command(code))
    }

    /// `body` follows the command's code. `is_cut` says that it is only the start of the command.
    fn interpret(&mut self, code: u8, body: &[u8], is_cut: bool, queue: &mut Queue) {
        let dialect = Dialect::Mysql {
            has_escapes: self.replies.has_escapes,
        };
        let name_of =
            |text| Some(sql::name(dialect, text, is_cut)).filter(|it| !it.text.is_empty());
        let id = u32_at(body, 0);
        let known = || self.statements.get(&id?);
        let name = match code {
            QUERY => commands::statement_of_query(body).and_then(name_of),
            PREPARE => {
                let name = name_of(body).map(|it| prefixed(PREPARE_PREFIX, &it));
                self.remember(LAST_PREPARED, prepared_statement(name.as_ref()));
                name
            }
            EXECUTE | BULK_EXECUTE => {
                const CURSOR_FLAGS: u8 = 0x07;
                if code == EXECUTE && body.get(4).is_some_and(|it| it & CURSOR_FLAGS != 0) {
                    queue.expect(Expectation::Mysql(MysqlReply::Cursor));
                }
                known().cloned()
            }
            FETCH => known().map(|it| prefixed(b"FETCH ", it)),
            CLOSE => return id.into_iter().for_each(|id| self.remember(id, None)),
            RESET_CONNECTION => return self.statements = FxHashMap::default(),
            _ => None,
        };
        if name.is_some() {
            queue.name_newest(name);
        }
    }

    fn remember(&mut self, id: u32, name: Option<RequestName>) {
        let Some(name) = name else {
            return drop(self.statements.remove(&id));
        };
        if self.statements.len() == MOST_STATEMENTS {
            self.statements.clear();
        }
        self.statements.insert(id, name);
    }

    pub fn reply(&mut self, input: &mut Input<'_>, queue: &mut Queue) -> Result<(), Unframed> {
        let reply = match queue.expected() {
            Some(Expectation::Mysql(reply)) => reply,
            _ => MysqlReply::Results,
        };
        let Some(meaning) = self
            .replies
            .read(input, reply, self.has_sent_long_command)?
        else {
            return Ok(());
        };
        // A short command is sent as it is even on a compressed connection, and a server reads it
        // apart from the header that shows the compression. Only the reply gives it away.
        let left = input.bytes.len() as u64 + input.missing;
        if !queue.is_confirmed && queue.now.is_write && left == COMPRESSED_HEADER_EXTRA {
            return Err(Unframed::Malformed);
        }
        queue.is_confirmed = true;
        let oldest = queue.awaited.front_mut();
        let name = oldest.and_then(|it| it.label.name.as_mut());
        match meaning {
            Meaning::Part => return Ok(()),
            Meaning::AsksForFile => {
                self.is_uploading = true;
                return Ok(());
            }
            Meaning::Done if reply == MysqlReply::Login && self.will_compress => {
                queue.sequel = Some(Sequel::Turns);
            }
            Meaning::Done => {}
            Meaning::Prepared { id, is_done } => {
                self.remember(id, prepared_statement(name.as_deref()));
                if !is_done {
                    return Ok(());
                }
            }
            Meaning::Failed { code, is_rejected } => {
                if let Some(name) = name.filter(|it| is_rejected && !commands::is_name(&it.text)) {
                    *name = sql::name_of_rejected(Dialect::Mysql { has_escapes: false }, name);
                }
                // The server says why it closes an idle connection.
                if queue.awaited.is_empty() {
                    return Ok(());
                }
                queue.fail(code.to_string().as_bytes());
            }
        }
        self.is_uploading = false;
        queue.answer();
        Ok(())
    }
}
