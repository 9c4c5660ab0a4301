// A node-opcua server. Usage: PORT CONTROL_PORT PASSWORD. A POST to the control port, /COMMAND, takes JSON arguments.
const http = require("http");
const ua = require("node-opcua");
const [port, controlPort, password] = process.argv.slice(2);

async function main() {
  const server = new ua.OPCUAServer({
    port: Number(port),
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    securityPolicies: Object.values(ua.SecurityPolicy).filter((uri) => /#(None|Basic128Rsa15|Basic256(Sha256)?|Aes.*)$/.test(uri)),
    serverCertificateManager: new ua.OPCUACertificateManager({ rootFolder: "pki", automaticallyAcceptUnknownCertificate: false }),
    userCertificateManager: new ua.OPCUACertificateManager({ rootFolder: "users" }),
    userManager: { isValidUser: (name, given) => name === "reader" && given === password },
    serverCapabilities: {
      maxMonitoredItems: 100000,
      maxMonitoredItemsPerSubscription: 1000,
      operationLimits: { maxNodesPerRead: 200, maxNodesPerBrowse: 100, maxMonitoredItemsPerCall: 300 },
    },
  });
  await server.initialize();
  const space = server.engine.addressSpace;
  const own = space.getOwnNamespace();
  const folder = (browseName) => own.addFolder(space.rootFolder.objects, { browseName });
  const double = (value) => ({ dataType: ua.DataType.Double, value });
  const add = (parent, browseName, more) => own.addVariable({ componentOf: parent, browseName, dataType: "Double", ...more });
  const nodes = {};
  let many = [];
  let made = 0;

  const commands = {
    add(path, historizes) {
      const [parent, name] = path.split("/");
      nodes[path] = add(folder(parent), name, { value: double(0.5) });
      if (historizes) space.installHistoricalDataNode(nodes[path], { maxOnlineValues: 100000 });
    },
    write(path, values) {
      for (const [micros, value] of values) {
        nodes[path].setValueFromSource(double(value), ua.StatusCodes.Good, new Date(micros / 1000));
      }
    },
    addMany(name, count) {
      const parent = folder(name);
      many = Array.from({ length: count }, (_, n) => add(parent, `p${n}`, { value: double(0.5) }));
    },
    // Each of the many changes once a second, a tenth of them at a time, and each at an instant of its own.
    change(seconds) {
      for (let tick = 0; tick < seconds * 10; tick++) {
        setTimeout(() => {
          for (let n = tick % 10; n < many.length; n += 10, made++) {
            many[n].setValueFromSource(double(1 + Math.floor(tick / 10) + Math.round(Math.random() * 90) / 100));
          }
        }, tick * 100);
      }
    },
    made: () => made,
  };
  await server.start();
  http
    .createServer(async (request, response) => {
      let body = "";
      for await (const chunk of request) body += chunk;
      response.end(JSON.stringify(commands[request.url.slice(1)](...JSON.parse(body)) ?? null));
    })
    .listen(Number(controlPort), "127.0.0.1");
}

main();
