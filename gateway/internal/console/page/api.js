// The HTTP API, as one key sees it.
import { ScopewireError } from '../client.js';

/** @typedef {{name: string, admin: boolean, project?: string, root?: string, can: string[]}} Key */
/** @typedef {{connections: number, subscriptions: number, published: number, delivered: number}} Usage */
/**
 * @typedef {object} Root
 * @property {string} root
 * @property {string} project
 * @property {string} [scope]
 * @property {string} [name]
 * @property {string} account
 * @property {boolean} isActive
 * @property {Record<string, number>} limits
 * @property {Usage} [usage]
 */
/**
 * @template T
 * @typedef {{items: T[], next?: string}} List
 */

/** Where the gateway is, with any prefix that it is served under. */
export const gateway = new URL('..', import.meta.url);

const PATIENCE_MS = 30_000;

/**
 * A template tag that keeps each value inside one path segment.
 * @param {TemplateStringsArray} parts
 * @param {...string} values
 */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/**
 * @param {string} root Such as `support-desk.acme`.
 * @returns {{project: string, scope: string}} The scope is empty for a project's unscoped root.
 */
export function splitRoot(root) {
  const [project, scope] = root.split('.');
  return { project, scope: scope === '_' ? '' : scope };
}

export class API {
  #secret;
  #onRefused;
  /** @type {Key} */
  key = { name: '', admin: false, can: [] };

  /**
   * @param {string} secret
   * @param {(error: Error) => void} onRefused Called when the gateway does not know the key.
   */
  constructor(secret, onRefused) {
    this.#secret = secret;
    this.#onRefused = onRefused;
  }

  /** @param {string} right */
  can(right) {
    return this.key.can.includes(right);
  }

  /** @param {string} project */
  reachesProject(project) {
    return this.key.admin || this.key.project === project;
  }

  /** @param {string} root */
  reachesRoot(root) {
    return this.key.root === root || this.reachesProject(splitRoot(root).project);
  }

  /**
   * @param {string} route Under `/v1/`.
   * @param {Record<string, string | number>} [query] Empty values are left out.
   */
  get(route, query = {}) {
    const given = Object.entries(query).filter(([, value]) => value).map(([name, value]) => [name, String(value)]);
    return this.send('GET', `${route}?${new URLSearchParams(given)}`);
  }

  /**
   * @param {string} method
   * @param {string} route Under `/v1/`.
   * @param {unknown} [body]
   * @returns {Promise<any>}
   */
  async send(method, route, body) {
    const response = await fetch(new URL(`v1/${route}`, gateway), {
      method,
      headers: { Authorization: `Bearer ${this.#secret}`, 'Content-Type': 'application/json' },
      body: JSON.stringify(body),
      cache: 'no-store',
      signal: AbortSignal.timeout(PATIENCE_MS),
    }).catch((cause) => {
      throw new ScopewireError('disconnected', 'the gateway does not answer: check that it is running and reachable', { cause });
    });
    if (response.status === 204) return {};
    if (response.ok) return response.json();
    const answer = await response.json().catch(() => ({})); // a proxy's error page is not JSON
    const error = new ScopewireError(answer.code ?? `http_${response.status}`, answer.detail ?? response.statusText);
    if (response.status === 401) this.#onRefused(error);
    throw error;
  }
}
