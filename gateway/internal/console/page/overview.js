// One root: its load, account and limits, and suspending or deleting its scope.
import { path, splitRoot } from './api.js';
import { Trend, chart } from './chart.js';
import { code, facts, fill, h } from './dom.js';
import { activity, ask, card, count, field, input, live, note, notify, stack } from './widgets.js';

/** @typedef {import('./widgets.js').Context} Context */
/** @typedef {import('./api.js').Root} Root */

/** @param {Context} context */
export function overview(context) {
  const { api, signal, root } = context;
  const trend = new Trend();
  const charts = [chart('Connections', { connections: 'at the gateway door' }), chart('Messages a second', { published: 'published', delivered: 'delivered' })];
  let active = true;
  const toggle = h('button', { onclick: () => setActive(context, !active, view.refresh) });
  const status = h('div', { class: 'row' });
  const summary = h('div', { class: 'row spread', hidden: true }, status, whyNotManage(context) ?? h('div', { class: 'row' },
    toggle, h('button', { class: 'danger', onclick: () => remove(context) }, 'Delete')));
  const view = live(signal, {
    load: () => api.get(path`roots/${root}`),
    shape: (/** @type {Root} */ info) => ({ ...info, usage: undefined }),
    draw(info) {
      active = info.isActive;
      toggle.textContent = active ? 'Suspend' : 'Resume';
      fill(status, h('h2', {}, info.scope ? info.name : 'Actors without a scope'), activity(active));
      summary.hidden = false;
      return stack(h('div', { class: 'columns' }, ...charts.map(({ element }) => element)), h('div', { class: 'columns' }, identity(info), limits(info)));
    },
    update(info) {
      trend.add(info.usage);
      charts.forEach(({ draw }) => draw(trend));
    },
  });
  return stack(summary, view.element);
}

/** @param {Root} info */
function identity(info) {
  return card(h('h2', {}, 'Root'), facts({
    Project: info.project,
    Scope: info.scope ?? 'none',
    Subjects: code(`${info.root}.>`),
    'NATS account': code(info.account),
  }));
}

/** @param {Root} info */
function limits({ limits: l }) {
  /** @type {(value: number, unit?: string) => string} */
  const limit = (value, unit = '') => (value ? `${count(value)} ${unit}` : 'no limit');
  return card(h('h2', {}, 'Limits'), facts({
    Connections: limit(l.maxConnections),
    Subscriptions: limit(l.maxSubscriptions, 'per connection'),
    'Connection’s rate': limit(l.rateLimit, 'publishes a second'),
    'Root’s rate': limit(l.rootRateLimit, 'publishes a second'),
    'Message size': limit(l.maxMessageSizeBytes, 'bytes'),
    History: limit(l.maxHistoryBytes, 'bytes'),
  }));
}

/** @param {Context} context */
function whyNotManage({ api, root }) {
  const { project, scope } = splitRoot(root);
  if (!scope) return note('This root is suspended or deleted only with its project.');
  if (!api.can('manage') || !api.reachesProject(project)) return note('Suspending or deleting a scope needs the admin key, or a project’s key that can manage.');
  return undefined;
}

/** @param {string} root */
function scopeRoute(root) {
  const { project, scope } = splitRoot(root);
  return path`projects/${project}/scopes/${scope}`;
}

/**
 * @param {Context} context
 * @param {boolean} isActive
 * @param {() => Promise<void>} refresh
 */
function setActive({ api, signal, root }, isActive, refresh) {
  const verb = isActive ? 'Resume' : 'Suspend';
  async function action() {
    const outcome = await api.send('PATCH', scopeRoute(root), { isActive });
    await refresh();
    if (isActive && !(await api.get(path`roots/${root}`)).isActive) throw new Error('The scope is active, but its whole project is suspended. Resume the project through the API or the command line.');
    notify(`${isActive ? 'Resumed' : 'Suspended'} ${root}.`, outcome);
  }
  ask(signal, { title: `${verb} ${root}?`, verb, danger: !isActive, action },
    h('p', {}, isActive ? 'Its actors can connect again.' : 'Its connections close at both doors, and its actors are refused until you resume it. Its data stays.'));
}

/** @param {Context} context */
function remove({ api, signal, root }) {
  const { scope } = splitRoot(root);
  /** @param {Record<string, string>} values */
  async function action({ slug }) {
    if (slug !== scope) throw new Error(`Type ${scope} to confirm.`);
    notify(`Deleted ${root}.`, await api.send('DELETE', scopeRoute(root)));
    location.assign('#/');
  }
  ask(signal, { title: `Delete ${root}?`, verb: 'Delete for ever', danger: true, action },
    h('p', {}, 'This deletes the scope with its actors, keys, links and history. It cannot be undone.'),
    field(`Type ${scope} to confirm`, input('slug', { required: true })));
}
