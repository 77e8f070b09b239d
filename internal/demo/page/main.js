// Shows the two tenants, and follows what the console or another tab does to them.
import { byId, fill, problem } from '/console/dom.js';
import { Pane } from './pane.js';
import { call } from './server.js';

const POLL_MS = 2000;

/** @type {Pane[]} */
let panes = [];
let accounts = '';
let shared = false;
let latest = 0;
let posts = 0;

/** @param {import('./server.js').Tenant[]} tenants */
function build([acme, globex]) {
  panes = [new Pane(acme, globex, refresh), new Pane(globex, acme, refresh)];
  const [publisher] = panes;
  const post = () => publisher.postNews(`Acme bulletin ${++posts}`);
  const toggle = publisher.button('', async () => {
    await call(shared ? 'DELETE' : 'PUT', 'feed');
    await refresh();
    await post();
  });
  toggle.id = 'share';
  fill(byId('panes'), ...panes.map((pane) => pane.element));
  fill(byId('feed'), publisher.button('Post news as Acme', post), toggle);
  byId('federation').hidden = false;
}

async function refresh() {
  const turn = ++latest;
  /** @type {import('./server.js').State} */
  const state = await call('GET', 'state');
  if (turn !== latest) return;
  const now = state.tenants.map(({ account }) => account).join();
  if (!accounts) build(state.tenants);
  else if (accounts !== now) return location.reload(); // a new run of the demo
  accounts = now;
  shared = state.shared;
  panes.forEach((pane, i) => pane.update(state.tenants[i]));
  byId('share').textContent = shared ? 'Withdraw the feed' : 'Share the feed with Globex';
  byId('link').textContent = shared ? 'Acme exports its news, and Globex imports it.' : 'Acme’s news does not reach Globex.';
}

async function follow() {
  await refresh().then(() => fill(byId('failure')), (error) => fill(byId('failure'), problem(error)));
  setTimeout(follow, POLL_MS);
}

void follow();
