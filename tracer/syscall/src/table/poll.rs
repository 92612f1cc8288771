//! Waiting on many file descriptors: `poll`, `select` and epoll.

use rtrace_ebpf::plan::op;

use super::{
    signals::{SIGSET, SIGSETSIZE, sized_set},
    time::{TIMESPEC, TIMESPEC64, TIMEVAL},
    vocabulary::*,
};

pub static EVENTS: Flags = flags!("POLL", general: POLLIN, POLLPRI, POLLOUT, POLLERR, POLLHUP, POLLNVAL, POLLRDNORM, POLLRDBAND,
    POLLWRNORM, POLLWRBAND, POLLMSG, POLLREMOVE, POLLRDHUP);
static POLLFD: Type = structure!("pollfd": fd("fd"),
    flags_in("events", U16, &EVENTS).when(|reader, entry| reader.member(entry, "fd") as i64 >= 0), padding(2));
static READY_POLLFD: Type =
    structure!("pollfd": int("fd"), padding(2), flags_in("revents", U16, &EVENTS));
static READY: Field = array_out("ready", &READY_POLLFD, Len::Result);
static TIMED_OUT: Name = int("").text_only().name;

/// The time that remains of the timeout which the argument `register` points to.
const fn left(register: u16, time: &'static Type) -> Field {
    output("left", time)
        .label("left ")
        .at(register, register)
        .unless_zero()
}

fn push_ready(reader: &mut ArgumentReader, total: u64) {
    reader.follow(&READY.name, Flow::Out, reader.args[0], |reader| {
        let all = reader.some(
            reader.args[0],
            8 * (reader.args[1] as u32 as usize).min(limits::COUNTED),
        )?;
        let entries = reader.bytes(all).chunks_exact(8).enumerate();
        let mut ready = entries
            .filter(|(_, entry)| entry[6..] != [0, 0])
            .map(|(index, _)| all.skip(8 * index));
        let shown = ready.clone().count().min(reader.detail.elements());
        reader.list(&READY.name, total, shown, |reader, _| {
            reader.value(
                &ELEMENT,
                &READY_POLLFD,
                Scope::memory(ready.next().unwrap_or_default()),
            );
        });
        Some(())
    });
}

/// Declares the remarks on the result: either "Timeout", or the ready descriptors and the remaining
/// time.
macro_rules! outcome {
    ($plan:expr, $push:expr, [$($ready:expr),*] $(, $left:expr)?) => {{
        static LEFT: &[Field] = &[$($left)?];
        static OUTCOME: Custom = Custom {
            width: None,
            plan: |compiler, _| {
                compiler.unless(op::JUMP_IF_EQUAL, rtrace_ebpf::plan::register::RESULT, 0, |compiler| {
                    $plan(compiler);
                    compiler.arguments(LEFT, 0);
                });
            },
            decode: |reader, _, _| match reader.success().unwrap_or(0) {
                0 => reader.push(&TIMED_OUT, Value::Word("Timeout")),
                total => {
                    $push(reader, total);
                    reader.arguments(LEFT, 0);
                }
            },
            yields: &[$($ready,)* $(&$left)?],
        };
        Returns::Remarked(&OUTCOME)
    }};
}

fn plan_ready(compiler: &mut Compiler) {
    let count = compiler.low_half(1);
    compiler.array(0, count, (8, limits::COUNTED), |_, _| {});
}

/// The number of bytes of an `fd_set` that cover the descriptors below `nfds`, the first argument.
fn set_len(reader: &ArgumentReader) -> usize {
    (reader.args[0] as i32)
        .clamp(0, limits::COUNTED as i32)
        .unsigned_abs()
        .div_ceil(8) as usize
}

fn plan_set(compiler: &mut Compiler, set: Register) -> Register {
    let len = compiler.low_half(0);
    compiler.apply(op::ADD, len, 7);
    compiler.apply(op::SHIFT_RIGHT, len, 3);
    compiler.copy(set, len, limits::COUNTED / 8);
    len
}

static FD_SET: Custom = Custom {
    width: Some(ULong),
    plan: |compiler, frame| {
        compiler.during(Flow::InOut, |compiler| {
            if compiler.phase == CallPhase::Exit {
                return;
            }
            let set = compiler.address(frame);
            let len = plan_set(compiler, set);
            if compiler.detail.describes() {
                compiler.apply(op::MIN, len, limits::COUNTED as u64 / 8);
                compiler.walk(set, len, 1, |compiler, byte| {
                    describe_byte(compiler, set, byte)
                });
            }
        });
    },
    decode: |reader, field, scope| {
        let address = reader.number(scope, ULong);
        reader.follow(&field.name, Flow::In, address, |reader| {
            if reader.args[0] as i32 <= 0 {
                reader.push(&field.name, Value::Unfilled(address));
                return Some(());
            }
            let set = reader.whole(address, set_len(reader))?;
            reader.set(
                &field.name,
                set,
                reader.args[0] as u32 as usize,
                |reader, fd| reader.descriptor(fd as i32, false),
            );
            Some(())
        });
    },
    yields: &[&array_in("", &FD, Len::Result)],
};

/// Emits the steps that describe each file descriptor whose bit is set in one byte of an `fd_set`.
fn describe_byte(compiler: &mut Compiler, set: Register, byte: Register) {
    let (bits, fd) = (compiler.load(byte, 0, 1), compiler.duplicate(byte));
    compiler.emit(op::SUBTRACT, fd, set, 0);
    compiler.apply(op::MULTIPLY, fd, 8);
    let top = compiler.here();
    let bit = compiler.duplicate(bits);
    compiler.apply(op::AND, bit, 1);
    compiler.unless(op::JUMP_IF_EQUAL, bit, 0, |compiler| compiler.describe(fd));
    compiler.apply(op::ADD, fd, 1);
    compiler.apply(op::SHIFT_RIGHT, bits, 1);
    let again = compiler.jump_if(op::JUMP_UNLESS_EQUAL, bits, 0);
    compiler.aim(again, top);
}

static READY_SETS: [Field; 3] = [
    array_out("readable", &INT, Len::Result).label("in "),
    array_out("writable", &INT, Len::Result).label("out "),
    array_out("exceptional", &INT, Len::Result).label("except "),
];

fn plan_ready_sets(compiler: &mut Compiler) {
    let len = plan_set(compiler, 1);
    (2..4).for_each(|set| compiler.copy(set, len, limits::COUNTED / 8));
}

fn push_ready_sets(reader: &mut ArgumentReader, _: u64) {
    for (index, ready) in READY_SETS.iter().enumerate() {
        let set = reader.whole(reader.args[index + 1], set_len(reader));
        if let Some(set) = set.filter(|&set| reader.bytes(set).iter().any(|&byte| byte != 0)) {
            let below = reader.args[0] as u32 as usize;
            reader.set(&ready.name, set, below, |_, fd| {
                Value::Number(fd.into(), Notation::Signed)
            });
        }
    }
}

macro_rules! selected {
    ($time:ident) => {
        outcome!(
            plan_ready_sets,
            push_ready_sets,
            [&READY_SETS[0], &READY_SETS[1], &READY_SETS[2]],
            left(4, &$time)
        )
    };
}

pub static MASK_AND_SIZE: Type = structure!("": pointer("sigmask", Flow::Along, Pointee::One(&SIGSET)).followed_if(|reader, mask| reader.member(mask, "sigsetsize") == 8), SIGSETSIZE);
const NFDS: Field = int("nfds");
const SETS: [Field; 3] = [
    custom("readfds", &FD_SET),
    custom("writefds", &FD_SET),
    custom("exceptfds", &FD_SET),
];
static SELECT: &[Field] = &[NFDS, SETS[0], SETS[1], SETS[2], input("timeout", &TIMEVAL)];

const fn pselect(time: &'static Type) -> [Field; 6] {
    [
        NFDS,
        SETS[0],
        SETS[1],
        SETS[2],
        input("timeout", time),
        input("sigmask_arg", &MASK_AND_SIZE),
    ]
}

const fn ppoll(time: &'static Type) -> [Field; 5] {
    [
        array_in("pollfds", &POLLFD, Len::Int(1)),
        uint("nfds"),
        input("timeout", time),
        sized_set::<4>("sigmask"),
        SIGSETSIZE,
    ]
}

static EPOLL_EVENTS: Flags = flags!("EPOLL", general: EPOLLIN, EPOLLPRI, EPOLLOUT, EPOLLERR, EPOLLHUP, EPOLLNVAL, EPOLLRDNORM,
    EPOLLRDBAND, EPOLLWRNORM, EPOLLWRBAND, EPOLLMSG, EPOLLRDHUP, EPOLLEXCLUSIVE, EPOLLWAKEUP, EPOLLONESHOT, EPOLLET);
static EPOLL_EVENT: Type =
    structure!("epoll_event": flags("events", &EPOLL_EVENTS), hex("data", U64).at_each([4, 4, 8]));
static EPOLL_OPERATIONS: Choices =
    choices!("EPOLL_CTL_", general: EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD);
static EPOLL_READY: Field = array_out("events", &EPOLL_EVENT, Len::Result);
static EVENTFD: Flags = flags!("EFD_", general: EFD_SEMAPHORE, EFD_CLOEXEC, EFD_NONBLOCK);

#[rustfmt::skip]
pub static CALLS: &[SyscallRow] = &[
    call("poll", DESC, &[array_in("pollfds", &POLLFD, Len::Int(1)), uint("nfds"), int("timeout_ms")]).returns(outcome!(plan_ready, push_ready, [&READY])),
    call("ppoll", DESC, &ppoll(&TIMESPEC)).returns(outcome!(plan_ready, push_ready, [&READY], left(2, &TIMESPEC))),
    call("ppoll_time64", DESC, &ppoll(&TIMESPEC64)).returns(outcome!(plan_ready, push_ready, [&READY], left(2, &TIMESPEC64))),
    call("select", DESC, SELECT).returns(selected!(TIMEVAL)).on_i386(Indirect::Block),
    call("_newselect", DESC, SELECT).returns(selected!(TIMEVAL)),
    call("pselect6", DESC, &pselect(&TIMESPEC)).returns(selected!(TIMESPEC)),
    call("pselect6_time64", DESC, &pselect(&TIMESPEC64)).returns(selected!(TIMESPEC64)),
    call("epoll_create", DESC, &[int("size")]).opens(),
    call("epoll_create1", DESC, &[flags("flags", &flags!("EPOLL_", general: EPOLL_CLOEXEC))]).opens(),
    call("epoll_ctl", DESC, &[fd("epfd"), choice("op", &EPOLL_OPERATIONS), fd("fd"), switch!(Len::Int(1), u32::MAX;
        [libc::EPOLL_CTL_DEL] => [address("argp")],
        _ => [input("event", &EPOLL_EVENT)],
    )]),
    call("epoll_wait", DESC, &[fd("fd"), EPOLL_READY, int("maxevents"), int("timeout_ms")]),
    call("epoll_pwait", DESC, &[fd("fd"), EPOLL_READY, int("maxevents"), int("timeout_ms"), sized_set::<5>("sigmask"), SIGSETSIZE]),
    call("epoll_pwait2", DESC, &[fd("fd"), EPOLL_READY, int("maxevents"), input("timeout", &TIMESPEC64), sized_set::<5>("sigmask"), SIGSETSIZE]),
    call("eventfd", DESC, &[uint("initval")]).opens(),
    call("eventfd2", DESC, &[uint("initval"), flags("flags", &EVENTFD)]).opens(),
];
