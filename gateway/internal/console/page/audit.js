// Who changed what, in one root or in all that the key reaches.
import { path } from './api.js';
import { code, empty, h } from './dom.js';
import { card, paged, rootHref, table, time } from './widgets.js';

/** @typedef {{time: string, by: string, action: string, project?: string, root?: string, target?: string}} Entry */

/** @param {import('./widgets.js').Context} context */
export function audit({ api, signal, root }) {
  /** @param {Entry} entry */
  const cells = (entry) => [time(entry.time), code(entry.action), entry.root ? h('a', { href: rootHref(entry.root) }, entry.root) : entry.project, entry.target, entry.by];
  return card(paged(signal, {
    load: (page) => api.get(root ? path`roots/${root}/audit` : 'audit', page),
    draw: (/** @type {Entry[]} */ entries) => (entries.length ? table(['Time', 'Action', 'In', 'Target', 'By'], entries.map(cells)) : empty('No changes are recorded here.')),
  }).element);
}
