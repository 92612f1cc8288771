#!/bin/busybox sh
# A guest's first process: sets the machine up, runs /script, and tells the host how that went.
/bin/busybox mkdir -p /proc /sys /dev /etc /run /tmp /root
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin:/programs HOME=/root
export RTRACE_TEST_GUEST=1 RTRACE_TEST_BINARY=/usr/local/bin/rtrace RTRACE_TEST_PROGRAMS=/programs
chmod 755 /
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts
mount -t devpts devpts /dev/pts
mount -t tmpfs -o mode=1777 tmpfs /tmp
ip link set lo up
for module in /usr/local/bin/*.ko; do
    [ ! -e "$module" ] || insmod "$module"
done
# Emulated interrupts are slow, so the kernel would otherwise keep lowering the sampling rate.
echo 100 2>/dev/null >/proc/sys/kernel/perf_cpu_time_max_percent
printf 'root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n' >/etc/passwd
printf 'root:x:0:\nnogroup:x:65534:\n' >/etc/group
# At its usual nice 19, khugepaged can be preempted in an RCU read section for so long on a busy
# emulated CPU that the kernel reports a stall.
pidof khugepaged | xargs -r renice 0 -p
# From here on the console shows the kernel's reports, and the log holds only what the script causes.
dmesg -n 7
dmesg -c >/dev/null

# The script's output goes through a pipe, so that no program treats it as a terminal.
cd /tmp || exit
mkfifo /run/output
cat /run/output &
sh /script </dev/null >/run/output 2>&1
status=$?
# Kill whatever the script left running, which would hold the pipe open.
for process in /proc/[0-9]*; do
    case ${process#/proc/} in 1 | "$!") ;; *) kill -KILL "${process#/proc/}" 2>/dev/null ;; esac
done
wait
# The kernel frees the last rtrace's maps in the background.
sleep 1

# The taint bits in 17024 say that the kernel had an oops, gave a warning or found a CPU stuck.
trouble='BUG[: ]|WARNING:|Oops|Call [Tt]race|detected stall|blocked for more than|soft lockup|hard LOCKUP|DEADLOCK'
# Two tests starve a cgroup on purpose, and the OOM killer's report begins with a call trace.
expected='/\(stress::guest::\| dd\) invoked oom-killer/,/Call [Tt]race/d'
if [ $(($(cat /proc/sys/kernel/tainted) & 17024)) != 0 ] || dmesg | sed "$expected" | grep -qE "$trouble"; then
    dmesg | grep -E -B2 -A40 "$trouble" | head -n 200
    status="trouble in the kernel's log"
fi
echo "guest's exit status: $status"
# stty waits for the console's output to drain.
stty sane
reboot -f
