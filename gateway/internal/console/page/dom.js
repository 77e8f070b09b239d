// Builds elements. Strings always become text, never markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/**
 * Replaces an element's children, leaving out those that are false or absent.
 * @param {Element} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.filter((child) => child || child === 0).map((child) => (child instanceof Node ? child : String(child))));
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function named like `onclick` is a listener.
 * @param {Child[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name.slice(2), value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? '' : String(value));
  }
  fill(element, ...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} [attributes]
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes, ...children) {
  return build(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

/** @param {string} id An id that the page's HTML has. */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {Child} text */
export const code = (text) => h('code', {}, text);

/** @param {...Child} text What to show where there is nothing else. */
export const empty = (...text) => h('p', { class: 'empty' }, ...text);

/**
 * @param {string} text
 * @param {string} [tone] `good`, `warn` or `bad`.
 */
export const badge = (text, tone = '') => h('span', { class: `badge ${tone}` }, text);

/** @param {Record<string, Child>} entries Those without a value are left out. */
export function facts(entries) {
  const given = Object.entries(entries).filter(([, value]) => value || value === 0);
  return h('dl', { class: 'facts' }, ...given.flatMap(([name, value]) => [h('dt', {}, name), h('dd', {}, value)]));
}

/** @param {any} error From the API, the client or the browser. */
export function problem(error) {
  const named = typeof error.code === 'string';
  return h('p', { class: 'problem', role: 'alert' }, named && code(error.code), named && ' ', error.hint || error.message);
}

/**
 * Returns a message's data as text of a bounded length.
 * @param {unknown} data
 */
export function preview(data) {
  const most = 2000;
  if (data instanceof Uint8Array) {
    const hex = Array.from(data.subarray(0, 32), (byte) => byte.toString(16).padStart(2, '0')).join(' ');
    return `${data.length} bytes: ${hex}${data.length > 32 ? ' …' : ''}`;
  }
  const text = JSON.stringify(data ?? null);
  return text.length > most ? `${text.slice(0, most)}… (${text.length} characters)` : text;
}

/**
 * Runs an action unless the button's last one is still running. Unlike a disabled
 * button, this one keeps the keyboard's focus.
 * @param {Element} button
 * @param {() => unknown} action
 */
export async function whileBusy(button, action) {
  if (button.hasAttribute('aria-disabled')) return;
  button.setAttribute('aria-disabled', 'true');
  try {
    await action();
  } finally {
    button.removeAttribute('aria-disabled');
  }
}
