// An app with MCP Apps: the official client and AppBridge show the card in a sandboxed frame of headless Chromium.
//
// Usage: card.mjs TARGET CHROMIUM, where TARGET is JSON: {"url", "token"} or {"command", "args"}.
// Each line of input is a step, in JSON. After each, what the card shows is printed as a line of JSON.
import { createInterface } from 'node:readline';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { buildSync } from 'esbuild';
import { chromium } from 'playwright-core';

const HOST = `
  import { AppBridge, PostMessageTransport } from '@modelcontextprotocol/ext-apps/app-bridge';
  window.present = async ({ html, theme, input, result }) => {
    document.documentElement.style.colorScheme = theme;
    const frame = Object.assign(document.createElement('iframe'), { sandbox: 'allow-scripts', style: 'width: 100%; border: 0' });
    document.body.replaceChildren(frame);
    const bridge = new AppBridge(null, { name: 'tests', version: '0' }, { serverTools: {} }, { hostContext: { theme } });
    bridge.oncalltool = (call) => callTool(call);
    bridge.onsizechange = ({ height }) => (frame.height = height);
    const ready = new Promise((resolve) => (bridge.oninitialized = resolve));
    await bridge.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
    frame.srcdoc = html;
    await ready;
    await bridge.sendToolInput({ arguments: input });
    await bridge.sendToolResult(result);
  };`;

const target = JSON.parse(process.argv[2]);
const capabilities = { extensions: { 'io.modelcontextprotocol/ui': { mimeTypes: ['text/html;profile=mcp-app'] } } };
const client = new Client({ name: 'gaterook-tests', version: '0' }, { capabilities });
const requestInit = { headers: { Authorization: `Bearer ${target.token}` } };
await client.connect(
  target.url ? new StreamableHTTPClientTransport(new URL(target.url), { requestInit }) : new StdioClientTransport(target),
);
const tool = (await client.listTools()).tools.find(({ name }) => name === 'sql_execute');
const uri = /** @type {{ resourceUri: string } | undefined} */ (tool?._meta?.ui)?.resourceUri ?? '';
const [resource] = (await client.readResource({ uri })).contents;
if (!('text' in resource) || resource.mimeType !== 'text/html;profile=mcp-app') throw new Error('it is not an app');

const browser = await chromium.launch({ executablePath: process.argv[3], args: ['--host-resolver-rules=MAP * ~NOTFOUND'] });
const page = await browser.newPage({ viewport: { width: 620, height: 220 } });
/** @type {Set<string>} */
const reached = new Set();
page.on('request', (request) => reached.add(request.url()));
page.on('pageerror', (error) => reached.add(error.message));
let lost = 0;
await page.exposeFunction('callTool', (/** @type {{ name: string, arguments?: Record<string, unknown> }} */ call) => {
  reached.add(call.name);
  if (call.arguments?.withdraw && lost-- > 0) throw new Error('the call was lost');
  return client.callTool(call);
});
const bundle = buildSync({ stdin: { contents: HOST, resolveDir: import.meta.dirname }, bundle: true, write: false });
await page.addScriptTag({ content: bundle.outputFiles[0].text });

const card = page.frameLocator('iframe');
for await (const line of createInterface({ input: process.stdin })) {
  const { input, content, theme, click, lose = 0, until, picture } = JSON.parse(line);
  lost = lose;
  if (input) {
    const result = await client.callTool({ name: 'sql_execute', arguments: input });
    // As another MCP server could word it.
    if (content) result.content = [{ type: 'text', text: JSON.stringify(content) }];
    await page.evaluate(`present(${JSON.stringify({ html: resource.text, theme, input, result })})`);
  }
  if (click) await card.getByRole('button', { name: click }).click();
  await card.getByRole('status').filter({ hasText: until }).waitFor();
  if (picture) await page.screenshot({ path: picture });
  const [text, buttons] = [await card.locator('main').innerText(), await card.getByRole('button').allInnerTexts()];
  console.log(JSON.stringify({ text, buttons, reached: [...reached] }));
}
await Promise.all([browser.close(), client.close()]);
