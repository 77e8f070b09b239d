// One tenant's side of the page, with a connection for each of its two people.
import { Client } from '/client.js';
import { badge, code, facts, fill, h, preview, whileBusy } from '/console/dom.js';
import { call } from './server.js';

/** @typedef {import('./server.js').Tenant} Tenant */
/** @typedef {import('/client.js').Message<unknown>} Message */

const MESSAGES = 'chat/general/messages';
const TYPING = 'chat/general/typing';
const TICKET = 'tickets.t-1';
const KEPT_LINES = 200;
const TYPING_MS = 2000;

/** @param {unknown} data */
const asText = (data) => (typeof data === 'string' ? data : preview(data));

export class Pane {
  #tenant;
  /** @type {Client[]} In the order of the tenant's actors. The first one listens. */
  #clients = [];
  /** @type {Set<string | undefined>} The ids of the messages on show. */
  #shown = new Set();
  /** @type {import('/client.js').Claim | undefined} */
  #claim;
  #typedAt = -Infinity;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #typingTimer;
  #status = h('span', { role: 'status' });
  #subject = code('…');
  #present = h('span', { class: 'present row' });
  #typing = h('small');
  #log = h('div', { class: 'log', role: 'log', tabindex: 0, 'aria-label': 'Messages and events' });
  #suspend;

  /**
   * @param {Tenant} tenant
   * @param {Tenant} other
   * @param {() => Promise<void>} refresh Reads the server's state again.
   */
  constructor(tenant, other, refresh) {
    this.#tenant = tenant;
    this.#suspend = this.button('Suspend', async () => {
      await call(this.#tenant.isActive ? 'PUT' : 'DELETE', `suspensions/${tenant.scope}`);
      await refresh();
    });
    this.element = h('section', { class: 'card stack pane', id: tenant.scope, 'aria-label': tenant.name },
      h('div', { class: 'row spread' }, h('h2', {}, tenant.name), this.#status),
      facts({ Root: code(tenant.root), Account: code(tenant.account), Subject: this.#subject }),
      h('div', { class: 'row spread' }, h('div', { class: 'row' }, h('small', {}, 'In the room'), this.#present), this.#typing),
      this.#log,
      this.#composer(),
      h('div', { class: 'row' },
        this.button(`Try ${other.name}’s address`, () => this.#trespass(other)),
        this.button('Contest a claim', () => this.#contest()),
        this.#suspend));
  }

  /**
   * Follows the server's state: connects while the tenant is active.
   * @param {Tenant} tenant
   */
  update(tenant) {
    const changed = tenant.isActive !== this.#tenant.isActive;
    this.#tenant = tenant;
    this.#suspend.textContent = `${tenant.isActive ? 'Suspend' : 'Resume'} ${tenant.name}`;
    if (changed) this.#event(tenant.isActive ? 'good' : 'bad', tenant.isActive ? 'Resumed.' : 'Suspended.');
    if (!tenant.isActive) fill(this.#status, badge('suspended', 'bad'));
    else if (changed || this.#clients[0]?.state === 'closed' || !this.#clients.length) void this.#connect();
  }

  /**
   * Returns a button whose failures appear in this pane.
   * @param {string} label
   * @param {() => Promise<unknown>} action
   */
  button(label, action) {
    const button = h('button', {}, label);
    button.addEventListener('click', () => whileBusy(button, action).catch((error) => this.#refused('Failed', error)));
    return button;
  }

  /** @param {string} text */
  async postNews(text) {
    await this.#client(0).publish('news/today', text);
  }

  /** @param {number} index */
  #client(index) {
    if (!this.#tenant.isActive) throw new Error(`${this.#tenant.name} is suspended and has no connections. Resume it first.`);
    return this.#clients[index];
  }

  async #connect() {
    const { scope, actors } = this.#tenant;
    const before = this.#clients;
    const clients = actors.map((actor) => new Client(location.origin, { token: async () => (await call('POST', `tokens/${scope}/${actor}`)).token }));
    this.#clients = clients;
    this.#claim = undefined;
    before.forEach((client) => client.close());
    const [listener] = clients;
    const current = () => this.#clients === clients;
    fill(this.#status, badge('connecting', 'warn'));
    clients.forEach((client) => client.on('error', () => undefined)); // each shows as a change of state
    listener.on('state', (state, cause) => {
      if (!current()) return;
      if (this.#tenant.isActive) fill(this.#status, badge(state, state === 'connected' ? 'good' : 'warn'));
      if (state === 'connected') return;
      fill(this.#present);
      if (cause) this.#refused('Connection closed', cause);
    });
    try {
      /** @type {Message[] | undefined} What arrives while history loads. */
      let early = [];
      const { subject } = await listener.subscribe(MESSAGES, (message) => (early ? early.push(message) : this.#say(message)));
      fill(this.#subject, subject);
      const { messages } = await listener.history(MESSAGES, { limit: 20 });
      [...messages, ...early].forEach((message) => this.#say(message));
      early = undefined;
      await listener.subscribe(TYPING, ({ from }) => this.#showTyping(from));
      await listener.subscribe('news/#', ({ address, data }) => this.#event('', 'News', ' on ', code(address), `: ${asText(data)}`));
      await listener.subscribe('$shared/news/#', ({ address, fromRoot, data }) => this.#event('good', `From ${fromRoot}`, ' on ', code(address), `: ${asText(data)}`));
      await Promise.all(clients.map((client) => client.join('chat/general', {}, {
        onChange: (_, members) => client === listener && fill(this.#present, ...members.map(({ actor }) => badge(actor))),
      })));
    } catch (error) {
      if (!current()) return;
      this.#refused('Cannot connect', error);
      this.#clients = []; // the next update tries again
      clients.forEach((client) => client.close());
    }
  }

  #composer() {
    const who = h('select', { name: 'who', 'aria-label': 'Send as' }, ...this.#tenant.actors.map((actor) => h('option', {}, actor)));
    const text = h('input', { name: 'text', required: true, maxlength: 500, autocomplete: 'off', placeholder: 'Write a message', 'aria-label': 'Message' });
    text.addEventListener('input', () => {
      const client = this.#clients[who.selectedIndex];
      if (client?.state !== 'connected' || performance.now() - this.#typedAt < TYPING_MS / 2) return;
      this.#typedAt = performance.now();
      client.publish(TYPING, true).catch((error) => this.#refused('Not sent', error));
    });
    /** @param {SubmitEvent} event */
    const onsubmit = async (event) => {
      event.preventDefault();
      const written = text.value;
      text.value = '';
      try {
        await this.#client(who.selectedIndex).publish(MESSAGES, written);
      } catch (error) {
        text.value ||= written;
        this.#refused('Not sent', error);
      }
    };
    return h('form', { class: 'compose', onsubmit }, who, text, h('button', { class: 'primary' }, 'Send'));
  }

  /** @param {Tenant} other */
  async #trespass(other) {
    const address = `chat/${other.scope}/general/messages`;
    await this.#client(0).subscribe(address, (message) => this.#say(message)).then(
      () => this.#event('warn', 'Subscribed', ' to ', code(address)),
      (error) => this.#refused(`Refused ${address}`, error));
  }

  /** Both people ask for one ticket. Whoever held it lets go first. */
  async #contest() {
    const { actors } = this.#tenant;
    const first = this.#claim?.owner === actors[0] ? 1 : 0;
    if (this.#claim && !this.#claim.signal.aborted) await this.#claim.release();
    for (const i of [first, 1 - first]) {
      await this.#client(i).claim(TICKET).then((claim) => {
        this.#claim = claim;
        this.#event('good', `${actors[i]} holds`, ' ', code(claim.prefix), ` with fence ${claim.fence}`);
      }, (error) => this.#refused(`${actors[i]} is refused`, error));
    }
  }

  /** @param {string | undefined} actor */
  #showTyping(actor) {
    fill(this.#typing, actor && `${actor} is typing…`);
    clearTimeout(this.#typingTimer);
    this.#typingTimer = setTimeout(() => fill(this.#typing), TYPING_MS);
  }

  /** @param {Message} message */
  #say({ id, from, data }) {
    if (id && this.#shown.has(id)) return;
    this.#shown.add(id);
    if (this.#shown.size > KEPT_LINES) this.#shown.delete(this.#shown.values().next().value);
    this.#showTyping(undefined);
    this.#append(h('p', { class: 'said' }, h('b', {}, from ?? 'a NATS client'), ' ', asText(data)));
  }

  /**
   * @param {string} title
   * @param {any} error
   */
  #refused(title, error) {
    this.#event('bad', title, ': ', error.code && code(error.code), ' ', error.hint ?? error.message);
  }

  /**
   * @param {string} tone
   * @param {string} title
   * @param {...import('/console/dom.js').Child} rest
   */
  #event(tone, title, ...rest) {
    this.#append(h('p', { class: `event ${tone}` }, h('b', {}, title), ...rest));
  }

  /** @param {HTMLElement} line */
  #append(line) {
    this.#log.append(line);
    if (this.#log.childElementCount > KEPT_LINES) this.#log.firstElementChild?.remove();
    this.#log.scrollTop = this.#log.scrollHeight;
  }
}
