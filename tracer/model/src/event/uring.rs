//! An io_uring operation.

use linux_raw_sys::io_uring::io_uring_op;

use crate::{CallOutcome, Errno, Fd};

#[derive(Clone, Copy, Debug)]
pub struct Uring {
    pub opcode: u32,
    /// The `fd` field of the submission. Some operations ignore it: see [`Self::descriptor`].
    pub fd: Fd,
    /// `fd` is an index among the ring's registered files.
    pub is_fixed_file: bool,
    pub user_data: u64,
    /// `None` if no completion was seen.
    pub result: Option<i32>,
    /// Whether this is a multishot operation that will complete again.
    pub has_more: bool,
}

macro_rules! operations {
    ($($name:ident)*) => {
        &[$((io_uring_op::$name as u32, stringify!($name)),)*]
    };
}

const ON_A_DESCRIPTOR: &[(u32, &str)] = operations!(
    IORING_OP_READV IORING_OP_WRITEV IORING_OP_FSYNC IORING_OP_READ_FIXED IORING_OP_WRITE_FIXED
    IORING_OP_POLL_ADD IORING_OP_SYNC_FILE_RANGE IORING_OP_SENDMSG IORING_OP_RECVMSG IORING_OP_ACCEPT
    IORING_OP_CONNECT IORING_OP_FALLOCATE IORING_OP_OPENAT IORING_OP_CLOSE IORING_OP_STATX
    IORING_OP_READ IORING_OP_WRITE IORING_OP_FADVISE IORING_OP_SEND IORING_OP_RECV IORING_OP_OPENAT2
    IORING_OP_EPOLL_CTL IORING_OP_SPLICE IORING_OP_TEE IORING_OP_SHUTDOWN IORING_OP_RENAMEAT
    IORING_OP_UNLINKAT IORING_OP_MKDIRAT IORING_OP_SYMLINKAT IORING_OP_LINKAT IORING_OP_MSG_RING
    IORING_OP_FSETXATTR IORING_OP_FGETXATTR IORING_OP_URING_CMD IORING_OP_SEND_ZC IORING_OP_SENDMSG_ZC
    IORING_OP_READ_MULTISHOT IORING_OP_FIXED_FD_INSTALL IORING_OP_FTRUNCATE IORING_OP_BIND
    IORING_OP_LISTEN IORING_OP_RECV_ZC IORING_OP_EPOLL_WAIT IORING_OP_READV_FIXED IORING_OP_WRITEV_FIXED
);

const OTHERS: &[(u32, &str)] = operations!(
    IORING_OP_NOP IORING_OP_POLL_REMOVE IORING_OP_TIMEOUT IORING_OP_TIMEOUT_REMOVE
    IORING_OP_ASYNC_CANCEL IORING_OP_LINK_TIMEOUT IORING_OP_FILES_UPDATE IORING_OP_MADVISE
    IORING_OP_PROVIDE_BUFFERS IORING_OP_REMOVE_BUFFERS IORING_OP_SETXATTR IORING_OP_GETXATTR
    IORING_OP_SOCKET IORING_OP_WAITID IORING_OP_FUTEX_WAIT IORING_OP_FUTEX_WAKE IORING_OP_FUTEX_WAITV
    IORING_OP_PIPE
);

impl Uring {
    fn name_among(&self, operations: &[(u32, &'static str)]) -> Option<&'static str> {
        let (_, name) = operations
            .iter()
            .find(|(opcode, _)| *opcode == self.opcode)?;
        name.strip_prefix("IORING_OP_")
    }

    /// The operation's name, such as `READ`, or `None` for an opcode that rtrace does not know.
    pub fn name(&self) -> Option<&'static str> {
        self.name_among(ON_A_DESCRIPTOR)
            .or_else(|| self.name_among(OTHERS))
    }

    pub fn descriptor(&self) -> Option<Fd> {
        self.name_among(OTHERS).is_none().then_some(self.fd)
    }

    pub fn outcome(&self) -> CallOutcome {
        match (self.result, self.errno()) {
            (None, _) => CallOutcome::Unfinished,
            (_, Some(_)) => CallOutcome::Failed,
            (_, None) => CallOutcome::Succeeded,
        }
    }

    pub fn errno(&self) -> Option<Errno> {
        let failure = self.result.filter(|result| (-4095..0).contains(result));
        failure.map(|result| Errno(-result as u16))
    }
}
