// Speaks JSON-RPC with the app that shows it, which passes calls on to Gaterook as the agent's own.
/**
 * @typedef {{ status?: string, handle?: string, tool?: string, connection?: string, env?: string, repeat?: boolean,
 *   expires_at?: string, message?: string | null, rows_changed?: number | null, rule?: string }} Answer
 */

/** @type {Record<string, string>} */
const HEADINGS = {
  sent: 'Sent to Gaterook',
  pending: 'Waiting for approval',
  running: 'Approved, and running',
  completed: 'Done',
  denied: 'Denied',
  withdrawn: 'Declined',
  expired: 'Expired',
  invalidated: 'No longer valid',
  refused: 'Refused',
  failed: 'Failed',
  unknown: 'Outcome unknown',
};
const RETRY_MS = 5000;

/** @type {Answer} */
let shown = {};
let lastId = 0;
let isClosed = false;
let isDeclining = false;
/** @type {Map<unknown, (result: any) => void>} */
const awaited = new Map();

const part = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const post = (/** @type {object} */ message) => parent.postMessage({ jsonrpc: '2.0', ...message }, '*');
const isOpen = () => shown.status === 'pending' || shown.status === 'running';

/** An error comes back as no result. @type {(method: string, params: object) => Promise<any>} */
const ask = (method, params) =>
  new Promise((resolve) => {
    awaited.set(++lastId, resolve);
    post({ id: lastId, method, params });
  });

/** Characters that hide or reorder text are spelt out. @param {string} text */
const visible = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\p{Default_Ignorable_Code_Point}\p{Cf}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`);

/** Never from the content, which another server may have written. @type {(result: any) => Answer} */
const answerIn = (result) => result?._meta?.['gaterook/card'] ?? {};

/** @param {Record<string, unknown>} action */
function showAction(action) {
  const cell = (/** @type {string} */ tag, /** @type {string} */ text) =>
    Object.assign(document.createElement(tag), { textContent: visible(text) });
  const rows = Object.entries(action).filter(([name, value]) => name !== 'again' && value !== null);
  const text = (/** @type {unknown} */ value) => (typeof value === 'string' ? value : JSON.stringify(value, null, 2));
  part('#action').replaceChildren(...rows.flatMap(([name, value]) => [cell('dt', name), cell('dd', text(value))]));
}

/** @param {Answer} answer */
function show(answer) {
  shown = answer;
  const { status = '', handle, tool, connection, env = '', repeat, rows_changed: changed, message } = answer;
  /** @type {Record<string, string>} */
  const notes = {
    pending: isDeclining ? 'Declining. It can be approved until Gaterook confirms.' : 'Nothing has run. The operator decides in Gaterook.',
    running: '',
    completed: typeof changed === 'number' ? `${changed} changed.` : '',
    withdrawn: 'Nothing has run.',
  };
  // An earlier call's outcome must not pass for this one's.
  const isEcho = repeat && status !== 'pending';
  const note = isEcho ? `This call repeats an earlier one, whose status is: ${status}.` : (notes[status] ?? message ?? '');
  // A read that ran at once has nothing to show.
  part('main').hidden = !Object.hasOwn(HEADINGS, status) || (!handle && status !== 'sent' && status !== 'refused');
  Object.assign(part('main').dataset, { status: isEcho ? 'repeat' : status, env });
  part('#status').textContent = isEcho ? 'Not run again' : HEADINGS[status];
  part('#env').textContent = env;
  part('#target').textContent = tool ? visible(`${tool} on ${connection}`) : '';
  part('#note').textContent = visible(note);
  part('#decline').hidden = status !== 'pending' || isDeclining;
  tick();
}

function tick() {
  const left = Math.max(0, Math.round((Date.parse(shown.expires_at ?? '') - Date.now()) / 1000));
  const clock = `${Math.floor(left / 60)}:${String(left % 60).padStart(2, '0')} left`;
  part('#left').textContent = shown.status === 'pending' ? clock : '';
}

/** False if it learnt nothing. @param {object} more */
async function update(more) {
  const answer = answerIn(await ask('tools/call', { name: 'approval_status', arguments: { handle: shown.handle, ...more } }));
  if (!isOpen()) return true;
  if (answer.handle === shown.handle) show({ ...answer, repeat: shown.repeat });
  // A chat that is opened again may be older than any outcome that is kept.
  else if (answer.rule === 'out-of-scope') show({ ...shown, status: 'unknown', message: 'Gaterook no longer keeps it; see its audit.' });
  else {
    // A refusal's "Nothing has run" is about this question, and not about the request.
    const why = answer.message?.replace(/^Nothing has run: /, '') ?? 'Gaterook did not answer';
    part('#note').textContent = visible(`${isDeclining ? 'Not declined yet; trying again' : 'This may be out of date'}: ${why}`);
  }
  return answer.handle === shown.handle;
}

/** Asks until the request has ended. @param {object} more */
async function follow(more) {
  while (isOpen() && !isClosed) {
    const pause = (await update(more)) ? 250 : RETRY_MS;
    await new Promise((resolve) => setTimeout(resolve, pause));
    if ('withdraw' in more && shown.status !== 'pending') return;
  }
}

function decline() {
  isDeclining = true;
  show(shown);
  follow({ withdraw: true, wait_seconds: 0 });
}

/** @param {{ theme?: string }} [context] */
function dress(context) {
  if (context?.theme) document.documentElement.style.colorScheme = context.theme;
}

addEventListener('message', ({ source, data: { id, method, params, result } }) => {
  if (source !== parent) return;
  if (method === undefined) {
    awaited.get(id)?.(result);
    awaited.delete(id);
  } else if (id !== undefined) {
    isClosed ||= method === 'ui/resource-teardown';
    post({ id, result: {} });
  } else if (method === 'ui/notifications/tool-input') {
    showAction(params.arguments ?? {});
    if (!shown.status) show({ status: 'sent' });
  } else if (method === 'ui/notifications/tool-result') {
    show(answerIn(params));
    if (shown.handle) follow({ wait_seconds: 30 });
  } else if (method === 'ui/notifications/tool-cancelled') {
    if (!shown.handle) show({});
  } else if (method === 'ui/notifications/host-context-changed') {
    dress(params);
  }
});
part('#decline').addEventListener('click', decline);
setInterval(tick, 1000);

const appInfo = { name: 'Gaterook', version: '1' };
dress((await ask('ui/initialize', { appInfo, appCapabilities: {}, protocolVersion: '2026-01-26' }))?.hostContext);
post({ method: 'ui/notifications/initialized', params: {} });
const resize = () => post({ method: 'ui/notifications/size-changed', params: { height: document.body.offsetHeight } });
new ResizeObserver(resize).observe(document.body);
