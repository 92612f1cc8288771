// An HTTP/2 server and its client, which use the protocol's rarer parts on one connection. The
// client prints each path with the status that it got and the code with which its stream closed.

const http2 = require("node:http2");
const { once } = require("node:events");

const { NGHTTP2_CANCEL, NGHTTP2_REFUSED_STREAM, PADDING_STRATEGY_MAX } =
  http2.constants;
const options = {
  paddingStrategy: PADDING_STRATEGY_MAX,
  maxSendHeaderBlockLength: 1 << 20,
};
let held;

const handlers = {
  "/held": (stream) => {
    held = stream;
  },
  "/hints": (stream) => {
    stream.additionalHeaders({ ":status": 103, link: "</hush>" });
    stream.respond({ ":status": 201 }, { endStream: true });
  },
  "/push": (stream) => {
    stream.pushStream({ ":path": "/pushed" }, (_, pushed) => {
      pushed.respond({ ":status": 202 });
      pushed.end("hush");
      stream.respond({ ":status": 202 }, { endStream: true });
    });
  },
  "/trailers": (stream) => {
    stream.respond({ ":status": 503 }, { waitForTrailers: true });
    stream.on("wantTrailers", () => stream.sendTrailers({ "x-sum": "hush" }));
    stream.end("hush");
  },
  "/continued": (stream) =>
    stream.respond({ ":status": 200 }, { endStream: true }),
  "/refused": (stream) => stream.close(NGHTTP2_REFUSED_STREAM),
  "/cancelled": (stream) => stream.respond({ ":status": 200 }),
  "/release": (stream) => {
    stream.respond({ ":status": 204 }, { endStream: true });
    setImmediate(() => held.respond({ ":status": 404 }, { endStream: true }));
  },
};

function ask(session, path) {
  const filler = path === "/continued" ? { "x-filler": "~".repeat(20000) } : {};
  const stream = session.request({
    ":path": `${path}?hush`,
    cookie: "hush",
    ...filler,
  });
  let status = null;
  stream.on("error", () => {}).resume();
  stream.on("response", (headers) => {
    status = headers[":status"];
    if (path === "/cancelled") stream.close(NGHTTP2_CANCEL);
  });
  return new Promise((resolve) => {
    stream.on("close", () =>
      resolve(console.log(JSON.stringify([path, status, stream.rstCode]))),
    );
  });
}

async function main() {
  const server = http2.createServer(options).on("stream", (stream, headers) => {
    stream.on("error", () => {});
    handlers[headers[":path"].split("?")[0]](stream);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const session = http2.connect(
    `http://127.0.0.1:${server.address().port}`,
    options,
  );
  session.on("stream", (pushed) => pushed.resume());
  const [first, ...others] = Object.keys(handlers);
  const slowest = ask(session, first);
  for (const path of others) await ask(session, path);
  await slowest;
  session.close();
  server.close();
}

main();
