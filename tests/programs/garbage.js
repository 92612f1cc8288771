// Keeps V8's collector busy, and prints the microseconds for which V8 says that it collected.

const { GCProfiler } = require("node:v8");

function litter(kept) {
  for (let i = 0; i < 2000000; i++) kept[i % 400000] = { i, next: { i } };
}

process.stdin.once("data", () => {
  const profiler = new GCProfiler();
  profiler.start();
  const kept = [];
  const began = process.cpuUsage();
  while (process.cpuUsage(began).user < 1500000) litter(kept);
  const { statistics } = profiler.stop();
  const micros = statistics.reduce((sum, it) => sum + it.cost, 0);
  console.log(`collected=${Math.round(micros)}`);
});
console.log("ready=1");
