// Signs in, and shows the view that the address bar names.
import { API } from './api.js';
import { audit } from './audit.js';
import { claims } from './claims.js';
import { byId, code, empty, fill, h, problem } from './dom.js';
import { explain } from './explain.js';
import { federation } from './federation.js';
import { overview } from './overview.js';
import { presence } from './presence.js';
import { roots } from './roots.js';
import { tail } from './tail.js';
import { decoder, mint } from './tokens.js';
import { card, field, form, input, note, rootHref, stack, submit } from './widgets.js';

/** @typedef {import('./widgets.js').Context} Context */

const STORED_KEY = 'scopewire.key';
const ROOT_NAME = /^[a-z0-9-]+\.([a-z0-9-]+|_)$/;

const TABS = [
  { id: 'overview', label: 'Overview', right: 'read', view: overview },
  { id: 'mint', label: 'Mint', right: 'mint', view: mint },
  { id: 'tail', label: 'Live tail', right: 'mint', view: tail },
  { id: 'presence', label: 'Presence', right: 'read', view: presence },
  { id: 'claims', label: 'Claims', right: 'read', view: claims },
  { id: 'federation', label: 'Federation', right: 'read', view: federation },
  { id: 'explain', label: 'Explain', right: 'read', view: explain },
  { id: 'audit', label: 'Audit log', right: 'read', view: audit },
];

/** @type {API | undefined} */
let session;
let leaving = new AbortController();

/**
 * Uses the tab's storage. Where the browser forbids that, the key lasts until a reload.
 * @param {(storage: Storage) => string | null | void} use
 */
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

/** @param {string} secret */
async function signIn(secret) {
  if (!/^[ -~]+$/.test(secret)) throw new Error('That is not an API key: it has characters that no key has.');
  const api = new API(secret, (error) => session === api && signOut(error));
  api.key = await api.get('keys/self');
  session = api;
  stored((storage) => storage.setItem(STORED_KEY, secret));
  const { admin, name, root, project, can } = api.key;
  const summary = admin ? 'Admin key' : `${name} (${can.join(', ')})`;
  fill(byId('session'), h('small', { title: `${summary}: reaches ${root ?? project ?? 'the whole gateway'}` }, summary), h('button', { onclick: () => signOut() }, 'Sign out'));
  route();
}

/** @param {unknown} [cause] */
function signOut(cause) {
  session = undefined;
  stored((storage) => storage.removeItem(STORED_KEY));
  showSignIn(cause);
}

/** @param {unknown} [cause] */
function showSignIn(cause) {
  leaving.abort();
  document.title = 'Scopewire console';
  fill(byId('sections'));
  fill(byId('session'));
  fill(byId('notice'));
  const key = input('key', { type: 'password', required: true });
  const why = h('div', {}, Boolean(cause) && problem(cause));
  const entry = form((values) => {
    fill(why);
    return signIn(values.key);
  }, field('API key', key, 'It stays in this tab, and the console shows only what it reaches.'), submit('Sign in'), why);
  fill(byId('view'), h('div', { class: 'narrow' }, card(h('h1', {}, 'Sign in'), entry,
    note('The admin key is in ', code('admin.key'), ' in the gateway’s data folder, unless you set your own. ', code('scopewire demo'), ' prints its key.'))));
  key.focus();
}

/**
 * @param {string} href
 * @param {string} label
 * @param {boolean} current
 */
const navLink = (href, label, current) => h('a', { href, 'aria-current': current && 'page' }, label);

/** @param {string} title */
const heading = (title) => h('h1', { tabindex: -1 }, title);

/**
 * @param {Context} context
 * @param {string | undefined} wanted
 */
function rootPage(context, wanted) {
  const { api, root } = context;
  if (!ROOT_NAME.test(root)) return stack(heading('No such root'), card(empty('A root is named like ', code('support-desk.acme'), '.')));
  if (!api.reachesRoot(root)) return stack(heading(root), card(empty('This key does not reach that root.')));
  const allowed = TABS.filter(({ right }) => api.can(right));
  const tab = TABS.find(({ id }) => id === wanted) ?? allowed[0] ?? TABS[0];
  return stack(
    heading(root),
    h('nav', { class: 'tabs', 'aria-label': 'Views of this root' }, ...allowed.map(({ id, label }) => navLink(rootHref(root, id), label, id === tab.id))),
    api.can(tab.right) ? tab.view(context) : card(empty(`${tab.label} needs a key that can ${tab.right}.`)));
}

function route() {
  const api = session;
  if (!api) return;
  leaving.abort();
  leaving = new AbortController();
  const [place, search] = location.hash.slice(2).split('?');
  const [section, named, tab] = place.split('/');
  const general = section === 'decode' || (section === 'audit' && !api.key.root && api.can('read'));
  const root = general ? '' : named || api.key.root || '';
  const context = { api, signal: leaving.signal, root, query: new URLSearchParams(search) };
  fill(byId('sections'),
    navLink('#/', api.key.root ? 'Root' : 'Roots', !general),
    navLink('#/decode', 'Decode a token', section === 'decode'),
    !api.key.root && api.can('read') && navLink('#/audit', 'Audit log', section === 'audit'));

  const view = byId('view');
  const fromTabs = Boolean(document.activeElement?.closest('.tabs'));
  if (root) fill(view, rootPage(context, tab));
  else if (section === 'decode') fill(view, stack(heading('Decode a token'), decoder()));
  else if (general) fill(view, stack(heading('Audit log'), audit(context)));
  else fill(view, stack(heading('Roots'), roots(context)));
  document.title = `${view.querySelector('h1')?.textContent} · Scopewire`;
  /** @type {HTMLElement | null} */ (view.querySelector(fromTabs ? '.tabs [aria-current]' : 'h1'))?.focus();
}

addEventListener('hashchange', route);
for (const event of ['pointerdown', 'keydown']) addEventListener(event, () => fill(byId('notice')));
const kept = stored((storage) => storage.getItem(STORED_KEY));
if (kept) signIn(kept).catch((error) => (error.code === 'unauthorized' ? signOut(error) : showSignIn(error)));
else showSignIn();
