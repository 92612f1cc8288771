// A Node server that does what each request's query string says. See docs/incidents.md.

const fs = require("node:fs");
const http = require("node:http");

function fetch(port, path) {
  return new Promise((resolve) => {
    http.get({ host: "127.0.0.1", port, path, agent: false }, (reply) => {
      let body = "";
      reply.on("data", (data) => {
        body += data;
      });
      reply.on("end", () => resolve(body));
    });
  });
}

// Live objects, which make each full collection slow.
const kept = [];

const actions = {
  nothing() {},
  pause(ms) {
    return new Promise((resolve) => setTimeout(resolve, ms));
  },
  crunch(ms) {
    const end = performance.now() + ms;
    let sum = 0;
    while (performance.now() < end) {
      for (let i = 0; i < 100000; i++) sum = (sum + i) | 0;
    }
    return sum;
  },
  litter(ms) {
    while (kept.length < 500000) kept.push({ next: { index: kept.length } });
    for (const end = performance.now() + ms; performance.now() < end; ) gc();
  },
  validate(ms) {
    const end = performance.now() + ms;
    let matches = 0;
    const text = `${"a".repeat(22)}!`;
    while (performance.now() < end) matches += /^(\w+\s?)+$/.test(text);
    return matches;
  },
};

async function handle(request, response) {
  const query = new URL(request.url, "http://localhost").searchParams;
  const port = query.get(process.env.INCIDENT_SERVER);
  let body;
  if (port) {
    body = await fetch(port, request.url);
  } else {
    const began = performance.now();
    await actions[query.get("do")](Number(query.get("ms")));
    body = `${Math.floor((performance.now() - began) * 1000)} ${process.pid} 0`;
  }
  response.setHeader("Content-Length", body.length);
  response.end(body);
}

// Reading a file starts libuv's thread pool, which is idle from then on.
fs.readFile(__filename, () => {
  http.createServer(handle).listen(process.env.PORT, "127.0.0.1");
});
