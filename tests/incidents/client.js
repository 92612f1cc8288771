// Sends xtask's requests over HTTP/2, and times them. xtask connects once for each request, writes
// an order in JSON, and reads the result in JSON.

const fs = require("node:fs");
const http2 = require("node:http2");
const net = require("node:net");
const { once } = require("node:events");
const { buffer, json } = require("node:stream/consumers");

// The length of the flag and the size that precede a gRPC message.
const GRPC_PREFIX = 5;

// Orders with the same `connection` share one.
const shared = new Map();

function connect({ origin, connection }) {
  if (shared.has(connection)) return shared.get(connection);
  const isSecure = origin.startsWith("https:");
  const options = isSecure ? { ca: fs.readFileSync("cert.pem") } : {};
  const session = http2.connect(origin, options);
  session.on("error", console.error);
  if (connection) shared.set(connection, session);
  return session;
}

async function get(session, { flow, query }) {
  const stream = session.request({ ":path": `/${flow}?${query}` });
  const [headers] = await once(stream, "response");
  if (headers[":status"] !== 200) throw new Error(JSON.stringify(headers));
  return buffer(stream);
}

async function callMethod(session, { flow, query }) {
  const stream = session.request({
    ":method": "POST",
    ":path": `/incident.Shop/${flow}`,
    "content-type": "application/grpc",
    te: "trailers",
    upstream: new URLSearchParams(query).get("nginx") ?? "none",
  });
  let trailers;
  stream.on("trailers", (received) => {
    trailers = received;
  });
  const prefix = Buffer.alloc(GRPC_PREFIX);
  prefix.writeUInt32BE(query.length, 1);
  stream.end(Buffer.concat([prefix, Buffer.from(query)]));
  const body = await buffer(stream);
  if (trailers?.["grpc-status"] !== "0") throw new Error("the method failed");
  return body.subarray(GRPC_PREFIX);
}

async function send(order) {
  const began = performance.now();
  const micros = () => Math.ceil((performance.now() - began) * 1000);
  const session = connect(order);
  const body = await (order.grpc ? callMethod : get)(session, order);
  const latency = micros();
  // A server that answers a ping has returned from its last write of the reply.
  await new Promise((resolve) => session.ping(resolve));
  const port = session.socket.localPort;
  if (!order.connection) session.close();
  return { port, latency, longest: micros(), body: body.toString() };
}

async function serve(socket) {
  socket.on("error", console.error);
  const result = await json(socket.iterator({ destroyOnReturn: false }))
    .then(send)
    .catch((error) => ({ error: String(error) }));
  socket.end(JSON.stringify(result));
}

net
  .createServer({ allowHalfOpen: true }, serve)
  .listen(process.env.PORT, "127.0.0.1");
