// A stand-in for cloudflared and ngrok: it takes their arguments, prints what they print, and is a TLS reverse proxy
// on this machine.
//
// Usage: tunnel.mjs DIRECTORY ARGUMENT...
// DIRECTORY holds server.crt, server.key, and the port to serve on. Each run adds a line of JSON to `runs` there.
import { appendFileSync, readFileSync } from 'node:fs';
import { request } from 'node:http';
import { createServer } from 'node:https';

const [directory, ...args] = process.argv.slice(2);
/** @param {string} name */
const read = (name) => readFileSync(`${directory}/${name}`, 'utf8');
const isNgrok = args[0] === 'http';
const target = isNgrok ? args[1] : args[args.indexOf('--url') + 1];
const url = `https://localhost:${read('port')}`;
appendFileSync(`${directory}/runs`, `${JSON.stringify({ pid: process.pid, args, env: Object.keys(process.env) })}\n`);

createServer({ cert: read('server.crt'), key: read('server.key') }, (incoming, outgoing) => {
  const onward = request(target, { path: incoming.url, method: incoming.method, headers: incoming.headers }, (answer) => {
    answer.pipe(outgoing.writeHead(answer.statusCode ?? 502, answer.headers));
  });
  incoming.pipe(onward.on('error', () => (outgoing.headersSent ? outgoing.destroy() : outgoing.writeHead(502).end())));
}).listen(Number(read('port')), '127.0.0.1', () => {
  if (isNgrok) {
    console.log(JSON.stringify({ lvl: 'info', msg: 'an event of no interest', url: 'https://localhost:1' }));
    console.log(JSON.stringify({ lvl: 'info', msg: 'started tunnel', obj: 'tunnels', addr: target, url }));
  } else if (!args.includes('run')) {
    console.error('INF The terms are at https://localhost:1');
    console.error(`INF +------+\nINF |  Your quick Tunnel has been created!  |\nINF |  ${url}    |\nINF +------+`);
  }
});
