// A root's links as a graph: what flows in on the left, what flows out on the right.
import { path, splitRoot } from './api.js';
import { badge, code, empty, h, svg } from './dom.js';
import { card, live, note, rootHref, stack } from './widgets.js';

/** @typedef {import('./widgets.js').Context} Context */
/** @typedef {{peer: string, status: string, what: string, address?: string}} Link */
/** @typedef {{name: string, from: string, export?: string, kind?: string, address?: string, status: string, projectWide?: boolean}} Import */
/** @typedef {{name: string, kind: string, address: string, to: string[], status: string}} Export */
/** @typedef {{from: string, export: string, kind: string, address: string}} Offer */
/** @typedef {{name: string, address: string, to: string}} Collector */

/** How many links each side shows. */
const MOST = 25;
/** @type {Record<string, string | undefined>} */
const TONES = { active: 'good', offered: '', withdrawn: 'bad', suspended: 'bad' };

/** @param {string} status */
const tone = (status) => TONES[status] ?? 'warn';

/** @param {string} peer A root, `project.*` or an outside account's key. */
const isRoot = (peer) => peer.includes('.') && !peer.endsWith('.*');

/** @param {Context} context */
async function readLinks({ api, root }) {
  const { project, scope } = splitRoot(root);
  /** @type {Map<string, Promise<any>>} */
  const asked = new Map();
  /** @param {string} route A root or project that is gone has no links. */
  const peek = (route, query = {}) => asked.get(route) ?? asked.set(route, api.get(route, query).catch((error) => (error.code === 'not_found' ? undefined : Promise.reject(error)))).get(route);
  const all = { limit: 1000 };
  /** @type {[Import[], Offer[], Export[], Collector[]]} */
  const [imports, offers, exports, collectors] = await Promise.all([
    api.get(path`roots/${root}/imports`, all).then((list) => list.items),
    api.get(path`roots/${root}/offers`, all).then((list) => list.items),
    api.get(path`roots/${root}/exports`, all).then((list) => list.items),
    api.reachesProject(project) ? api.get(path`projects/${project}/collectors`, all).then((list) => list.items) : [],
  ]);

  /**
   * Only the importer knows whether it has accepted an offer.
   * @param {Export} offer
   * @param {string} peer
   */
  async function exportStatus(offer, peer) {
    if (offer.status !== 'active') return offer.status;
    if (!peer.includes('.') || !api.reachesRoot(peer)) return 'offered';
    /** @type {{items: Import[]} | undefined} */
    const theirs = await peek(isRoot(peer) ? path`roots/${peer}/imports` : path`projects/${splitRoot(peer).project}/imports`, all);
    return theirs?.items.find((link) => link.from === root && link.export === offer.name)?.status ?? 'offered';
  }

  /** @param {Collector} collector */
  async function collectorStatus({ to }) {
    const ends = await Promise.all([root, to].filter((end) => api.reachesRoot(end)).map((end) => peek(path`roots/${end}`)));
    if (ends.includes(undefined)) return 'withdrawn';
    return ends.every((end) => end.isActive) ? 'active' : 'suspended';
  }

  /** @type {(() => Promise<Link>)[]} */
  const inward = [
    ...imports.map((link) => async () => ({ peer: link.from, status: link.status, what: `${link.projectWide ? 'project-wide ' : ''}${link.kind ?? ''} import ${link.name}`, address: link.address })),
    ...collectors.filter(({ to }) => to === root).map((c) => async () => ({ peer: `${project}.*`, status: await collectorStatus(c), what: `collector ${c.name}`, address: `$scopes/+/${c.address}` })),
    ...offers.filter((offer) => !imports.some((link) => link.from === offer.from && link.export === offer.export))
      .map((offer) => async () => ({ peer: offer.from, status: 'offered', what: `${offer.kind} export ${offer.export}`, address: offer.address })),
  ];
  /** @type {(() => Promise<Link>)[]} */
  const outward = [
    ...exports.flatMap((offer) => offer.to.map((peer) => async () => ({ peer, status: await exportStatus(offer, peer), what: `${offer.kind} export ${offer.name}`, address: offer.address }))),
    ...collectors.filter(({ to }) => scope && to !== root).map((c) => async () => ({ peer: c.to, status: await collectorStatus(c), what: `collector ${c.name}`, address: c.address })),
  ];
  const [sources, targets] = await Promise.all([inward, outward].map((side) => Promise.all(side.slice(0, MOST).map((read) => read()))));
  return { sources, targets, cut: Math.max(inward.length, outward.length) > MOST };
}

/**
 * Draws a curve from each of a column's rows, which are equally high, to the centre.
 * @param {Link[]} links
 * @param {'in' | 'out'} side
 */
function wires(links, side) {
  const [far, near] = side === 'in' ? [0, 100] : [100, 0];
  return h('div', { class: `wires ${side}`, 'aria-hidden': 'true' }, svg('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none' }, ...links.map(({ status }, i) => {
    const y = ((i + 0.5) * 100) / links.length;
    return svg('path', { class: tone(status), d: `M${far} ${y}C60 ${y} 40 50 ${near} 50` });
  })));
}

/** @param {Context} context */
export function federation(context) {
  const { api, signal, root } = context;
  /**
   * @param {string} label
   * @param {Link[]} links
   */
  function column(label, links) {
    if (!links.length) return h('ul', {}, h('li', {}, empty(`No ${label.toLowerCase()}`)));
    return h('ul', { 'aria-label': label }, ...links.map(({ peer, status, what, address }) => h('li', {}, h('div', { class: `node ${tone(status)}` },
      h('div', { class: 'row spread' }, isRoot(peer) && api.reachesRoot(peer) ? h('a', { href: rootHref(peer, 'federation') }, peer) : h('span', {}, peer), badge(status, tone(status))),
      h('small', {}, what), address && code(address)))));
  }
  return card(live(signal, {
    load: () => readLinks(context),
    draw({ sources, targets, cut }) {
      if (!sources.length && !targets.length) {
        return empty('Nothing crosses into or out of this root. A link takes ', code('scopewire export'), ' in one root and ', code('scopewire import'), ' in the other.');
      }
      return stack(
        h('div', { class: 'graph' }, column('Imports', sources), wires(sources, 'in'), h('div', { class: 'node centre' }, root), wires(targets, 'out'), column('Exports', targets)),
        cut && note(`Only the first ${MOST} links on each side are drawn. The scopewire command lists them all.`),
        note('Only an active link carries traffic. “Offered” means that it has not been accepted, or that this key cannot see whether it has.'));
    },
  }).element);
}
