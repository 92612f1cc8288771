//! The bounds on what one call captures, whatever lengths and counts the program passes and
//! whatever `-s` says. All that goes over one is shown as cut. The kernel side bounds each plan as
//! a whole besides, by `STEP_BUDGET` and `BYTE_BUDGET`.

use rtrace_ebpf::piece::CHUNK;
pub use rtrace_ebpf::plan::PAGE;

/// The `-s` that holds unless another is given.
pub const DEFAULT_STRING: usize = 32;
/// The bytes of one buffer, or of one string that `-s` applies to.
pub const BUFFER: usize = 1 << 20;
/// The bytes of a path or a name, which `-s` does not apply to. The longest path just fits.
pub const PATH: usize = CHUNK - 1;
/// The elements of one array. The kernel takes no more buffers or messages than this in one call.
pub const ELEMENTS: usize = 1024;
/// The arguments and the variables of an exec, and the descriptors of a `poll` or `select`.
pub const COUNTED: usize = 4096;
/// The bytes of one run of records: directory entries, control messages or netlink messages.
pub const RECORDS: usize = 64 << 10;
/// The values of one call. Many pointers may lead to one piece, so its size alone bounds nothing.
pub const VALUES: usize = 1 << 16;
/// The descriptors of a set that the kernel tests one by one; a larger set is tested afterwards.
pub const TESTED_DESCRIPTORS: usize = 6;
/// The bytes of a structure that grows with the kernel, which takes no more than a page.
pub const GROWN: usize = CHUNK;
