//! Measures the share of samples that rtrace and perf unwind to the thread's first frame. Also
//! measures rtrace's memory while it traces a build with stacks.

use crate::shell::{self, Run};
use crate::{binaries, install};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

const PYTHON: &str = "
import ast, json, re, inspect, argparse, zlib
text = inspect.getsource(argparse)
for _ in range(25):
    tree = ast.parse(text)
    compile(tree, 'x', 'exec')
    words = sorted(re.findall(r'\\w+', ast.unparse(tree)))
    json.loads(zlib.decompress(zlib.compress(json.dumps(words).encode())))
";
const PERL: &str = r#"
use Data::Dumper; use Digest::SHA 'sha1_hex';
for my $round (1..40) {
    my %seen = map { sha1_hex($_ * $round) => [split /(?<=\d)/, $_] } 1..5000;
    my $text = Dumper([map { $seen{$_} } sort keys %seen]);
    $text =~ s/'(\d)'/$1 + 1/ge;
}"#;
/// The load for redis. It is started before the server and outside the profiler, so it is not
/// sampled.
const REDIS_CLIENT: &str = "
until redis-cli -s redis.sock ping > /dev/null 2>&1; do sleep 0.1; done
redis-benchmark -s redis.sock -q -n 60000 -P 8 -r 10000 -t set,get,lpush,zadd,lrange_100 > /dev/null
redis-cli -s redis.sock shutdown nosave";
const RUST: &str = r#"
use std::collections::{BTreeMap, HashMap};
fn work() -> usize {
    let words: HashMap<_, _> = (0..100_000u64).map(|n| (format!("{:x}", n * n), n)).collect();
    let mut sorted: Vec<_> = words.into_iter().collect::<BTreeMap<_, _>>().into_iter().collect();
    sorted.sort_by_key(|(word, n)| (word.len(), *n));
    sorted.len()
}
fn main() {
    let other = std::thread::spawn(|| (0..15).map(|_| work()).sum::<usize>());
    println!("{}", (0..15).map(|_| work()).sum::<usize>() + other.join().unwrap());
}"#;
/// The number of C files in the traced build. Each takes three processes: the driver, the compiler
/// and the assembler.
const SOURCES: usize = 340;

pub fn run() -> Result<()> {
    install::debian(&[
        "gcc",
        "linux-perf",
        "make",
        "perl",
        "python3",
        "redis-server",
        "redis-tools",
    ])?;
    ensure!(
        shell::is_root(),
        "this task samples the kernel, so it must run as root"
    );
    let (rtrace, folder) = (binaries::release()?, shell::target().join("unwind"));
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("work.rs"), RUST)?;
    Command::new("rustc")
        .args(["-O", "--edition=2024", "work.rs"])
        .current_dir(&folder)
        .run()?;
    let redis = [
        "/usr/bin/redis-server",
        "--port",
        "0",
        "--unixsocket",
        "redis.sock",
        "--save",
        "",
    ];
    let workloads: [(_, &[_], _); 4] = [
        ("python3", &["/usr/bin/python3", "-c", PYTHON], ":"),
        ("perl", &["/usr/bin/perl", "-e", PERL], ":"),
        ("redis", &redis, REDIS_CLIENT),
        ("Rust", &["./work"], ":"),
    ];
    // $0 is rtrace. A larger -s lifts the limit on a JSON line, which would drop outer frames.
    let tools = [
        (
            "rtrace -k --sample",
            "$0 -k --sample=cpu-clock --freq 499 --no-syscalls -s 64 --json -o out -- \"$@\"",
        ),
        (
            "rtrace record -g",
            "$0 record -g -e cpu-clock -F 499 -o data -- \"$@\" && $0 script -i data -s 64 --json -o out",
        ),
        (
            "perf record -g",
            "perf record -g $PERF -- \"$@\" && perf script $SCRIPT > out",
        ),
        (
            "perf record --call-graph dwarf",
            "perf record --call-graph dwarf $PERF -- \"$@\" && perf script $SCRIPT > out",
        ),
    ];
    println!(
        "| Program | {} |",
        tools.map(|(name, _)| format!("`{name}`")).join(" | ")
    );
    println!("|---|---|---|---|---|");
    for (name, command, client) in workloads {
        print!("| {name} |");
        for (tool, script) in tools {
            let mut client = Command::new("sh")
                .args(["-c", client])
                .current_dir(&folder)
                .spawn()?;
            let sampled = Command::new("sh")
                .args(["-c", script])
                .arg(&rtrace)
                .args(command)
                .env(
                    "PERF",
                    "-q -e cpu-clock -F 499 -m 2048 --no-buildid-cache -o perf.data",
                )
                .env(
                    "SCRIPT",
                    "-i perf.data -F ip,sym --no-inline --max-stack 1024",
                )
                .current_dir(&folder)
                .stdout(Stdio::null())
                .run();
            client.kill()?;
            client.wait()?;
            sampled?;
            let text = fs::read_to_string(folder.join("out"))?;
            let stacks = if tool.starts_with("perf") {
                perf_stacks(&text)
            } else {
                our_stacks(&text)?
            };
            let whole = stacks.iter().filter(|stack| is_whole(stack)).count();
            print!(
                " {:.1}% of {} |",
                100.0 * whole as f64 / stacks.len() as f64,
                stacks.len()
            );
        }
        println!();
    }
    trace_a_build(&rtrace, &folder)
}

/// Whether one of the three outermost frames is the entry point of a program or thread, in the C
/// library or the dynamic linker. Every tool is judged by this test, not by its own claim that a
/// stack is complete.
fn is_whole(stack: &[String]) -> bool {
    const FIRST: [&str; 4] = ["start", "libc_start_main", "dl_start", "clone"];
    let is_first = |symbol: &String| {
        let symbol = symbol.trim_start_matches("__GI_").trim_start_matches('_');
        symbol == FIRST[0] || FIRST[1..].iter().any(|first| symbol.starts_with(first))
    };
    stack.iter().rev().take(3).any(is_first)
}

fn our_stacks(text: &str) -> Result<Vec<Vec<String>>> {
    let mut stacks = Vec::new();
    for line in text.lines() {
        let line: Value = serde_json::from_str(line)?;
        ensure!(line["type"] != "lost", "rtrace lost events: {line}");
        if line["type"] == "sample" {
            let frames = line["stack"].as_array().into_iter().flatten();
            stacks.push(
                frames
                    .map(|frame| frame["symbol"].as_str().unwrap_or("").into())
                    .collect(),
            );
        }
    }
    Ok(stacks)
}

fn perf_stacks(text: &str) -> Vec<Vec<String>> {
    let symbol = |line: &str| Some(line.split_whitespace().nth(1)?.into());
    let stacks = text
        .split("\n\n")
        .map(|stack| stack.lines().filter_map(symbol).collect::<Vec<_>>());
    stacks.filter(|stack| !stack.is_empty()).collect()
}

fn trace_a_build(rtrace: &Path, folder: &Path) -> Result<()> {
    let mut objects = Vec::new();
    for index in 0..SOURCES {
        let source =
            format!("#include <stdio.h>\nint f{index}(int n) {{ return printf(\"%d\", n); }}\n");
        fs::write(folder.join(format!("s{index}.c")), source)?;
        objects.push(format!("s{index}.o"));
    }
    let mut trace = Command::new(rtrace)
        .args("-k --sample --json -- make -s -B -j2 CC=gcc".split(' '))
        .args(objects)
        .current_dir(folder)
        .stdout(Stdio::piped())
        .spawn()?;
    let (pid, lines) = (
        trace.id(),
        BufReader::new(trace.stdout.take().context("no pipe")?).lines(),
    );
    let counter = thread::spawn(|| {
        let marks = [
            "\"type\":\"exec\"",
            "\"stack\":[{",
            "\"stack_cut\":\"lost\"",
        ];
        lines.map_while(Result::ok).fold([0; 3], |counts, line| {
            [0, 1, 2].map(|mark| counts[mark] + usize::from(line.contains(marks[mark])))
        })
    });
    let mut peak = 0;
    while !counter.is_finished() {
        peak = peak.max(memory(pid).unwrap_or(0));
        thread::sleep(Duration::from_millis(100));
    }
    ensure!(trace.wait()?.success(), "the traced build failed");
    let [programs, stacks, lost] = counter.join().ok().context("cannot read the trace")?;
    println!(
        "\nA build of {programs} processes: {stacks} stacks, {lost} lost, at most {} MiB",
        peak >> 20
    );
    Ok(())
}

/// The peak resident size of process `pid` so far, in bytes.
fn memory(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    let peak: u64 = peak.split_whitespace().next()?.parse().ok()?;
    Some(peak * 1024)
}
