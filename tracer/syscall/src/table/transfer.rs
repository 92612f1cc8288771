//! Reading, writing and copying data through file descriptors.

use rtrace_ebpf::plan::{op, register};

use super::vocabulary::*;

pub static WHENCE: Choices =
    choices!("SEEK_", general: SEEK_SET, SEEK_CUR, SEEK_END, SEEK_DATA, SEEK_HOLE);
pub static RWF: Flags = flags!("RWF_", general: RWF_HIPRI, RWF_DSYNC, RWF_SYNC, RWF_NOWAIT, RWF_APPEND,
    RWF_NOAPPEND = 0x20, RWF_ATOMIC = 0x40, RWF_DONTCACHE = 0x80, RWF_NOSIGNAL = 0x100);
static DECIMAL: Flags = Flags {
    constants: &[],
    rest: Rest::Decimal,
};
static SPLICE: Flags =
    flags!("SPLICE_F_", general: SPLICE_F_MOVE, SPLICE_F_NONBLOCK, SPLICE_F_MORE, SPLICE_F_GIFT);
static ADVICE: Choices = choices!("POSIX_FADV_", general: POSIX_FADV_NORMAL, POSIX_FADV_RANDOM,
    POSIX_FADV_SEQUENTIAL, POSIX_FADV_WILLNEED, POSIX_FADV_DONTNEED, POSIX_FADV_NOREUSE);
static FALLOCATE: Flags = flags!("FALLOC_FL_", general: FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE,
    FALLOC_FL_NO_HIDE_STALE, FALLOC_FL_COLLAPSE_RANGE, FALLOC_FL_ZERO_RANGE, FALLOC_FL_INSERT_RANGE,
    FALLOC_FL_UNSHARE_RANGE, FALLOC_FL_WRITE_ZEROES);
static SYNC_RANGE: Flags = flags!("SYNC_FILE_RANGE_", general: SYNC_FILE_RANGE_WAIT_BEFORE,
    SYNC_FILE_RANGE_WRITE, SYNC_FILE_RANGE_WAIT_AFTER);

pub static IOV_BASE: Field = bytes_in("iov_base", Len::Member("iov_len"));
static IOV_LEN: Field = size("iov_len");
pub static IOVEC: Type = structure!("iovec": IOV_BASE, IOV_LEN);
pub static IOVECS: Field = array_in("", &IOVEC, Len::Fixed(0));
/// An `iovec` whose contents are not shown, because it refers to another process or only names a
/// range of addresses.
pub static RANGE: Type = structure!("iovec": address("iov_base").text_only(), address("iov_addr").at(0, 0).json_only(), IOV_LEN);

/// Captures an array of `count` `iovec`s, whose buffers hold `filled` bytes of data in total.
/// `data` captures the contents of one buffer.
pub fn plan_vector(
    compiler: &mut Compiler,
    (vector, count): (Register, Register),
    filled: Register,
    data: fn(&mut Compiler, Register, Register),
) {
    let word = compiler.abi.word();
    let left = compiler.duplicate(filled);
    compiler.array(
        vector,
        count,
        (2 * word, compiler.vector_limit()),
        |compiler, iovec| {
            let start = compiler.here();
            let (base, len) = (
                compiler.load(iovec, 0, word),
                compiler.load(iovec, word, word),
            );
            if filled != register::ALL {
                compiler.emit(op::MIN, len, left, 0);
                compiler.emit(op::SUBTRACT, left, len, 0);
            }
            let copies = compiler.here();
            data(compiler, base, len);
            if compiler.here() == copies {
                compiler.rewind(start);
            }
        },
    );
}

/// Pushes what [`plan_vector`] captured. `data` pushes the contents of one buffer.
pub fn vector(
    reader: &mut ArgumentReader,
    name: &'static Name,
    (address, count): (u64, u64),
    mut filled: u64,
    data: impl Fn(&mut ArgumentReader, &'static Field, u64, u64) -> Option<()>,
) -> Option<()> {
    let word = reader.abi.word();
    let span = reader
        .array(
            address,
            count.min(limits::ELEMENTS as u64) as usize,
            2 * word,
        )
        .or_else(|| (reader.detail.elements() == 0).then(Span::default))?;
    let entry = |reader: &ArgumentReader, index: usize| {
        let iovec = span.skip(index * 2 * word);
        (
            reader.number_in(iovec, ULong),
            reader.number_in(iovec.skip(word), ULong),
        )
    };
    let available = span.len() / (2 * word);
    if reader.dumping {
        let mut left = filled;
        for index in 0..available {
            let (base, len) = entry(reader, index);
            reader.dump(base, len.min(left), Some(index as u32));
            left -= len.min(left);
        }
    }
    reader.list(
        name,
        count,
        available.min(reader.detail.elements()),
        |reader, index| {
            let (base, len) = entry(reader, index);
            let used = len.min(filled);
            filled -= used;
            reader.group(&Name::NONE, Group::Struct, |reader| {
                reader.follow(&IOV_BASE.name, Flow::Along, base, |reader| {
                    data(reader, &IOV_BASE, base, used)
                });
                reader.push(&IOV_LEN.name, Value::Number(len, Notation::Unsigned));
            });
        },
    );
    reader.note_fault(
        address,
        span,
        2 * word,
        count.min(reader.detail.elements() as u64) as usize,
    );
    Some(())
}

fn plain_data(
    reader: &mut ArgumentReader,
    field: &'static Field,
    address: u64,
    len: u64,
) -> Option<()> {
    reader.buffer(&field.name, address, len, Content::Data)
}

/// An argument that points to an array of `iovec`s, whose length is the next argument.
const fn vector_argument<const OUT: bool>() -> Custom {
    const fn flow(out: bool) -> Flow {
        if out { Flow::Out } else { Flow::In }
    }
    static YIELDS: [&Field; 1] = [&IOVECS];
    Custom {
        width: Some(ULong),
        plan: |compiler, frame| {
            let (vector, filled) = (
                compiler.address(frame),
                if OUT { register::RESULT } else { register::ALL },
            );
            compiler.during(flow(OUT), |compiler| {
                plan_vector(
                    compiler,
                    (vector, vector + 1),
                    filled,
                    |compiler, base, len| compiler.copy_data(base, len),
                )
            });
            if OUT && compiler.phase == CallPhase::Exit {
                compiler.unless(
                    op::JUMP_IF_BELOW,
                    register::RESULT,
                    -4095_i64 as u64,
                    |compiler| {
                        compiler.pointer(
                            Flow::Along,
                            Pointee::Array(&RANGE, Len::Arg(vector + 1)),
                            frame,
                        );
                    },
                );
            }
        },
        decode: |reader, field, scope| {
            let (address, count) = (
                reader.number(scope, ULong),
                reader.number(scope.next(), ULong),
            );
            // A read that failed still shows where it would have put the data.
            if let (true, Some(_), None, Some(_)) = (
                OUT,
                reader.result,
                reader.success(),
                reader.at(CallPhase::Exit, address, 1),
            ) {
                return reader.follow(&field.name, Flow::Returned, address, |reader| {
                    vector(
                        reader,
                        &field.name,
                        (address, count),
                        0,
                        |reader, field, base, _| {
                            reader.push(&field.name, Value::Unfilled(base));
                            Some(())
                        },
                    )
                });
            }
            let filled = if OUT {
                reader.success().unwrap_or(0)
            } else {
                u64::MAX
            };
            reader.follow(&field.name, flow(OUT), address, |reader| {
                vector(reader, &field.name, (address, count), filled, plain_data)
            });
        },
        yields: &YIELDS,
    }
}

pub static VECTOR_IN: Custom = vector_argument::<false>();
pub static VECTOR_OUT: Custom = vector_argument::<true>();

/// The offset of `_llseek`, whose high half comes first.
static SPLIT_OFFSET: Custom = Custom {
    width: Some(ULong),
    plan: no_plan,
    decode: |reader, field, scope| {
        let offset = reader.number(scope, U32) << 32 | reader.number(scope.next(), U32);
        reader.push(&field.name, Value::Number(offset, Notation::Signed));
    },
    yields: &[&int64("")],
};

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("read", DESC, &[fd("fd"), bytes_out("buf", Len::Result), size("count")]).reads(),
    call("write", DESC, &[fd("fd"), bytes_in("buf", Len::Arg(2)), size("count")]).writes(),
    call("pread64", DESC, &[fd("fd"), bytes_out("buf", Len::Result), size("count"), int64("offset")]).reads(),
    call("pwrite64", DESC, &[fd("fd"), bytes_in("buf", Len::Arg(2)), size("count"), int64("offset")]).writes(),
    call("readv", DESC, &[fd("fd"), custom("iov", &VECTOR_OUT), size("iovcnt")]).reads(),
    call("writev", DESC, &[fd("fd"), custom("iov", &VECTOR_IN), size("iovcnt")]).writes(),
    call("preadv", DESC, &[fd("fd"), custom("iov", &VECTOR_OUT), size("iovcnt"), int64("offset")]).reads(),
    call("pwritev", DESC, &[fd("fd"), custom("iov", &VECTOR_IN), size("iovcnt"), int64("offset")]).writes(),
    call("preadv2", DESC, &[fd("fd"), custom("iov", &VECTOR_OUT), size("iovcnt"), int64("offset"), flags("flags", &RWF).at(5, 5)]).reads(),
    call("pwritev2", DESC, &[fd("fd"), custom("iov", &VECTOR_IN), size("iovcnt"), int64("offset"), flags("flags", &RWF).at(5, 5)]).writes(),
    call("lseek", DESC, &[fd("fd"), long("offset"), choice("whence", &WHENCE)]),
    call("_llseek", DESC, &[fd("fd"), custom("offset", &SPLIT_OFFSET), output("result", &UINT64).at(3, 3), choice("whence", &WHENCE)]),
    call("sendfile", DESC | NETWORK, &[fd("fd_out"), fd("fd_in"), updated("offset", &ULONG), size("count")]),
    call("sendfile64", DESC | NETWORK, &[fd("fd_out"), fd("fd_in"), updated("offset", &UINT64), size("count")]),
    call("splice", DESC, &[fd("fd_in"), input("off_in", &INT64), fd("fd_out"), input("off_out", &INT64), size("len"), flags("flags", &SPLICE)]),
    call("tee", DESC, &[fd("fd_in"), fd("fd_out"), size("len"), flags("flags", &SPLICE)]),
    call("vmsplice", DESC, &[fd("fd"), custom("iov", &VECTOR_IN), size("iovcnt"), flags("flags", &SPLICE)]).writes(),
    call("copy_file_range", DESC, &[fd("fd_in"), input("off_in", &INT64), fd("fd_out"), input("off_out", &INT64), size("len"), flags("flags", &DECIMAL)]),
    call("process_vm_readv", 0, &[int("pid"), custom("iov", &VECTOR_OUT), size("iovcnt"), array_in("remote_iov", &RANGE, Len::Arg(4)), size("riovcnt"), flags_in("flags", ULong, &DECIMAL)]),
    call("process_vm_writev", 0, &[int("pid"), custom("iov", &VECTOR_IN), size("iovcnt"), array_in("remote_iov", &RANGE, Len::Arg(4)), size("riovcnt"), flags_in("flags", ULong, &DECIMAL)]),
    call("fsync", DESC, &[fd("fd")]),
    call("fdatasync", DESC, &[fd("fd")]),
    call("syncfs", DESC, &[fd("fd")]),
    call("sync", 0, &[]),
    call("sync_file_range", DESC, &[fd("fd"), int64("offset"), int64("nbytes"), flags("flags", &SYNC_RANGE)]),
    call("readahead", DESC, &[fd("fd"), int64("offset"), size("count")]),
    call("fadvise64", DESC, &[fd("fd"), int64("offset"), size("len"), choice("advice", &ADVICE)]),
    call("fadvise64_64", DESC, &[fd("fd"), int64("offset"), int64("len"), choice("advice", &ADVICE)]),
    call("fallocate", DESC, &[fd("fd"), flags("mode", &FALLOCATE), int64("offset"), int64("len")]),
    call("ftruncate", DESC, &[fd("fd"), size("length")]),
    call("ftruncate64", DESC, &[fd("fd"), uint64("length")]),
    call("truncate", FILE, &[path("path"), size("length")]),
    call("truncate64", FILE, &[path("path"), uint64("length")]),
    call("cachestat", DESC, &[
        fd("fd"),
        input("range", &structure!("cachestat_range": number("off", U64, Notation::Offset), uint64("len"))).flattened(),
        output("cstat", &structure!("cachestat": uint64("nr_cache"), uint64("nr_dirty"), uint64("nr_writeback"), uint64("nr_evicted"), uint64("nr_recently_evicted"))).flattened(),
        no_flags("flags"),
    ]),
];
