// An MCP server on the official TypeScript SDK that speaks only 2026-07-28: on stdio, or over HTTP on the port that is
// its argument.
import { createServer } from 'node:http';
import { createRequire } from 'node:module';
import { buffer } from 'node:stream/consumers';

const require = createRequire(`${process.env.GATEROOK_TEST_NODE}/`);
const { McpServer, createMcpHandler, fromJsonSchema } = require('@modelcontextprotocol/server');
const { serveStdio } = require('@modelcontextprotocol/server/stdio');

function make() {
  const server = new McpServer({ name: 'modern', version: '1' });
  const region = { type: /** @type {const} */ ('string'), 'x-mcp-header': 'Region' };
  const inputSchema = fromJsonSchema({ type: 'object', properties: { region } });
  server.registerTool('greet', { inputSchema }, (given) => ({ content: [{ type: 'text', text: `Hello, ${Object(given).region}` }] }));
  return server;
}

if (process.argv[2]) {
  const handler = createMcpHandler(make, { legacy: 'reject' });
  createServer(async (request, response) => {
    const headers = /** @type {Record<string, string>} */ (request.headers);
    const answer = await handler.fetch(new Request(`http://127.0.0.1${request.url}`, { method: 'POST', headers, body: await buffer(request) }));
    response.writeHead(answer.status, Object.fromEntries(answer.headers)).end(await answer.text());
  }).listen(Number(process.argv[2]), '127.0.0.1', () => console.log('listening'));
} else {
  serveStdio(make, { legacy: 'reject' });
}
