// The list of roots, and making a scope.
import { path } from './api.js';
import { Trend } from './chart.js';
import { code, empty, fill, h } from './dom.js';
import { activity, ask, card, field, form, input, notify, paged, remember, rootHref, submit, table } from './widgets.js';

/** @typedef {import('./widgets.js').Context} Context */
/** @typedef {import('./api.js').Root} Root */

const TYPING_PAUSE_MS = 150;
const slugRule = { required: true, maxlength: 100, pattern: '[a-z0-9]([a-z0-9\\-]*[a-z0-9])?', title: 'Lower-case letters, digits and hyphens, with no hyphen at either end' };

/** @param {Context} context */
export function roots(context) {
  const { api, signal, query } = context;
  if (!api.can('read')) return withoutList(context);
  const search = input('q', { type: 'search', placeholder: 'Part of a slug', value: query.get('q') ?? '' });
  /** @type {Map<string, ReturnType<typeof rootRow>>} The rows on show. */
  let rows = new Map();
  const list = paged(signal, {
    load: (page) => api.get('roots', { ...page, q: search.value.trim() }),
    shape: (/** @type {Root} */ root) => [root.root, root.name, root.isActive],
    draw(items) {
      rows = new Map(items.map((root) => [root.root, rootRow(root, rows.get(root.root)?.trend)]));
      if (items.length) return table(['Root', 'Status', 'Connections', 'Published/s', 'Delivered/s', 'Message rate'], [...rows.values()].map((row) => row.cells), 'roots');
      return empty(search.value.trim() ? 'No root matches that search.' : 'There are no roots yet. Start the gateway with --project FILE, or apply a project with the scopewire command.');
    },
    update: (items) => items.forEach((root) => rows.get(root.root)?.update(root)),
  });
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let pause;
  search.addEventListener('input', () => {
    remember({ q: search.value });
    clearTimeout(pause);
    pause = setTimeout(list.restart, TYPING_PAUSE_MS);
  });
  signal.addEventListener('abort', () => clearTimeout(pause));
  return card(
    h('div', { class: 'fields' }, field('Search', search), api.can('manage') && h('button', { class: 'primary', onclick: () => createScope(context) }, 'New scope')),
    list.element);
}

/** @param {Root} root */
function rootRow(root, trend = new Trend()) {
  const [connections, published, delivered, spark] = [h('span'), h('span'), h('span'), h('div')];
  const name = h('div', {}, h('a', { href: rootHref(root.root) }, root.root), h('small', {}, root.scope ? root.name : 'Actors without a scope'));
  return {
    trend,
    cells: [name, activity(root.isActive), connections, published, delivered, spark],
    /** @param {Root} now */
    update(now) {
      trend.add(now.usage);
      fill(connections, trend.reading('connections'));
      fill(published, trend.reading('published'));
      fill(delivered, trend.reading('delivered'));
      fill(spark, trend.plot(['published', 'delivered'], 'spark').picture);
    },
  };
}

/** @param {Context} context */
function withoutList({ api }) {
  if (!api.can('mint')) return card(empty('The console needs a key that can ', code('read'), ' or ', code('mint'), `. This one can only ${api.key.can.join(', ')}.`));
  const open = form(({ scope }) => location.assign(rootHref(`${api.key.project}.${scope}`, 'mint')),
    h('div', { class: 'fields' }, field(`Scope of ${api.key.project}`, input('scope', { required: true, placeholder: 'A slug, or _ for no scope' })), submit('Open')));
  return card(h('p', {}, 'This key cannot list roots, but it can mint for one that you name.'), open);
}

/** @param {Context} context */
function createScope({ api, signal }) {
  const project = input('project', { ...slugRule, list: 'projects', value: api.key.project, readonly: !api.key.admin });
  const suggestions = h('datalist', { id: 'projects' });
  if (api.key.admin) {
    api.get('projects', { limit: 1000 }).then((/** @type {import('./api.js').List<{slug: string}>} */ { items }) => {
      fill(suggestions, ...items.map(({ slug }) => h('option', { value: slug })));
      if (items.length === 1) project.value ||= items[0].slug;
    }, () => fill(suggestions)); // the slug can still be typed
  }
  /** @param {Record<string, string>} values */
  async function action(values) {
    const route = path`projects/${values.project}/scopes/${values.slug}`;
    // A PUT would replace a scope that exists, and lift its suspension.
    const taken = await api.get(route).catch((error) => (error.code === 'not_found' ? null : Promise.reject(error)));
    if (taken) throw new Error(`${taken.root} already exists. Choose another slug.`);
    const scope = await api.send('PUT', route, { name: values.name || values.slug });
    notify(`Created ${scope.root}.`, scope);
    location.assign(rootHref(scope.root));
  }
  ask(signal, { title: 'New scope', verb: 'Create', action },
    field('Project', project), suggestions,
    field('Slug', input('slug', { ...slugRule, autofocus: true }), `${slugRule.title}. It cannot be changed later.`),
    field('Name', input('name'), 'Optional. The default is the slug.'));
}
