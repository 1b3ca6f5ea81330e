// The official TypeScript MCP client: read, propose a write, and wait for its outcome.
//
// Usage: client.mjs MODE TARGET, where TARGET is JSON: {"url", "token"} or {"command", "args"}.
// Each step is printed as a line of JSON.
import { once } from 'node:events';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';

const STATUS = 'SELECT status FROM orders WHERE id = 1001';
const SHIP = "UPDATE orders SET status = 'shipped' WHERE id = 1001";

const mode = process.argv[2] === 'auto' ? 'auto' : 'legacy';
const target = JSON.parse(process.argv[3]);
const client = new Client({ name: 'gaterook-tests', version: '0' }, { versionNegotiation: { mode } });
const requestInit = { headers: { Authorization: `Bearer ${target.token}` } };
await client.connect(
  target.url ? new StreamableHTTPClientTransport(new URL(target.url), { requestInit }) : new StdioClientTransport(target),
);

/**
 * @param {string} name
 * @param {Record<string, string>} args
 */
async function call(name, args) {
  const [block] = (await client.callTool({ name, arguments: args })).content;
  if (block.type !== 'text') throw new Error('the result is not text');
  console.log(block.text);
  return JSON.parse(block.text);
}

const tools = (await client.listTools()).tools.map((tool) => tool.name);
console.log(JSON.stringify({ version: client.getNegotiatedProtocolVersion(), tools }));
await call('sql_query', { sql: STATUS });
const { handle } = await call('sql_execute', { sql: SHIP });
// The test says when the request has been decided.
await once(process.stdin, 'data');
await call('approval_status', { handle });
await call('sql_query', { sql: STATUS });
await client.close();
process.stdin.destroy();
