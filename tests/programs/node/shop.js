// Does what its first argument names, and prints the stacks that V8 itself sees. It then waits for
// the end of its input, since rtrace reads its memory.
const fs = require("node:fs");
const v8 = require("node:v8");
const vm = require("node:vm");
const { Worker, isMainThread, workerData } = require("node:worker_threads");

const say = (text) => fs.writeSync(1, `${text}\n`);
const awaitInput = () => fs.readSync(0, Buffer.alloc(1));
const cpuMillis = () => process.cpuUsage().user / 1000;

// The callers of this function that are in this file, as `name:line`.
function callers() {
  Error.stackTraceLimit = 50;
  const frames = new Error().stack.split("\n").slice(2);
  const own = frames.filter((it) => it.includes(__filename));
  const parts = own.map((it) => it.match(/at (?:(\S+) \()?.*:(\d+):\d+/));
  const name = (it) => (it ?? "").replace(/^\w+\.(<anonymous>)?/, "");
  return parts.map((it) => `${name(it[1]) || "(anonymous)"}:${it[2]}`);
}

// Calls one of V8's functions for tests.
function intrinsic(name, target) {
  v8.setFlagsFromString("--allow-natives-syntax");
  return new Function("target", `%${name}(target)`)(target);
}

let beforeCall = () => {};

function probe(path) {
  beforeCall();
  return [fs.existsSync(path), callers()][1];
}

function weigh(path, count) {
  if (count < 0) return [];
  return probe(path);
}

function pack(path) {
  let count = path.length;
  // These constants need the wide forms of bytecodes.
  count = (count * 1000 + 100000) % 70001;
  const seen = weigh(path, count);
  return count > 0 ? seen : [];
}

// Makes the same call in each of V8's tiers, and from optimized code that has been discarded.
function tiers() {
  const call = (tier) => say(`/no/${tier} ${pack(`/no/${tier}`).join(" ")}`);
  intrinsic("NeverOptimizeFunction", probe);
  intrinsic("PrepareFunctionForOptimization", weigh);
  intrinsic("PrepareFunctionForOptimization", pack);
  call("interpreted");
  intrinsic("CompileBaseline", weigh);
  intrinsic("CompileBaseline", pack);
  call("baseline");
  const optimizers = [["turbofan", "OptimizeFunctionOnNextCall"]];
  if (process.config.variables.v8_enable_maglev) {
    optimizers.unshift(["maglev", "OptimizeMaglevOnNextCall"]);
  }
  for (const [tier, optimize] of optimizers) {
    beforeCall = () => {};
    intrinsic("PrepareFunctionForOptimization", pack);
    intrinsic(optimize, pack);
    call(tier);
    beforeCall = () => intrinsic("DeoptimizeFunction", pack);
    call(`discarded-${tier}`);
  }
}

// Each call is made by a new closure, which is overwritten before rtrace can read it.
function closures() {
  const make = () =>
    function fleeting() {
      return probe("/no/fleeting");
    };
  say("waiting=1");
  awaitInput();
  say(`/no/fleeting ${make()().join(" ")}`);
  let litter = [];
  for (let count = 0; count < 3e6; count++) litter = [count, litter.length];
  say(`pid=${process.pid}`);
}

// Compiles, calls and drops functions that differ only in name, so that they reuse addresses.
function churn() {
  v8.setFlagsFromString("--expose-gc");
  v8.setFlagsFromString("--no-compilation-cache");
  const collect = vm.runInNewContext("gc");
  fs.existsSync("/no/first");
  say("waiting=1");
  awaitInput();
  for (let count = 0; count < 60; count++) {
    const name = ["Apple", "Lemon", "Mango"][count % 3];
    const source = `(function ${name}(fs) { fs.existsSync("/no/${name}"); })`;
    if (count < 30) vm.runInThisContext(source, `/${name}.js`)(fs);
    else new Function(`return ${source}`)()(fs);
    collect();
  }
  say(`pid=${process.pid}`);
}

function sleeper(name, sleep) {
  return [say(`${name} ${callers().join(" ")}`), sleep()];
}

function block() {
  const worker = new Worker(__filename, { workerData: "sleep" });
  worker.unref();
  worker.once("message", () => {
    say(`pid=${process.pid}`);
    sleeper("main", awaitInput);
    process.exit();
  });
}

function sleep() {
  require("node:worker_threads").parentPort.postMessage(0);
  const cell = new Int32Array(new SharedArrayBuffer(4));
  sleeper("worker", () => Atomics.wait(cell, 0, 0));
}

function validate(text) {
  return /^(a+)+$/.test(text) || callers();
}

function stall() {
  say(`stall ${validate("!")[0]}`);
  const until = cpuMillis() + 400;
  while (cpuMillis() < until) validate(`${"a".repeat(21)}!`);
}

function light(count) {
  let sum = 0;
  for (let at = 0; at < count; at++) sum = (sum + at * at) % 1000003;
  return sum;
}

function heavy(count) {
  let sum = 0;
  for (let at = 0; at < 3 * count; at++) sum = (sum + at * at) % 1000003;
  return sum;
}

function compute() {
  const until = cpuMillis() + 1000;
  let sum = 0;
  while (cpuMillis() < until) sum += light(2e4) + heavy(2e4);
  return sum;
}

const modes = { tiers, closures, churn, block, sleep, stall, compute };
const mode = modes[isMainThread ? process.argv[2] : workerData];
mode();
if (isMainThread && mode !== block) {
  fs.existsSync("/no/more");
  awaitInput();
}
