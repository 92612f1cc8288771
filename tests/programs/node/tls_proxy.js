// An HTTPS server that answers each request with a GET of the same path from an HTTPS upstream.
// Usage: node tls_proxy.js UPSTREAM_PORT, in a folder that has cert.pem and key.pem.

const fs = require("node:fs");
const https = require("node:https");

const agent = new https.Agent({ keepAlive: true, rejectUnauthorized: false });
const keys = {
  cert: fs.readFileSync("cert.pem"),
  key: fs.readFileSync("key.pem"),
};
const server = https.createServer(keys, (request, reply) => {
  request.resume().on("end", () => {
    const options = {
      agent,
      host: "127.0.0.1",
      port: process.argv[2],
      path: request.url,
    };
    https.get(options, (answer) => answer.pipe(reply));
  });
});
server.keepAliveTimeout = 0;
server.listen(0, "127.0.0.1", () =>
  console.log(`port=${server.address().port}`),
);
