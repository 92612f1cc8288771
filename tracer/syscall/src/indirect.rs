//! The i386 syscalls that take their arguments from memory, or that multiplex other syscalls, as
//! `socketcall` and `ipc` do.

/// How to find the real syscall and its arguments.
#[derive(Clone, Copy, Debug)]
pub enum Indirect {
    /// The first argument points to an array of all the arguments.
    Block,
    /// The first argument, ANDed with the mask, selects an entry of the list, counting from 1.
    Multiplexed(u32, &'static [(&'static str, IndirectSource)]),
}

#[derive(Clone, Copy, Debug)]
pub enum IndirectSource {
    /// The second argument points to an array of the real syscall's arguments.
    Block,
    Moved(&'static [Moved]),
}

/// Where to find one argument of the real syscall.
#[derive(Clone, Copy, Debug)]
pub enum Moved {
    Register(u8),
    /// The word at this index in the array that the fifth argument points to.
    Word(u8),
}

/// The argument register that points to the array which [`Moved::Word`] indexes.
pub const WORDS: u8 = 4;

macro_rules! blocks {
    ($($name:ident)*) => { &[$((stringify!($name), IndirectSource::Block)),*] };
}

pub const SOCKETCALL: Indirect = Indirect::Multiplexed(
    u32::MAX,
    blocks!(
        socket bind connect listen accept getsockname getpeername socketpair send recv sendto
        recvfrom shutdown setsockopt getsockopt sendmsg recvmsg accept4 recvmmsg sendmmsg
    ),
);

/// The `ipc` multiplexer. The high half of its selector is a version, which the C library leaves at
/// 0.
pub const IPC: Indirect = {
    use Moved::{Register as R, Word};
    const NONE: (&str, IndirectSource) = ("", IndirectSource::Block);
    Indirect::Multiplexed(
        0xffff,
        &[
            ("semop", IndirectSource::Moved(&[R(1), R(4), R(2)])),
            ("semget", IndirectSource::Moved(&[R(1), R(2), R(3)])),
            (
                "semctl",
                IndirectSource::Moved(&[R(1), R(2), R(3), Word(0)]),
            ),
            (
                "semtimedop",
                IndirectSource::Moved(&[R(1), R(4), R(2), R(5)]),
            ),
            NONE,
            NONE,
            NONE,
            NONE,
            NONE,
            NONE,
            ("msgsnd", IndirectSource::Moved(&[R(1), R(4), R(2), R(3)])),
            (
                "msgrcv",
                IndirectSource::Moved(&[R(1), Word(0), R(2), Word(1), R(3)]),
            ),
            ("msgget", IndirectSource::Moved(&[R(1), R(2)])),
            ("msgctl", IndirectSource::Moved(&[R(1), R(2), R(4)])),
            NONE,
            NONE,
            NONE,
            NONE,
            NONE,
            NONE,
            ("shmat", IndirectSource::Moved(&[R(1), R(4), R(2)])),
            ("shmdt", IndirectSource::Moved(&[R(4)])),
            ("shmget", IndirectSource::Moved(&[R(1), R(2), R(3)])),
            ("shmctl", IndirectSource::Moved(&[R(1), R(2), R(4)])),
        ],
    )
};

/// The number of bytes that the [`Moved::Word`]s among `moves` occupy.
pub fn words_len(moves: &[Moved]) -> usize {
    4 * moves
        .iter()
        .filter(|moved| matches!(moved, Moved::Word(_)))
        .count()
}
