// compute.js ROUNDS: a fixed amount of arithmetic, some twenty frames deep.

function fibonacci(n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

const start = process.hrtime.bigint();
for (let round = 0; round < Number(process.argv[2]); round++) fibonacci(20);
console.log(`nanos=${process.hrtime.bigint() - start}`);
