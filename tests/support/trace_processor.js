// Runs the WebAssembly trace processor of Perfetto's UI, which expects to be a web worker.
// usage: node trace_processor.js FOLDER < requests > replies
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const folder = process.argv[2];
const worker = {
  console: { ...console, log: console.error },
  crypto,
  performance,
  setTimeout,
  TextDecoder,
  Uint8Array,
  URL,
  WorkerGlobalScope: class {},
  importScripts() {},
  location: { href: "file:///" },
  XMLHttpRequest: class {
    open(method, url) {
      this.response = fs.readFileSync(path.join(folder, path.basename(url)));
    }
    send() {}
  },
};
worker.self = worker;
vm.runInNewContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"), worker);

const port = { postMessage: (reply) => process.stdout.write(reply) };
worker.onmessage({ data: port });
// The engine finishes starting in a promise, which has settled by the next turn of the loop.
setImmediate(() => port.onmessage({ data: fs.readFileSync(0) }));
