//! Finds where each reply of a MySQL server ends.
//!
//! The login decides whether column definitions end with an EOF packet and whether they can be left
//! out. A pooled connection's login is rarely seen, so both are read from the packets' lengths.

use std::mem;

use super::packets::{Header, LONGEST, PacketReader, integer, u16_at, u32_at};
use crate::requests::protocols::{
    input::{Input, Unframed},
    queue::MysqlReply,
};

const OK: u8 = 0x00;
const ASKS_FOR_FILE: u8 = 0xfb;
const EOF: u8 = 0xfe;
const ERROR: u8 = 0xff;
/// An OK packet that stands in for an EOF packet is longer than this.
const EOF_LEN: usize = 5;
/// MariaDB sends its progress reports as errors with this code.
const PROGRESS: u16 = 0xffff;
/// Enough for the status of any OK packet.
const KEPT: usize = 21;

/// Flags in the server's status.
const MORE_RESULTS: u16 = 0x0008;
const HAS_CURSOR: u16 = 0x0040;
const NO_BACKSLASH_ESCAPES: u16 = 0x0200;

/// What a packet means for the request that it answers.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Meaning {
    /// The reply goes on.
    Part,
    /// The server waits for the file of a `LOAD DATA LOCAL`.
    AsksForFile,
    Done,
    /// The statement has been given this id. Unless the reply `is_done`, definitions follow.
    Prepared {
        id: u32,
        is_done: bool,
    },
    /// `is_rejected` means that the server may not have understood the statement.
    Failed {
        code: u16,
        is_rejected: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
enum Place {
    #[default]
    BeforeReply,
    /// An earlier result has announced another, or the client is sending a file.
    BeforeResult,
    /// This many column definitions are left.
    Columns(u64),
    BeforeRows,
    Rows,
    /// This many definitions of a prepared statement's parameters and columns are left.
    Definitions(u32),
    /// A prepared statement's last definition has come, and an EOF packet may follow.
    AfterDefinitions,
}

#[derive(Default)]
pub struct Replies {
    packets: PacketReader,
    place: Place,
    /// The sequence number that the next packet of this reply must have, if that is known.
    sequence: Option<u8>,
    /// The meaning of the current packet, which takes effect when the packet ends.
    meaning: Option<Meaning>,
    /// The server's latest status says that a backslash in a string escapes the next character.
    pub has_escapes: bool,
}

impl Replies {
    /// Discards any partly parsed reply, so that the next bytes begin a new one.
    pub fn restart(&mut self) {
        *self = Self {
            has_escapes: self.has_escapes,
            ..Self::default()
        };
    }

    /// Reads some of a packet. Returns its meaning once it has ended. `may_start_late` says that the
    /// command may have taken several sequence numbers.
    pub fn read(
        &mut self,
        input: &mut Input<'_>,
        reply: MysqlReply,
        may_start_late: bool,
    ) -> Result<Option<Meaning>, Unframed> {
        let Some(header) = self.packets.header(input)? else {
            return Ok(None);
        };
        if self.meaning.is_none() {
            if !self.read_start(input, header, reply)? {
                return Ok(None);
            }
            let payload = mem::take(&mut self.packets.payload);
            self.meaning = self.follow(header, &payload, reply, may_start_late);
            self.packets.payload = payload;
            self.meaning.ok_or(Unframed::Malformed)?;
        }
        let has_ended = self.packets.finish(input);
        Ok(self.meaning.take_if(|_| has_ended))
    }

    /// Keeps as much of the packet as shows its meaning. Of a row, that is one byte.
    fn read_start(
        &mut self,
        input: &mut Input<'_>,
        header: Header,
        reply: MysqlReply,
    ) -> Result<bool, Unframed> {
        if header.is_continuation || !self.packets.keep(input, 1)? {
            return Ok(header.is_continuation);
        }
        let is_data = match (self.place, self.packets.payload.first()) {
            (_, Some(&ERROR)) => false,
            (_, first) if reply == MysqlReply::Login => first != Some(&OK),
            (Place::BeforeReply | Place::BeforeResult | Place::AfterDefinitions, _) => false,
            (_, first) => first != Some(&EOF),
        };
        Ok(is_data || self.packets.keep(input, KEPT)?)
    }

    /// Moves past one packet. Returns `None` if the packet cannot come at this place.
    fn follow(
        &mut self,
        header: Header,
        payload: &[u8],
        reply: MysqlReply,
        may_start_late: bool,
    ) -> Option<Meaning> {
        let is_eof = payload.first() == Some(&EOF) && header.len == EOF_LEN;
        if self.place == Place::AfterDefinitions {
            self.place = Place::BeforeReply;
            if is_eof && Some(header.sequence) == self.sequence {
                return Some(Meaning::Part);
            }
        }
        let expected = match self.place {
            _ if reply == MysqlReply::Login => None,
            Place::BeforeReply => (!may_start_late).then_some(1),
            _ => self.sequence,
        };
        let is_error = payload.first() == Some(&ERROR);
        // A server that is about to close the connection sends an error at any time.
        if !is_error && expected.is_some_and(|it| it != header.sequence) {
            return None;
        }
        self.sequence = Some(header.sequence.wrapping_add(1));
        let meaning = match is_error {
            true => self.error(payload)?,
            false if header.is_continuation => Meaning::Part,
            false => self.advance(header.len, payload, reply)?,
        };
        match meaning {
            Meaning::Done | Meaning::Prepared { is_done: true, .. }
                if reply == MysqlReply::Prepared =>
            {
                self.place = Place::AfterDefinitions;
            }
            Meaning::Done | Meaning::Failed { .. } => self.place = Place::BeforeReply,
            Meaning::AsksForFile => (self.place, self.sequence) = (Place::BeforeResult, None),
            Meaning::Part | Meaning::Prepared { .. } => {}
        }
        Some(meaning)
    }

    fn error(&mut self, payload: &[u8]) -> Option<Meaning> {
        const UNKNOWN_STATEMENT: u16 = 1243;
        let code = u16_at(payload, 1)?;
        if code == PROGRESS {
            // The packets of a file that the client sends meanwhile take sequence numbers too.
            self.sequence = None;
            if self.place == Place::BeforeReply {
                self.place = Place::BeforeResult;
            }
            return Some(Meaning::Part);
        }
        // The SQLSTATE's class is 42 for bad syntax or an unknown name, and 3D for no database.
        let is_rejected = matches!(payload.get(3..6), Some(b"#42" | b"#3D"));
        Some(Meaning::Failed {
            code,
            is_rejected: is_rejected || code == UNKNOWN_STATEMENT,
        })
    }

    /// `payload` is the start of a packet of `len` bytes, which is not an error.
    fn advance(&mut self, len: usize, payload: &[u8], reply: MysqlReply) -> Option<Meaning> {
        let first = payload.first().copied();
        // A row begins with the same byte only if its first value fills the packet.
        let ends_list = first == Some(EOF) && len < LONGEST;
        let is_eof = ends_list && len == EOF_LEN;
        self.place = match (self.place, reply) {
            (_, MysqlReply::Login) if first != Some(OK) => Place::BeforeReply,
            (_, MysqlReply::OnePacket) => return Some(Meaning::Done),
            (Place::Definitions(_), _) if is_eof => self.place,
            (Place::Definitions(1), _) => return Some(Meaning::Done),
            (Place::Definitions(left), _) => Place::Definitions(left - 1),
            (_, MysqlReply::Prepared) => {
                let id = u32_at(payload, 1).filter(|_| first == Some(OK))?;
                let left = u32::from(u16_at(payload, 5)?) + u32::from(u16_at(payload, 7)?);
                // A thirteenth byte says whether the definitions are sent.
                let is_done = left == 0 || payload.get(12) == Some(&0);
                self.place = Place::Definitions(left);
                return Some(Meaning::Prepared { id, is_done });
            }
            (Place::Columns(1), _) => Place::BeforeRows,
            (Place::Columns(left), _) => Place::Columns(left - 1),
            (Place::BeforeRows, _) if is_eof => {
                if reply == MysqlReply::Cursor && u16_at(payload, 3)? & HAS_CURSOR != 0 {
                    return Some(Meaning::Done);
                }
                Place::Rows
            }
            (Place::BeforeRows | Place::Rows, _) | (_, MysqlReply::Rows) if !ends_list => {
                Place::Rows
            }
            _ if ends_list || first == Some(OK) => {
                let status = status(payload, is_eof)?;
                self.has_escapes = status & NO_BACKSLASH_ESCAPES == 0;
                if status & MORE_RESULTS == 0
                    || matches!(reply, MysqlReply::Rows | MysqlReply::Login)
                {
                    return Some(Meaning::Done);
                }
                Place::BeforeResult
            }
            _ if first == Some(ASKS_FOR_FILE) => return Some(Meaning::AsksForFile),
            _ => {
                let mut rest = payload;
                // A byte after the count of columns says whether their definitions are sent.
                match (integer(&mut rest)?, rest) {
                    (count @ 1.., [] | [1]) => Place::Columns(count),
                    (1.., [0]) => Place::BeforeRows,
                    _ => return None,
                }
            }
        };
        Some(Meaning::Part)
    }
}

/// The server's status in an EOF packet or an OK packet.
fn status(payload: &[u8], is_eof: bool) -> Option<u16> {
    if is_eof {
        return u16_at(payload, 3);
    }
    // The count of changed rows and the last inserted id come first.
    let mut rest = payload.get(1..)?;
    integer(&mut rest)?;
    integer(&mut rest)?;
    u16_at(rest, 0)
}
