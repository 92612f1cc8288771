// A relay for relay.py. Its first argument is its timer's period, in milliseconds.

const http = require("node:http");

const agent = new http.Agent({ keepAlive: true });

function fetch(path) {
  return new Promise((resolve) => {
    const options = { host: "127.0.0.1", port: process.argv[3], path, agent };
    http.get(options, (reply) => reply.resume().on("end", resolve));
  });
}

const server = http.createServer(async (request, response) => {
  if (request.url.startsWith("/pause")) {
    await new Promise((resolve) => setTimeout(resolve, 10 * Math.random()));
  } else {
    await fetch(request.url);
  }
  response.end();
});
server.listen(0, "127.0.0.1", () => console.log(`${server.address().port}`));
setInterval(() => fetch("/poll"), Number(process.argv[2]));
