//! The programs that both tracers watch. Each is a shell script, run as root in an empty folder
//! and a new network namespace, with the checkout in `$SOURCES`.

pub const PACKAGES: &[&str] = &[
    "curl",
    "diffutils",
    "fio",
    "gawk",
    "gcc",
    "git",
    "iproute2",
    "jq",
    "libc6-dev",
    "make",
    "openssl",
    "perl",
    "procps",
    "python3",
    "redis-server",
    "rsync",
    "sqlite3",
    "util-linux",
    "xz-utils",
];

#[rustfmt::skip]
pub const ALL: &[(&str, &str)] = &[
    ("coreutils", "ls -la /usr/bin; cp -a /etc/skel s; mv s t; touch t/f; ln -s f t/l; chmod 600 t/f; stat t/l; du -s t; df .; id; date;
        seq 9999 | sort -r | uniq | wc; dd if=/dev/zero of=z bs=4k count=9; sha256sum z; timeout 5 sleep 0.7; rm -r t"),
    ("find", "find /usr/include/linux -name '*.h' -size +20k | xargs grep -l ioctl"),
    ("tar", "tar -cJf a.tar.xz -C /usr/include asm-generic; tar -xf a.tar.xz; gzip -r asm-generic"),
    ("bash", "bash -c 'trap : USR1; kill -USR1 $$; for n in 1 2 3; do (echo $n) | read -t 5; done; sleep 9 & kill $!; wait; cat <(echo) <<<x'"),
    ("git", "git init -q; cp /usr/include/s*.h .; git add .; git -c user.name=a -c user.email=a@example.com commit -qm a; git gc -q; git log -p"),
    ("python3", "python3 -c 'import asyncio, json, multiprocessing, ssl, subprocess, tempfile; asyncio.run(asyncio.sleep(0.01));\
        subprocess.run(\"true\"); tempfile.TemporaryFile(); p = multiprocessing.Pool(2); p.map(abs, range(9)); p.close(); p.join()'"),
    ("perl", "perl -MPOSIX -MFile::Find -e 'find(sub { -s }, \"/etc/apt\"); fork ? wait : exit; print strftime(\"%c\", localtime)'"),
    ("gcc", "echo 'int main(void) {}' >a.c; gcc -O2 a.c; ./a.out"),
    ("make", "printf 'all: a b\\na b:\\n\\ttouch $@\\n' >Makefile; make -j2"),
    ("curl", "python3 -uc 'import http.server as h; s = h.HTTPServer((\"127.0.0.1\", 0), h.SimpleHTTPRequestHandler);\
        print(s.server_port); s.handle_request()' | { read port; curl -fsS --noproxy '*' http://localhost:$port/; }"),
    ("sqlite3", "sqlite3 db 'pragma journal_mode=wal; create table t(a); insert into t select * from generate_series(1, 50000); vacuum'"),
    ("redis", "redis-server --port 0 --unixsocket s --appendonly yes & until redis-cli -s s ping; do sleep 0.1; done;
        redis-benchmark -s s -n 200 -c 4 -t set,get -q; redis-cli -s s save; redis-cli -s s shutdown; wait"),
    ("fio", "for engine in psync libaio io_uring mmap; do fio --name=f --size=512k --rw=randrw --ioengine=$engine --thread; done"),
    ("rsync", "rsync -a /usr/include/asm-generic/ copy"),
    ("openssl", "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout key -out cert; openssl x509 -in cert -text"),
    ("procps", "ps -o pid,stat,rss,cmd -p $$; free; uptime; vmstat"),
    ("iproute2", "ip address add 127.0.0.9/8 dev lo; ip route add 127.1.0.0/16 dev lo mtu 1280; ip address; ip -s link; ip route; ip rule; ss -tl"),
    ("util-linux", "mkdir m; unshare -m sh -ec 'mount -t tmpfs -o size=1m none m; findmnt m; umount m'; lscpu; flock l true;
        taskset -p $$; script -qc 'stty -a' /dev/null"),
    ("text", "seq 999 | gawk '{ print \"[\" $1 \"]\" }' | sed s/1/2/ | jq -c '.[0]' >a; diff a /etc/passwd || true"),
    ("unusual", "gcc -D_GNU_SOURCE \"$SOURCES/tests/programs/unusual.c\"; ./a.out"),
    ("rare", "gcc -D_GNU_SOURCE \"$SOURCES/tests/programs/rare_calls.c\"; ./a.out"),
];
