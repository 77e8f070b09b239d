// The parts that the console's views are made of.
import { badge, byId, empty, fill, h, problem, whileBusy } from './dom.js';

/** @typedef {import('./dom.js').Child} Child */
/**
 * @typedef {object} Context What a view gets.
 * @property {import('./api.js').API} api
 * @property {AbortSignal} signal Aborts when the user leaves the view.
 * @property {string} root Empty outside a root's views.
 * @property {URLSearchParams} query From the address bar.
 */

export const POLL_MS = 2000;
export const PAGE_SIZE = 50;

/**
 * @param {string} root
 * @param {string} [tab]
 */
export const rootHref = (root, tab = 'overview') => `#/roots/${encodeURIComponent(root)}/${tab}`;

/**
 * Keeps a view's inputs in the address bar, for reloading and going back.
 * @param {Record<string, string>} query
 */
export function remember(query) {
  history.replaceState(null, '', `${location.hash.split('?')[0] || '#/'}?${new URLSearchParams(query)}`);
}

/** @param {...Child} children */
export const stack = (...children) => h('div', { class: 'stack' }, ...children);

/** @param {...Child} children */
export const card = (...children) => h('section', { class: 'card stack' }, ...children);

/** @param {...Child} children */
export const note = (...children) => h('p', { class: 'muted' }, ...children);

/** @param {boolean} active */
export const activity = (active) => (active ? badge('active', 'good') : badge('suspended', 'bad'));

/** @param {number} value */
export const count = (value) => value.toLocaleString(undefined, { maximumFractionDigits: value < 10 ? 1 : 0 });

/** @param {string | number | undefined} when RFC 3339, or Unix milliseconds. */
export function time(when) {
  const date = new Date(when ?? NaN);
  return !Number.isNaN(date.getTime()) && h('time', { title: date.toISOString() }, date.toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'medium' }));
}

/**
 * Confirms a change, and names the nodes that have not acknowledged it. The notice
 * stays until the user's next click or key.
 * @param {string} text
 * @param {{pending?: string[]}} [outcome]
 */
export function notify(text, { pending } = {}) {
  fill(byId('notice'), text, pending && ` Not yet acknowledged by ${pending.join(', ')}.`);
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {Child} [help]
 */
export const field = (label, control, help) => h('label', { class: 'field' }, label, control, help && h('small', {}, help));

/**
 * @param {string} name
 * @param {import('./dom.js').Attributes} [attributes]
 */
export const input = (name, attributes) => h('input', { name, autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false', ...attributes });

/**
 * @param {string} name
 * @param {string[]} choices Each is its own label.
 */
export const select = (name, choices) => h('select', { name }, ...choices.map((choice) => h('option', {}, choice)));

/** @param {string} label */
export const submit = (label) => h('button', { type: 'submit', class: 'primary' }, label);

/** Lists the types of actor, the default first. */
export const actorTypes = () => select('actorType', ['user', 'device', 'service', 'session', 'agent', 'orchestrator', 'observer']);

/**
 * Returns a form that shows what its action throws. It must hold a submit button.
 * @param {(values: Record<string, string>) => unknown} action Gets the fields by name, trimmed.
 * @param {...Child} children
 */
export function form(action, ...children) {
  const failure = h('div');
  const element = h('form', { class: 'stack' }, ...children, failure);
  element.addEventListener('submit', (event) => {
    event.preventDefault();
    const values = Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, String(value).trim()]));
    fill(failure);
    whileBusy(event.submitter ?? element, () => action(values)).catch((error) => {
      fill(failure, problem(error));
      failure.scrollIntoView({ block: 'nearest' });
    });
  });
  return element;
}

/**
 * Opens a modal form, which closes when its action succeeds or the view ends.
 * @param {AbortSignal} signal
 * @param {{title: string, verb: string, danger?: boolean, action: (values: Record<string, string>) => unknown}} options
 * @param {...Child} children
 */
export function ask(signal, { title, verb, danger, action }, ...children) {
  const dialog = h('dialog', { class: 'card', 'aria-label': title });
  dialog.addEventListener('close', () => dialog.remove());
  const close = () => dialog.close();
  const buttons = h('div', { class: 'row' },
    h('button', { type: 'button', onclick: close }, 'Cancel'),
    h('button', { type: 'submit', class: danger ? 'danger' : 'primary' }, verb));
  fill(dialog, form(async (values) => {
    await action(values);
    close();
  }, h('h2', {}, title), ...children, buttons));
  signal.addEventListener('abort', close);
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * @param {string[]} headings
 * @param {Child[]} cells
 */
export const tableRow = (headings, cells) => h('tr', {}, ...cells.map((cell, i) => h('td', { 'data-label': headings[i] }, cell)));

/**
 * @param {string[]} headings
 * @param {Child[][]} rows
 * @param {string} [kind] A class.
 */
export function table(headings, rows, kind) {
  return h('table', { class: kind },
    h('thead', {}, h('tr', {}, ...headings.map((heading) => h('th', { scope: 'col' }, heading)))),
    h('tbody', {}, ...rows.map((cells) => tableRow(headings, cells))));
}

/**
 * Returns an element that shows what `load` gives, and loads it again every
 * POLL_MS while the tab is visible. A failure stands above the last good content.
 * @template T
 * @param {AbortSignal} signal
 * @param {object} source
 * @param {() => Promise<T>} source.load
 * @param {(data: T) => Child} source.draw Runs only when the shape has changed, so focus and selected text stay.
 * @param {(data: T) => unknown} [source.shape] By default all of the data.
 * @param {(data: T) => void} [source.update] Runs after every load.
 */
export function live(signal, { load, draw, shape = (data) => data, update }) {
  const failure = h('div');
  const content = h('div', {}, empty('Loading…'));
  let drawn = '';
  let failed = '';
  let latest = 0;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let timer;
  const tick = () => {
    if (document.hidden) timer = setTimeout(tick, POLL_MS);
    else void refresh();
  };
  async function refresh() {
    clearTimeout(timer);
    const turn = ++latest;
    const [result] = await Promise.allSettled([load()]);
    if (turn !== latest || signal.aborted) return;
    timer = setTimeout(tick, POLL_MS);
    if (result.status === 'rejected') {
      if (failed !== String(result.reason)) fill(failure, problem(result.reason));
      failed = String(result.reason);
      if (!drawn) fill(content);
      return;
    }
    failed = '';
    fill(failure);
    const now = JSON.stringify(shape(result.value));
    if (now !== drawn) fill(content, draw(result.value));
    drawn = now;
    update?.(result.value);
  }
  signal.addEventListener('abort', () => clearTimeout(timer));
  void refresh();
  return { element: stack(failure, content), refresh };
}

/**
 * As `live`, for a list that the server pages.
 * @template T
 * @param {AbortSignal} signal
 * @param {object} source
 * @param {(page: {after: string, limit: number}) => Promise<import('./api.js').List<T>>} source.load
 * @param {(items: T[]) => Child} source.draw
 * @param {(item: T) => unknown} [source.shape]
 * @param {(items: T[]) => void} [source.update]
 * @param {number} [source.limit]
 */
export function paged(signal, { load, draw, shape = (item) => item, update, limit = PAGE_SIZE }) {
  let cursors = [''];
  let following = '';
  const previous = h('button', { disabled: true, onclick: () => turn(cursors.slice(0, -1)) }, 'Previous');
  const next = h('button', { onclick: () => following && turn([...cursors, following]) }, 'Next');
  const place = h('small');
  const pager = h('div', { class: 'row spread', hidden: true }, previous, place, next);
  const list = live(signal, {
    load: () => load({ after: cursors.at(-1) ?? '', limit }),
    draw: ({ items }) => draw(items),
    shape: ({ items }) => items.map(shape),
    update(page) {
      following = page.next ?? '';
      next.disabled = !following;
      pager.hidden = previous.disabled && next.disabled;
      fill(place, `Page ${cursors.length}`);
      update?.(page.items);
    },
  });
  /** @param {string[]} trail */
  async function turn(trail) {
    cursors = trail;
    following = '';
    previous.disabled = cursors.length < 2;
    await list.refresh();
    if (list.element.getBoundingClientRect().top < 0) list.element.scrollIntoView();
  }
  return { element: stack(list.element, pager), refresh: list.refresh, restart: () => turn(['']) };
}
