//! A decoded syscall.

use rtrace_ebpf::plan::is_error;

use super::{Abi, Content, Errno, Fd, Group, Node, OpenFile, Span, Value, Values};

#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// The syscall's name. For a number that is not in the table, `syscall_` and the number in hex.
    pub name: &'a str,
    /// The name in the syscall table, if the number is there. For `socketcall` and `ipc`, the name
    /// of the syscall that they multiplex.
    pub known_as: Option<&'static str>,
    pub abi: Abi,
    pub number: u32,
    pub args: Values<'a>,
    /// The kernel's return value, in which an error is negative. `None` if the call has not
    /// returned.
    pub result: Option<i64>,
    /// The decoded return value, if the call succeeded.
    pub returned: Option<Value>,
    /// Further results, such as the descriptors that `poll` found ready.
    pub remarks: &'a [Node],
    /// The working directory, if it was described for a call that takes no base directory.
    pub cwd: Span,
    /// The buffers that were captured whole, for `-e read=`, `-e write=` or `--requests`.
    pub dumps: &'a [Dump],
}

#[derive(Clone, Copy, Debug)]
pub struct Dump {
    pub span: Span,
    /// How many bytes were transferred, which may be more than were captured.
    pub len: u64,
    /// The buffer's index in the iovec array of a vectored call.
    pub index: Option<u32>,
}

/// A file name that a call was given.
#[derive(Clone, Copy, Debug)]
pub struct NamedPath<'a> {
    pub bytes: &'a [u8],
    /// The directory that a relative path starts from, if the call takes one or the working
    /// directory was described.
    pub base: Option<Descriptor<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Descriptor<'a> {
    /// `AT_FDCWD` stands for the working directory.
    pub fd: Fd,
    /// Known only if descriptors were described.
    pub file: Option<OpenFile<'a>>,
}

impl<'a> Call<'a> {
    /// The error, which may be one of the kernel's restart codes.
    pub fn errno(&self) -> Option<Errno> {
        let failure = self.result.filter(|&result| is_error(result));
        failure.map(|result| Errno(-result as u16))
    }

    /// The first number called `key` among the arguments and their members.
    pub fn number_of(&self, key: &str) -> Option<u64> {
        let nodes = self.args.nodes.iter();
        let mut nodes = nodes.skip_while(|node| node.name.key != key);
        let node = nodes.find(|node| !matches!(node.value, Value::Open(Group::Boxed)))?;
        match node.value {
            Value::Number(number, _) => Some(number),
            _ => None,
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = NamedPath<'a>> + use<'a> {
        let data = self.args.data;
        let cwd = OpenFile::parse(self.cwd.of(data)).map(|file| Descriptor {
            fd: Fd(libc::AT_FDCWD),
            file: Some(file),
        });
        let mut base = None;
        self.args
            .nodes
            .iter()
            .filter_map(move |node| match node.value {
                Value::Descriptor { base: true, .. } => {
                    base = descriptor(node.value, data);
                    None
                }
                Value::Bytes {
                    span,
                    content: Content::Path,
                    ..
                } => Some(NamedPath {
                    bytes: span.of(data),
                    base: base.take().or(cwd),
                }),
                _ => None,
            })
    }

    /// The caller's file descriptors among the arguments, in order, and then those among the results.
    pub fn descriptors(&self) -> impl Iterator<Item = Descriptor<'a>> + use<'a> {
        let data = self.args.data;
        let values = self
            .args
            .nodes
            .iter()
            .chain(self.remarks)
            .filter(|node| !node.name.foreign)
            .map(|node| node.value);
        values
            .chain(self.returned)
            .filter_map(move |value| descriptor(value, data))
    }
}

fn descriptor(value: Value, data: &[u8]) -> Option<Descriptor<'_>> {
    match value {
        Value::Descriptor { fd, base, file } if fd.0 >= 0 || (base && fd.0 == libc::AT_FDCWD) => {
            Some(Descriptor {
                fd,
                file: OpenFile::parse(file.of(data)),
            })
        }
        _ => None,
    }
}
