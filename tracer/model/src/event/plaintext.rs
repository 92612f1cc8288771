//! What a program passed to its TLS library, or got from it.

use std::fmt;

use rtrace_ebpf::plaintext::{self, IN_THREAD, step};

use crate::{Fd, Nanos, Record};

/// One step of a call of a TLS library. A call with many bytes has several, in order.
#[derive(Clone, Copy)]
pub struct Plaintext<'a> {
    pub step: TlsStep,
    /// The address of the library's object for the connection.
    pub session: u64,
    pub socket: TlsSocket,
    /// When the call began.
    pub entered: Nanos,
    /// How many bytes the whole call read, was offered or accepted.
    pub total: u64,
    /// This is the call's first step of its kind.
    pub is_first: bool,
    pub bytes: &'a [u8],
    /// How many of the call's bytes after these were not copied.
    pub missing: u64,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum TlsStep {
    /// A read has returned, perhaps with no bytes.
    Read,
    /// A write has begun.
    Offered,
    /// A write has returned.
    Accepted,
    /// The session is gone, and a new one may get its address.
    Freed,
    /// A read of some session has returned bytes, which could not be copied.
    Missed,
}

/// What is known of the socket that carries a session's ciphertext.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum TlsSocket {
    Known(Fd),
    /// If the thread uses a socket during the call, it is that one.
    UsedInCall,
    /// The thread may run other tasks during the call, so its syscalls prove nothing.
    Unknown,
}

impl<'a> Plaintext<'a> {
    pub fn of_record(record: &Record<'a>) -> Option<Self> {
        let (body, bytes) = record.split::<plaintext::Plaintext>()?;
        Some(Self {
            step: match record.header.flags {
                step::READ => TlsStep::Read,
                step::OFFERED => TlsStep::Offered,
                step::ACCEPTED => TlsStep::Accepted,
                step::FREED => TlsStep::Freed,
                step::MISSED => TlsStep::Missed,
                _ => return None,
            },
            session: body.session,
            socket: match body.fd {
                0.. => TlsSocket::Known(Fd(body.fd)),
                IN_THREAD => TlsSocket::UsedInCall,
                _ => TlsSocket::Unknown,
            },
            entered: Nanos(body.entered),
            total: body.total,
            is_first: body.offset == 0,
            bytes,
            missing: body.missing,
        })
    }
}

/// Leaves out the bytes, so that no message can show them.
impl fmt::Debug for Plaintext<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} {} bytes", self.step, self.total)
    }
}
