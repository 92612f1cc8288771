# How the recordings in this folder were made: by `rtrace` of commit 15d7aeb, in the Linux 6.1 guest
# of `cargo xtask vm`. Never run this script on a real machine. It steps the clock and changes a
# sysctl, and that rtrace can crash a kernel.
#
# The guest also had Debian 12's Python, JDK and flock, and an ext4 disk at /disk. /programs held
# protocols.py and tests/programs, compiled in /src. Arguments choose recordings.
#
# NAME.data is the recording, and NAME.txt is what the traced programs printed. NAME.json.zst is the
# output of `rtrace script --json -i NAME.data | zstd -19`, from the same rtrace.

record() {
    rtrace record -o "/out/$name.data" "$@"
}

# Waits until the programs have printed a fact.
await() {
    until grep -q "^$1=" "/out/$name.txt"; do sleep 0.2; done
}

calls() {
    record --no-samples --syscalls -g -- assorted "$PWD"
}

arguments() {
    printf '/programs/bare\0' >path
    record --no-samples --syscalls -v -s 100 -- sh -c "compat $PWD; edges path; odd_bytes
        /programs/long_arguments cold 9000 70000; senders; thread_exec; restart; int80"
}

long_exec() {
    record --no-samples --syscalls=execve -v -s 20000 -- /programs/long_arguments cold 100 15000
}

decoders() {
    record --no-samples --syscalls -v -- sh -c \
        "descriptors $PWD; handles; unusual; rare_calls; rare_sockets; newest"
}

ptrace() {
    record --engine ptrace --no-samples --syscalls -g --inject pwrite64:error=ENOSPC:when=3 \
        --inject chdir:signal=SIGWINCH:delay_exit=20ms -- tampered "$PWD"
}

ptrace_attach() {
    sleep 600 | culprit ring 2 &
    await seated
    record --engine ptrace --no-samples --syscalls -g --timeout 2s -p $!
    kill $!
}

samples() {
    record -e cpu-clock,page-faults -F 99 -- phases 600 400 /absent
}

profiles() {
    record -e cpu-clock -F 49 -g --syscalls --sched --faults -- phases 600 200 /absent
}

faults() {
    record --no-samples --syscalls --sched --faults -- page_in /disk/file
}

stacks() {
    record --no-samples --syscalls=getppid -g -- sh -c \
        'for mode in plain deep signal thread; do stacked $mode; done; stacked32; jitted'
}

late_names() {
    # A rival for the CPU slows the program, so its first stacks are stored before it has a map.
    taskset 1 sh -c 'while :; do :; done' &
    record -e cpu-clock -F 49 -- taskset 1 sh -c 'renice 12 -p $$; exec late_map'
    kill $!
}

python() {
    record --no-samples --syscalls=access -g -- python3 /programs/shop.py calls | uniq
}

java() {
    sleep 600 | /usr/lib/jvm/java-17-openjdk-amd64/bin/java -XX:+UseSerialGC -cp /programs Pool &
    await pool
    record --no-samples --syscalls --sched -g --timeout 3s -p $!
    kill -KILL $!
}

uring() {
    # The program outlives the trace, so that an operation is still in flight at the end.
    sleep 20 | sh -c 'sleep 4; exec /programs/uring' &
    record --no-samples --uring --timeout 5s -p $!
}

tracepoints() {
    record --no-samples -g \
        --tracepoints 'task:task_rename,sched:sched_process_*,sock:inet_sock_set_state' -- renamed
}

functions() {
    record --no-samples --syscalls=fchmod -g --func typed --func escape --func 'tail_*' --func nap \
        --func libc:getenv --usdt shop:sale -- probed
}

heap() {
    record --heap=64K --buffer 64M -- leaky
}

vm_exits() {
    # Linux 6.1 notes the mode of a virtual CPU only when it is preempted.
    taskset 1 sh -c 'while :; do :; done' &
    record -e cpu-clock -F 49 --guest -- taskset 1 machine 20 400 200
    kill $!
}

tree() {
    record --no-samples --tree -- /programs/lineage
}

container() {
    cgroup=/sys/fs/cgroup/docker-$(printf '0123456789abcdef%.0s' 1 2 3 4).scope
    mkdir "$cgroup"
    record --no-samples --syscalls -- sh -c "echo 0 >$cgroup/cgroup.procs
        exec unshare -pf assorted $PWD"
}

clock_step() {
    record --no-samples --syscalls=%file -- sh -c 'ls /before; sleep 1
        date -s @$(($(date +%s) + 3600)) >/dev/null; sleep 2; ls /after; echo step=3600' 2>/dev/null
}

mutex() {
    sleep 20 | record --no-samples --syscalls --sched --faults -g -- sh -c 'sleep 4 | culprit hold'
}

deadlock() {
    sleep 600 | culprit ring 3 &
    await seated
    record --no-samples --syscalls --sched --faults -g --timeout 3s -p $!
    kill $!
}

# Waits for processes that are not traced: a relay, the feeder of an event loop, a stopped child,
# the owner of a file lock, and a writer that only computes.
peers() {
    yes | culprit relay &
    relay=$!
    yes | culprit loop &
    loop=$!
    culprit unread &
    parent=$!
    sh -c 'echo spinner=$$ >&3; while :; do :; done' 3>>"/out/$name.txt" | cat &
    reader=$!
    sh -c 'exec 9>lock; flock 9; echo owner=$$; exec sleep 600' &
    await back; await feeder; await child; await owner; await spinner
    kill -STOP "$(sed -n 's/^child=//p' "/out/$name.txt")"
    flock lock true &
    echo "waiter=$!"
    echo "relay=$relay"
    echo "loop=$loop"
    echo "reader=$reader"
    record --no-samples --syscalls --sched --faults -g --timeout 4s \
        -p "$relay,$loop,$parent,$reader,$!"
    kill "$(sed -n 's/^spinner=//p' "/out/$name.txt")"
    killall -KILL culprit flock sleep
}

http() {
    record --no-samples --requests -g -- answers
}

protocols() {
    record --no-samples --requests -- python3 -S /programs/protocols.py
}

event_loop() {
    mkfifo input
    python3 /programs/exchanges.py loop <input &
    exec 8>input
    await connected
    (until [ -s "/out/$name.data" ]; do sleep 0.2; done; sleep 2; echo >&8) &
    record --no-samples --requests -p "$(pidof python3)"
    exec 8>&-
}

full_ring() {
    record --no-samples --syscalls=getppid --buffer 64K -- sh -c \
        'kill -STOP $PPID; flood 3000; kill -CONT $PPID'
}

set_uid() {
    cp /programs/burn . && chown nobody burn && chmod u+s burn
    record -e cpu-clock -F 49 -- sh -c './burn; /programs/burn; true'
}

killed() {
    record --no-samples --syscalls -- sh -c 'echo pid=$$; ls /absent; sleep 3; kill -KILL $PPID'
}

throttled() {
    echo 99 >/proc/sys/kernel/perf_cpu_time_max_percent
    echo 200 >/proc/sys/kernel/perf_event_max_sample_rate
    record -e cpu-clock -c 500000 --no-stacks -- burn
}

[ $# != 0 ] || set -- calls arguments long_exec decoders ptrace ptrace_attach samples profiles \
    faults stacks late_names python java uring tracepoints functions heap vm_exits tree container \
    mutex deadlock peers http protocols event_loop full_ring set_uid killed clock_step throttled
for name; do
    echo "$name"
    mkdir -p /out "/tmp/$name" && cd "/tmp/$name" && "$name" >>"/out/$name.txt"
done
