//! The parts of `--tls` that need no library: holding written bytes, and finding a session's socket.

use super::{CallOutcome, TlsConnections, outgoing::Outgoing, records::each_record};
use crate::requests::protocols::{Input, IoCall};
use rtrace_model::{Fd, Nanos, Plaintext, Task, TlsSocket, TlsStep};

fn whole(bytes: &[u8]) -> Input<'_> {
    Input { bytes, missing: 0 }
}

/// A seeded source of numbers below a bound.
fn dice(mut state: u64) -> impl FnMut(usize) -> usize {
    move |bound| {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (state >> 33) as usize % bound
    }
}

/// A record of TLS 1.3 that carries `len` bytes.
fn sealed(len: usize) -> Vec<u8> {
    let body = len as u16 + 17;
    [&[23, 3, 3][..], &body.to_be_bytes(), &vec![0; body.into()]].concat()
}

#[test]
fn each_byte_is_taken_once_however_writes_are_cut_short() {
    let text = Vec::from_iter((0..3000).map(|it| (it % 251) as u8));
    for seed in 0..200 {
        let (mut roll, mut outgoing) = (dice(seed), Outgoing::default());
        let (mut accepted, mut taken) = (0, Vec::new());
        while accepted < text.len() {
            let offered = &text[accepted..text.len().min(accepted + 1 + roll(400))];
            for chunk in offered.chunks(1 + roll(100)) {
                outgoing.offer(whole(chunk), true);
            }
            taken.extend(outgoing.take(roll(300) as u64));
            let count = roll(2) * (1 + roll(offered.len()));
            outgoing.accept(count as u64);
            accepted += count;
        }
        taken.extend(outgoing.take(u64::MAX));
        let bytes = taken.iter().flat_map(|it| it.input().bytes);
        assert!(bytes.eq(&text), "seed {seed}");
        assert_eq!(outgoing.weight(), 0);
    }
}

#[test]
fn bytes_that_have_no_room_are_still_counted() {
    let mut outgoing = Outgoing::default();
    for _ in 0..1000 {
        outgoing.offer(whole(&[1; 4096]), true);
    }
    assert!(outgoing.weight() < 300 << 10);
    let len = |it: Input<'_>| it.bytes.len() as u64 + it.missing;
    let taken = outgoing.take(u64::MAX);
    assert_eq!(
        taken.iter().map(|it| len(it.input())).sum::<u64>(),
        4_096_000
    );
}

#[test]
fn records_are_found_across_buffers_and_damage_is_harmless() {
    let bytes = [sealed(0), sealed(300), sealed(7)].concat();
    for seed in 0..500 {
        let (mut roll, mut bytes, mut found) = (dice(seed), bytes.clone(), Vec::new());
        let size = 1 + roll(40);
        let inputs = Vec::from_iter(bytes.chunks(size).map(whole));
        each_record(&inputs, |_, len| found.push(len));
        assert_eq!(found, [17, 317, 24]);
        bytes[roll(30)] = roll(256) as u8;
        let cut = bytes.chunks(size).map(|bytes| Input {
            bytes,
            missing: roll(2) as u64,
        });
        each_record(&Vec::from_iter(cut), |_, len| assert!(len < 0x4900));
    }
}

/// One thread whose library works on memory.
struct Loop(TlsConnections, Nanos);

impl Loop {
    fn new() -> Self {
        Self(TlsConnections::new(true), Nanos(0))
    }

    /// Moves a record with `len` bytes of plaintext. Returns the plaintext that a write has carried.
    fn syscall(&mut self, inode: u64, is_write: bool, len: usize) -> Vec<u8> {
        self.1.0 += 1;
        let at = IoCall {
            began: self.1,
            ended: self.1,
            is_write,
            ..IoCall::default()
        };
        let (record, user) = (sealed(len), (Task::default().pid, Fd(inode as i32)));
        let inputs = [whole(&record)];
        assert!(self.0.follow_syscall(inode, user, at, &inputs));
        let parts = is_write.then(|| self.0.carried_by(inode, record.len() as u64, &inputs));
        let parts = parts.unwrap_or_default();
        parts
            .iter()
            .flat_map(|it| it.input().bytes)
            .copied()
            .collect()
    }

    /// Returns the inode of the connection that a read's bytes belong to.
    fn call(&mut self, session: u64, steps: &[TlsStep], bytes: &[u8]) -> Option<u64> {
        self.1.0 += 1;
        let mut outcome = None;
        for &step in steps {
            let plaintext = Plaintext {
                step,
                session,
                socket: TlsSocket::UsedInCall,
                entered: self.1,
                total: bytes.len() as u64,
                is_first: true,
                bytes,
                missing: 0,
            };
            outcome = self.0.follow_call(&plaintext, &Task::default(), self.1);
        }
        match outcome? {
            CallOutcome::Read(inode, _) => Some(inode),
            _ => None,
        }
    }
}

const READ: &[TlsStep] = &[TlsStep::Read];
const WRITE: &[TlsStep] = &[TlsStep::Offered, TlsStep::Accepted];

#[test]
fn a_read_is_matched_only_if_one_connection_fits() {
    let mut thread = Loop::new();
    for (inode, len) in [(1, 3), (2, 40), (3, 40)] {
        thread.syscall(inode, false, len);
    }
    assert_eq!(thread.call(10, READ, b"one"), Some(1));
    assert_eq!(thread.call(20, READ, &[0; 40]), None);
    assert_eq!(thread.call(30, READ, &[0; 90]), None);
}

#[test]
fn the_first_of_many_records_in_one_syscall_is_matched() {
    let mut thread = Loop::new();
    let bytes = [sealed(3), sealed(50).repeat(100)].concat();
    let (user, at) = ((Task::default().pid, Fd(1)), IoCall::default());
    thread.0.follow_syscall(1, user, at, &[whole(&bytes)]);
    assert_eq!(thread.call(10, READ, b"one"), Some(1));
}

#[test]
fn a_write_that_was_not_matched_is_never_taken_for_a_later_one() {
    let mut thread = Loop::new();
    thread.call(10, WRITE, b"one");
    thread.call(20, WRITE, b"two");
    assert_eq!([1, 2].map(|it| thread.syscall(it, true, 3)), [b"", b""]);
    thread.call(20, WRITE, b"new");
    assert_eq!(thread.syscall(2, true, 3), b"new");
}

#[test]
fn a_freed_sessions_address_can_serve_another_connection() {
    let mut thread = Loop::new();
    thread.syscall(1, false, 3);
    assert_eq!(thread.call(10, READ, b"one"), Some(1));
    thread.call(10, WRITE, b"bye");
    thread.call(10, &[TlsStep::Freed], b"");
    thread.syscall(2, false, 3);
    assert_eq!(thread.call(10, READ, b"two"), Some(2));
    assert_eq!(thread.syscall(1, true, 3), b"bye");
}
