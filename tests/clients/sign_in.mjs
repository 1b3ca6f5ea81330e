// The official TypeScript MCP client signs in with OAuth, in headless Chromium, and calls a tool.
//
// Usage: sign_in.mjs TARGET, where TARGET is JSON: {"url", "name", "chromium", "pictures"}.
// Each step is printed as a line of JSON. The test plays the operator.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from '@modelcontextprotocol/client';
import { chromium } from 'playwright-core';

const target = JSON.parse(process.argv[2]);
/** @param {unknown} step */
const say = (step) => console.log(JSON.stringify(step));

const app = createServer((_, response) => response.end('back at the app')).listen(0, '127.0.0.1');
await once(app, 'listening');
const redirectUrl = `http://127.0.0.1:${/** @type {import('node:net').AddressInfo} */ (app.address()).port}/callback`;

/** @type {Record<string, any>} */
const kept = {};
/** @type {import('@modelcontextprotocol/client').OAuthClientProvider} */
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: target.name, redirect_uris: [redirectUrl] },
  state: () => 'a state & more',
  clientInformation: () => kept.client,
  saveClientInformation: (client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => void (kept.tokens = tokens),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: (discovery) => void (kept.discovery = discovery),
  redirectToAuthorization: (page) => void (kept.page = page),
};
const transport = () => new StreamableHTTPClientTransport(new URL(target.url), { authProvider });
/** @param {'auto' | 'legacy'} mode */
const client = (mode) => new Client({ name: 'gaterook-tests', version: '0' }, { versionNegotiation: { mode } });

const first = transport();
await client('legacy').connect(first).catch((error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
});

// Every name but this machine's fails to resolve, so that the browser's own errands go nowhere.
const args = ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1'];
const browser = await chromium.launch({ executablePath: target.chromium, args });
const page = await browser.newPage({ ignoreHTTPSErrors: true, viewport: { width: 760, height: 680 } });
/** @type {string[]} */
const complaints = [];
page.on('console', (message) => complaints.push(message.text()));
page.on('pageerror', (error) => complaints.push(error.message));
await page.goto(kept.page.href);
const backgrounds = [];
for (const colorScheme of /** @type {const} */ (['light', 'dark'])) {
  await page.emulateMedia({ colorScheme });
  await page.screenshot({ path: `${target.pictures}/consent-${colorScheme}.png`, caret: 'initial' });
  backgrounds.push(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
}
await page.setViewportSize({ width: 320, height: 680 });
const width = await page.evaluate(() => document.documentElement.scrollWidth);
const [id, code, name, destination] = await Promise.all(['#id', '#code', '#app', '#destination'].map((it) => page.innerText(it)));
say({ id, code, name, destination, backgrounds, width, complaints, injected: await page.locator('#app *').count() });

await page.waitForURL(`${redirectUrl}?*`, { timeout: 60_000 });
const answer = new URL(page.url()).searchParams;
await browser.close();
app.close();
await first.finishAuth(answer);
say({ state: answer.get('state') });

for (const mode of /** @type {const} */ (['auto', 'legacy'])) {
  const [signedIn, before] = [client(mode), kept.tokens.refresh_token];
  await signedIn.connect(transport());
  const { content } = await signedIn.callTool({ name: 'sql_query', arguments: { sql: 'SELECT count(*) FROM orders' } });
  say({ version: signedIn.getNegotiatedProtocolVersion(), content, refreshed: before !== kept.tokens.refresh_token });
  await signedIn.close();
  // The next round has to refresh.
  kept.tokens.access_token = 'no longer good';
}
