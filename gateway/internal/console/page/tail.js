// A live tail of an address, through the gateway door like any other client.
import { Client } from '../client.js';
import { gateway, splitRoot } from './api.js';
import { badge, code, empty, fill, h, preview, problem } from './dom.js';
import { card, count, field, form, input, note, remember, submit, table, tableRow } from './widgets.js';

const HEADINGS = ['Time', 'Address', 'From', 'Data'];
const KEPT = 200;
const DRAW_MS = 100;

/**
 * Leaves the root's own scope out of an address, as grants do.
 * @param {string} address
 * @param {string} root
 */
function withoutScope(address, root) {
  const [app, second, ...rest] = address.split('/');
  const scoped = !app.startsWith('$') && second === splitRoot(root).scope && (rest.length > 1 || rest.at(-1) === '#');
  return scoped ? [app, ...rest].join('/') : address;
}

/** The newest messages, drawn in batches so that a flood cannot freeze the page. */
function messageLog() {
  const grid = table(HEADINGS, [], 'tail');
  const tally = h('small');
  /** @type {(() => import('./dom.js').Child[])[]} */
  let waiting = [];
  let total = 0;
  function draw() {
    const body = grid.tBodies[0];
    body.prepend(...waiting.reverse().map((cells) => tableRow(HEADINGS, cells())));
    waiting = [];
    while (body.rows.length > KEPT) body.deleteRow(-1);
    grid.hidden = !body.rows.length;
    fill(tally, `${count(total)} received`, total > KEPT && `, showing the last ${KEPT}`);
  }
  /** @param {() => import('./dom.js').Child[]} cells */
  function add(cells) {
    const at = new Date();
    if (waiting.push(() => [h('time', {}, at.toLocaleTimeString()), ...cells()]) === 1) setTimeout(draw, DRAW_MS);
    if (waiting.length > KEPT) waiting.shift();
  }
  grid.hidden = true;
  return {
    grid, tally,
    /** @param {import('../client.js').Message<unknown>} message */
    message({ address, from, fromRoot, data }) {
      total++;
      add(() => [code(address), [from, fromRoot].filter(Boolean).join(' in ') || h('span', { class: 'muted' }, 'not vouched for'), code(preview(data))]);
    },
    gap: () => add(() => ['', '', badge('messages may have been missed here', 'warn')]),
    clear() {
      total = 0;
      waiting = [];
      fill(grid.tBodies[0]);
      draw();
    },
  };
}

/** @param {import('./widgets.js').Context} context */
export function tail({ api, signal, root, query }) {
  const log = messageLog();
  const status = h('span', { role: 'status' });
  const failure = h('div');
  const hint = empty('Enter an address, or a pattern with + and #, and press Start.');
  const stopButton = h('button', { type: 'button', disabled: true, onclick: () => stop() }, 'Stop');
  /** @type {Client | undefined} */
  let current;

  /** @param {unknown} [cause] */
  function stop(cause) {
    const client = current;
    current = undefined;
    client?.close();
    stopButton.disabled = true;
    fill(status, badge('stopped'));
    fill(failure, Boolean(cause) && problem(cause));
  }

  /** @param {Record<string, string>} values */
  async function start({ address }) {
    stop();
    remember({ address });
    const request = { root, actor: 'scopewire-console', actorType: 'observer', ttl: '2m', direct: false, grants: [{ pattern: withoutScope(address, root), permission: 'subscribe' }] };
    const mint = async () => (await api.send('POST', 'tokens', request)).token;
    const unused = [await mint()]; // the client would retry a refusal that the user should see
    if (signal.aborted) return;
    const client = new Client(gateway, { token: () => unused.pop() ?? mint() });
    current = client;
    /** @param {unknown} cause */
    const end = (cause) => current === client && stop(cause);
    stopButton.disabled = false;
    fill(status, badge('connecting', 'warn'));
    client.on('error', (/** @type {any} */ error) => current === client && fill(failure, problem(error.cause?.hint ? error.cause : error)));
    try {
      const { subject } = await client.subscribe(address, (message) => {
        hint.hidden = true;
        log.message(message);
      }, { onGap: log.gap, onEnd: end });
      const showLive = () => {
        fill(status, badge('live', 'good'), ' ', code(subject));
        fill(failure);
      };
      showLive();
      fill(hint, 'Listening. Messages appear here, newest first.');
      client.on('state', (state, cause) => {
        if (state === 'closed') end(cause);
        else if (state === 'connected') showLive();
        else fill(status, badge(state, 'warn'));
      });
    } catch (error) {
      end(error);
    }
  }

  signal.addEventListener('abort', () => stop());
  return card(
    form(start, h('div', { class: 'fields' },
      field('Address', input('address', { class: 'mono', required: true, value: query.get('address') ?? '#' })),
      h('div', { class: 'row' }, submit('Start'), stopButton, h('button', { type: 'button', onclick: log.clear }, 'Clear')))),
    note('The tail uses a two-minute token that can only subscribe, and counts as one of the root’s connections.'),
    failure, h('p', { class: 'row spread' }, status, log.tally), hint, log.grid);
}
