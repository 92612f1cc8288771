//! The `ioctl` syscall. The second byte of an ioctl's number selects its family, and each group of
//! families has its own file.

use super::{
    block::BLOCK, console::CONSOLE, filesystem::FILESYSTEM, handles::HANDLE, interfaces::SOCKET,
    ioctl_names::IOCTL_NAMES, terminal::TERMINAL, vocabulary::*,
};

const fn family(letter: u8) -> u32 {
    (letter as u32) << 8
}

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[call("ioctl", DESC, &[fd("fd"), number("op", U32, Notation::Ioctl(&IOCTL_NAMES)), switch!(Len::Int(1), 0xff00;
    [family(b'T')] => [TERMINAL],
    [family(0x89)] => [SOCKET],
    [family(b'K')] => [CONSOLE],
    [family(b'f'), family(b'X'), family(0x15), family(0x94)] => [FILESYSTEM],
    [family(0x12), family(b'L'), family(3)] => [BLOCK],
    [family(b'$'), family(b'!'), family(b'I'), family(b'R'), family(b'p'), family(0xaa), family(0xb7), family(0xff)] => [HANDLE],
    _ => [hex("argp", ULong)],
)])];
