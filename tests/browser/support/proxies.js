// Things to put between the browser and the dashboard.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";

import { eventually, stop } from "./cluster.js";

/** @import { AddressInfo, Server, Socket } from "node:net" */

/** @param {Server} server */
async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return /** @type {AddressInfo} */ (server.address()).port;
}

/**
 * A TCP relay that can be cut and mended.
 * @param {string} link The dashboard's.
 */
export async function startRelay(link) {
  /** @type {Set<Socket>} */
  const sockets = new Set();
  let isCut = false;
  const server = createServer((near) => {
    if (isCut) return void near.destroy();
    const far = connect(Number(new URL(link).port), "127.0.0.1");
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from);
      from.pipe(to);
      from.on("error", () => to.destroy()).on("close", () => sockets.delete(from));
    }
  });
  const cut = () => {
    isCut = true;
    for (const socket of sockets) socket.destroy();
  };
  return {
    link: Object.assign(new URL(link), { port: await listen(server) }).href,
    cut,
    mend: () => void (isCut = false),
    close() {
      cut();
      server.close();
    },
  };
}

/**
 * nginx, stripping a prefix, with no support for websockets.
 * @param {import("./cluster.js").Cluster} cluster
 */
export async function startNginx({ folder, link }) {
  const probe = createServer();
  const port = await listen(probe);
  await once(probe.close(), "close");
  const upstream = `proxy_pass ${new URL(link).origin}/;`;
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((use) => `${use}_temp_path ${folder};`);
  const file = join(folder, "nginx.conf");
  writeFileSync(
    file,
    `daemon off; master_process off; pid ${folder}/nginx.pid; events {}
    http {
      access_log off; ${temporary.join(" ")}
      server {
        listen 127.0.0.1:${port};
        location /user/ada/ { ${upstream} }
        location /held/ { ${upstream} }
      }
    }`,
  );
  const nginx = spawn("nginx", ["-e", "stderr", "-c", file], { stdio: ["ignore", "ignore", "inherit"] });
  const origin = `http://127.0.0.1:${port}`;
  await eventually(async () => (await fetch(`${origin}/user/ada/health`)).status, 200);
  return { origin, close: () => stop(nginx) };
}
