// The Scopewire client for browsers and Node.js: one module, no dependencies.
// The type declarations are generated from the comments in this file.

/**
 * @typedef {object} Options
 * @property {string | (() => string | Promise<string>)} token A token, or a function that fetches a new one.
 * @property {new (url: string) => any} [WebSocket] Default: the global one.
 * @property {number} [timeoutMs] How long a call may take, waiting for a connection included. Default 15000.
 * @property {number} [heartbeatMs] A link that is silent for three of these is dead. Default 10000.
 */
/**
 * @typedef {object} CallOptions
 * @property {AbortSignal} [signal] Stops waiting for the answer.
 * @property {number} [timeoutMs] Replaces the client's.
 */
/**
 * @typedef {object} Identity
 * @property {string} root The tenant, such as `support-desk.acme`.
 * @property {string} account The root's NATS account.
 * @property {string} actor
 */
/**
 * @template [T=any]
 * @typedef {object} Message
 * @property {string} topic The address or pattern as it was subscribed.
 * @property {string} address The concrete address.
 * @property {T} data A JSON value, or a Uint8Array.
 * @property {string} [id]
 * @property {string} [from] The sender, if a gateway vouches for it.
 * @property {'actor' | 'server'} [fromType]
 * @property {string} [fromRoot] Set when the message came over a federation link.
 * @property {string} [filter]
 * @property {string} [cursor] Set on a topic with history.
 * @property {number} [timestamp] Unix milliseconds.
 * @property {boolean} isReplay Whether it was missed and then recovered.
 */
/**
 * @typedef {object} PublishOptions
 * @property {boolean} [echo] False hides the message from this client.
 * @property {boolean} [retain] Keeps it for later subscribers.
 * @property {string} [filter] Its filter key.
 * @property {string[]} [filters] Several values that make one key.
 * @property {string} [idempotencyKey] Makes a repeat of this publish harmless.
 */
/**
 * @typedef {object} SubscribeOptions
 * @property {(string | string[])[]} [filters] Alternatives. A nested list matches a publish with those `filters`.
 * @property {boolean | string} [loadBalance] One member of the group gets each message. True means the actor's own group.
 * @property {string} [since] A cursor to resume after.
 * @property {() => void} [onGap] Messages may have been missed at this point.
 * @property {OnEnd} [onEnd]
 */
/**
 * Called when the gateway ends something. Without it the error goes to the client's `error` event.
 * @callback OnEnd
 * @param {ScopewireError} error
 * @returns {void}
 */
/**
 * @typedef {object} Subscription
 * @property {string} subject What NATS sees.
 * @property {string | undefined} cursor The position reached, on a topic with history.
 * @property {() => void} close
 */
/**
 * @typedef {object} Member
 * @property {string} room
 * @property {string} actor
 * @property {any} data
 */
/** @typedef {Member & {type: 'join' | 'update' | 'leave'}} PresenceEvent */
/**
 * @typedef {object} PresenceOptions
 * @property {(event: PresenceEvent, members: Member[]) => void} [onChange] Starts with a join for everyone who is there.
 * @property {OnEnd} [onEnd]
 */
/**
 * @typedef {object} Lobby
 * @property {Member[]} members Kept up to date.
 * @property {() => void} close
 */
/** @typedef {Lobby & {update: (data: unknown, options?: CallOptions) => Promise<void>}} Room */
/** @typedef {'read' | 'write' | 'invoke' | 'emit'} Right */
/**
 * @typedef {object} ClaimOptions
 * @property {string} [owner] A label. Default: the actor.
 * @property {Right[]} [rights] Default: all.
 * @property {string} [ttl] Such as `30s`. Claiming again renews it.
 * @property {boolean} [wait] Waits until the prefix is free, with no timeout unless one is given.
 */
/**
 * @typedef {object} Claim
 * @property {string} prefix
 * @property {string} owner
 * @property {string} [delegatedBy]
 * @property {Right[]} rights
 * @property {string} claimedAt
 * @property {string} [expiresAt]
 * @property {number} fence Grows with each new holder.
 * @property {AbortSignal} signal Aborts when the claim ends. After a loss its reason has the code `claim_lost`.
 * @property {(options?: CallOptions) => Promise<void>} release
 */
/** @typedef {'connecting' | 'connected' | 'reconnecting' | 'closed'} State */
/**
 * @typedef {object} Events
 * @property {(state: State, cause?: ScopewireError) => void} state
 * @property {(topic: string) => void} gap Messages on a subscription may have been missed.
 * @property {(error: unknown) => void} error A failure that no call can report, or what a handler threw.
 */

/** @import {Call, Done, Frame, Interest, Listener} from './internal.js' */

const MAX_FRAME_BYTES = 1 << 20;
const MAX_QUEUED_BYTES = 16 << 20;
const MAX_CALLS = 4096;
const MAX_RUNNING_REQUESTS = 1024;
const MAX_TIMER_MS = 2 ** 31 - 1;
const MAX_REQUEST_MS = 120_000; // the most that the gateway accepts
const LOGIN_TIMEOUT_MS = 30_000;
const STABLE_AFTER_MS = 5000;

/** A failure with a stable code, and a hint that says what to do. */
export class ScopewireError extends Error {
  /**
   * @param {string} code
   * @param {string} hint
   * @param {{retryable?: boolean, cause?: unknown}} [options]
   */
  constructor(code, hint, options = {}) {
    super(hint ? `${code}: ${hint}` : code, options);
    this.name = 'ScopewireError';
    /** Such as `unknown_topic`. */
    this.code = code;
    this.hint = hint;
    /** Whether the same call may succeed later. */
    this.retryable = options.retryable ?? false;
  }
}

/**
 * Returns a client once it has logged in. If that takes longer than the timeout,
 * it gives up with the last failure.
 * @param {string | URL} url The gateway, such as `https://example.com`.
 * @param {Options & {signal?: AbortSignal}} options
 * @returns {Promise<Client>}
 */
export async function connect(url, options) {
  const client = new Client(url, options);
  try {
    await client.ready({ signal: options.signal });
  } catch (error) {
    client.close();
    throw error;
  }
  return client;
}

/** A connection to a gateway that renews its token, reconnects and restores what it had. */
export class Client {
  #url;
  #WebSocket;
  #timeoutMs;
  #heartbeatMs;
  #tokens;
  /** @type {State} */
  #state = 'connecting';
  /** @type {Identity | undefined} */
  #identity;
  /** @type {Link | undefined} The current socket, logged in or not. */
  #socket;
  /** @type {Link | undefined} The same, once it is logged in. */
  #link;
  /** @type {ScopewireError | undefined} Why there is no link. */
  #failure;
  /** @type {(() => void) | undefined} Ends the pause before the next attempt. */
  #hurry;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #renewTimer;
  #renewAt = Infinity;
  /** @type {Promise<unknown>} Renewals run one at a time. */
  #renewals = Promise.resolve();
  /** @type {Set<Call<Link>>} Unsettled, in the order they were made. */
  #calls = new Set();
  /** @type {Map<string, Interest<Link>>} */
  #interests = new Map();
  /** @type {Map<string, {claim: Claim, ended: AbortController}>} */
  #claims = new Map();
  /** @type {Set<{path: string}>} Claims that a caller is waiting for. */
  #bids = new Set();
  /** @type {{[E in keyof Events]: Set<Events[E]>}} */
  #listeners = { state: new Set(), gap: new Set(), error: new Set() };
  #unwatchPage;

  /**
   * Starts connecting, and keeps trying for as long as the failure is retryable.
   * Calls can be made at once: they wait for the connection.
   * @param {string | URL} url The gateway, such as `https://example.com`.
   * @param {Options} options
   */
  constructor(url, options) {
    this.#url = socketURL(url);
    this.#tokens = new Tokens(options?.token);
    this.#WebSocket = options.WebSocket ?? globalThis.WebSocket;
    if (!this.#WebSocket) {
      throw invalid('there is no global WebSocket: pass the WebSocket option (from the "ws" package, say), use Node.js 22, or run node with --experimental-websocket');
    }
    this.#timeoutMs = positive('timeoutMs', options.timeoutMs ?? 15_000);
    this.#heartbeatMs = positive('heartbeatMs', options.heartbeatMs ?? 10_000);
    this.#unwatchPage = watchPage(() => {
      this.#hurry?.();
      this.#link?.probe();
      this.#renewIfDue();
    });
    void this.#run();
  }

  get state() {
    return this.#state;
  }

  /** Who the gateway takes this client for. Undefined before the first login. */
  get identity() {
    return this.#identity;
  }

  /**
   * Adds a listener, and returns a function that removes it.
   * @template {keyof Events} E
   * @param {E} event
   * @param {Events[E]} listener
   * @returns {() => void}
   */
  on(event, listener) {
    if (!Object.hasOwn(this.#listeners, event)) throw invalid(`the events are state, gap and error, not ${event}`);
    this.#listeners[event].add(listener);
    return () => void this.#listeners[event].delete(listener);
  }

  /**
   * Waits until the client is connected.
   * @param {CallOptions} [options]
   * @returns {Promise<void>}
   */
  ready(options = {}) {
    return this.#call(options, { start: (_, done) => done() });
  }

  /**
   * Fetches a new token and logs in with it on the same socket. Call it when the user's rights have grown.
   * @param {CallOptions} [options]
   * @returns {Promise<void>}
   */
  refresh(options = {}) {
    return this.#call(options, { repeatable: true, start: (link, done) => this.#renew(link).then(() => done(), done) });
  }

  /**
   * Resolves with the message's id once the gateway has accepted it.
   * @param {string} topic
   * @param {unknown} data A JSON value, an ArrayBuffer or a view of one.
   * @param {PublishOptions & CallOptions} [options]
   * @returns {Promise<string>}
   */
  async publish(topic, data, options = {}) {
    const { echo, retain, filter, filters, idempotencyKey } = options;
    const answer = await this.#ask({ type: 'publish', topic, ...pack(data), echo, retain, filter, filters, idempotencyKey }, options);
    return answer.msgId;
  }

  /**
   * Calls the handler with each message on an address or pattern.
   * @template [T=any]
   * @param {string} topic
   * @param {(message: Message<T>) => unknown} handler
   * @param {SubscribeOptions & CallOptions} [options]
   * @returns {Promise<Subscription>}
   */
  async subscribe(topic, handler, options = {}) {
    const key = `topic ${topic}`;
    /** @type {Listener} */
    const listener = {
      keys: options.filters?.length ? new Map(options.filters.map((filter) => [filterKey(filter), filter])) : undefined,
      active: false,
      message: this.#guard(callable(handler)),
      gap: this.#guard(() => options.onGap?.()),
      end: this.#onEnd(options),
    };
    const fresh = () => new Topic(topic, options, () => this.#emit('gap', topic));
    let shared = fresh();
    const close = () => {
      if (!shared.listeners.delete(listener)) return;
      if (shared.listeners.size === 0) this.#forget(key, shared);
      else if (this.#link && listener.active) shared.narrow(this.#link);
    };
    await this.#call(options, {
      repeatable: true,
      undo: close,
      start: (link, done) => {
        shared = /** @type {Topic | undefined} */ (this.#interests.get(key)) ?? fresh();
        shared.add(listener, options);
        this.#interests.set(key, shared);
        shared.open(link, done, listener);
      },
    });
    return {
      get subject() { return shared.subject; },
      get cursor() { return shared.cursor; },
      close,
    };
  }

  /**
   * Returns a page of a topic's history, oldest first. Pass `next` as `before` for the page before it.
   * @template [T=any]
   * @param {string} topic
   * @param {{before?: string, limit?: number, filters?: (string | string[])[]} & CallOptions} [options]
   * @returns {Promise<{messages: Message<T>[], next?: string}>}
   */
  async history(topic, options = {}) {
    const { before, limit, filters } = options;
    const answer = await this.#ask({ type: 'history', topic, before, limit, filters }, options, true);
    return { messages: (answer.messages ?? []).map(toMessage), next: answer.next || undefined };
  }

  /**
   * Calls a service and resolves with its answer.
   * @template [T=any]
   * @param {string} topic
   * @param {unknown} [data]
   * @param {CallOptions} [options]
   * @returns {Promise<T>}
   */
  async request(topic, data, options = {}) {
    const timeoutMs = Math.ceil(Math.min(options.timeoutMs ?? this.#timeoutMs, MAX_REQUEST_MS));
    return unpack(await this.#ask({ type: 'request', topic, ...pack(data), timeoutMs }, options));
  }

  /**
   * Answers requests with what the handler returns. The message of what it throws goes to the caller.
   * @template [T=any]
   * @param {string} topic
   * @param {(request: Message<T>) => unknown} handler
   * @param {{loadBalance?: boolean, onEnd?: OnEnd} & CallOptions} [options]
   * @returns {Promise<{close: () => void}>}
   */
  async serve(topic, handler, options = {}) {
    const service = new Service(topic, callable(handler), options.loadBalance, this.#onEnd(options));
    return { close: await this.#keep(`service ${topic}`, service, options) };
  }

  /**
   * Makes this client present in a room, and follows who else is.
   * @param {string} room The room's slug.
   * @param {unknown} [data] What the others see, a JSON value.
   * @param {PresenceOptions & CallOptions} [options]
   * @returns {Promise<Room>}
   */
  async join(room, data = {}, options = {}) {
    const key = `room ${room}`;
    const roster = new RoomRoster(room, data, this.#guard(options.onChange), this.#onEnd(options));
    const close = await this.#keep(key, roster, options);
    return {
      get members() { return roster.members(); },
      update: (next, callOptions = {}) => this.#call(callOptions, {
        repeatable: true,
        start: (link, done) => {
          if (this.#interests.get(key) !== roster) throw new ScopewireError('closed', `this client has left ${room}`);
          roster.announce(link, next, (error) => done(error));
        },
      }),
      close,
    };
  }

  /**
   * Lists who is in a room, without joining it.
   * @param {string} room
   * @param {CallOptions} [options]
   * @returns {Promise<Member[]>}
   */
  async presence(room, options = {}) {
    return toMembers(room, (await this.#ask({ type: 'getPresence', roomId: room }, options, true)).data ?? []);
  }

  /**
   * Follows who is in a lobby's rooms.
   * @param {string} lobby The lobby's slug.
   * @param {PresenceOptions & CallOptions} [options]
   * @returns {Promise<Lobby>}
   */
  async watchLobby(lobby, options = {}) {
    const roster = new LobbyRoster(lobby, this.#guard(options.onChange), this.#onEnd(options));
    const close = await this.#keep(`lobby ${lobby}`, roster, options);
    return { get members() { return roster.members(); }, close };
  }

  /**
   * Takes a prefix. A claim ends with its socket and is not taken again: watch its signal.
   * @param {string} prefix
   * @param {ClaimOptions & CallOptions} [options]
   * @returns {Promise<Claim>}
   */
  async claim(prefix, options = {}) {
    const { owner, rights, ttl, wait, signal, timeoutMs = wait ? Infinity : undefined } = options;
    const bid = { path: '' };
    /** @type {Link | undefined} */
    let askedOn;
    // Gives up a wait, or a grant that came too late, unless another call wants the prefix.
    const giveBack = () => {
      const paths = [...[...this.#claims.keys()].map((name) => claimPath(name)), ...[...this.#bids].map(({ path }) => path)];
      if (!paths.includes(bid.path)) askedOn?.ask({ type: 'release', prefix }, () => {});
    };
    return this.#call({ signal, timeoutMs }, {
      repeatable: true,
      undo: () => this.#bids.delete(bid) && wait && giveBack(),
      start: (link, done) => {
        bid.path = claimPath(prefix, this.#identity);
        askedOn = link;
        this.#bids.add(bid);
        link.ask({ type: 'claim', prefix, owner, rights, ttl, wait }, (error, answer) => {
          const wanted = this.#bids.delete(bid);
          if (error) done(error);
          else if (wanted) done(undefined, this.#hold(answer.claim));
          else giveBack();
        });
      },
    });
  }

  /**
   * Lets another actor claim a prefix under one of this client's claims.
   * @param {string} prefix
   * @param {string} to
   * @param {{rights?: Right[]} & CallOptions} [options]
   * @returns {Promise<void>}
   */
  async delegate(prefix, to, options = {}) {
    await this.#ask({ type: 'delegate', prefix, to, rights: options.rights }, options);
  }

  /**
   * Gives up the claim on a prefix, or withdraws its delegation.
   * @param {string} prefix
   * @param {CallOptions} [options]
   * @returns {Promise<void>}
   */
  async release(prefix, options = {}) {
    const path = claimPath(prefix, this.#identity);
    const held = [...this.#claims.keys()].find((name) => claimPath(name) === path);
    if (held) this.#endClaim(held, new ScopewireError('closed', 'the claim was released'));
    // The frame goes out even if the caller has stopped waiting, or the gateway would keep the claim.
    const link = this.#link;
    if (!link) return;
    const answered = link.request({ type: 'release', prefix });
    answered.catch(() => {});
    await this.#call(options, { start: (_, done) => answered.then(() => done(), done) });
  }

  /** Ends the client for good. Calls that have no answer yet fail. */
  close() {
    this.#end(new ScopewireError('closed', 'the client was closed'));
  }

  async #run() {
    let failures = 0;
    await undefined; // lets the constructor's caller add listeners first
    while (!this.#closed()) {
      /** @type {ScopewireError} */
      let error;
      try {
        const link = await this.#login();
        const since = performance.now();
        error = await link.closed;
        if (performance.now() - since > STABLE_AFTER_MS) failures = 0;
        if (error.code === 'token_expired' || error.code === 'token_revoked') this.#tokens.discard();
      } catch (thrown) {
        error = thrown instanceof ScopewireError ? thrown : new ScopewireError('invalid_request', describe(thrown), { cause: thrown });
        this.#socket?.close(error);
        if (!error.retryable && !this.#tokens.forgive()) return this.#end(error);
        if (this.#closed()) return;
        this.#failure = error;
        this.#emit('error', error);
      }
      if (this.#closed()) return;
      await new Promise((resolve) => {
        const timer = setTimeout(resolve, backoff(failures++));
        this.#hurry = () => resolve(clearTimeout(timer));
      });
    }
  }

  #closed() {
    return this.#state === 'closed';
  }

  async #login() {
    const link = new Link(new this.#WebSocket(this.#url), {
      frame: (frame) => this.#dispatch(link, frame),
      heard: () => this.#renewIfDue(),
      down: (error) => this.#down(link, error),
    });
    this.#socket = link;
    const timer = setTimeout(() => link.close(disconnected('the gateway did not answer the login')), LOGIN_TIMEOUT_MS);
    try {
      await link.during(link.opened);
      // Only now, so that an outage costs one token however long it lasts.
      const token = await link.during(this.#tokens.current());
      const answer = await link.during(link.request({ type: 'auth', token, protocolVersion: 2 }));
      if (link.error) throw link.error;
      this.#accept(token, answer);
    } finally {
      clearTimeout(timer);
    }
    if (this.#closed()) return link;
    this.#link = link;
    this.#failure = undefined;
    link.watch(this.#heartbeatMs);
    for (const [key, interest] of [...this.#interests]) this.#restore(link, key, interest, 0);
    for (const call of [...this.#calls]) call.start(link);
    if (this.#link === link) this.#setState('connected');
    return link;
  }

  /**
   * Takes in the answer to a login or a renewal.
   * @param {string} token
   * @param {Frame} answer
   */
  #accept(token, answer) {
    const actor = answer.actorTokenId ?? this.#identity?.actor;
    if (this.#identity && (this.#identity.root !== answer.root || this.#identity.actor !== actor)) {
      // What was queued or subscribed for one tenant or user must not pass to another.
      const error = new ScopewireError('actor_mismatch', `the new token is for ${actor} in ${answer.root}, not ${this.#identity.actor} in ${this.#identity.root}: make a new client for it`);
      this.#end(error);
      throw error;
    }
    this.#identity = { root: answer.root, account: answer.account, actor };
    this.#tokens.accepted(token, answer.expiresInMs ?? Infinity);
    this.#planRenewal();
  }

  /**
   * @param {Link} link
   * @param {ScopewireError} error
   */
  #down(link, error) {
    clearTimeout(this.#renewTimer);
    this.#renewAt = Infinity;
    if (this.#link !== link) return;
    this.#link = undefined;
    if (this.#closed()) return;
    this.#failure = error;
    for (const prefix of [...this.#claims.keys()]) this.#endClaim(prefix, new ScopewireError('claim_lost', 'disconnected'));
    this.#setState('reconnecting', error);
  }

  /** @param {ScopewireError} error */
  #end(error) {
    if (this.#closed()) return;
    const asked = error.code === 'closed';
    const loggedIn = this.#identity !== undefined;
    this.#state = 'closed';
    this.#failure = error;
    this.#unwatchPage();
    this.#hurry?.();
    for (const call of [...this.#calls]) call.fail(error);
    this.#socket?.close(error);
    for (const prefix of [...this.#claims.keys()]) this.#endClaim(prefix, asked ? error : new ScopewireError('claim_lost', 'disconnected'));
    const interests = [...this.#interests.values()];
    this.#interests.clear();
    if (!asked) for (const interest of interests) interest.end(error);
    this.#emit('state', 'closed', error);
    if (!asked && loggedIn) this.#report(error);
  }

  /**
   * @param {State} state
   * @param {ScopewireError} [cause]
   */
  #setState(state, cause) {
    if (this.#closed()) return;
    this.#state = state;
    this.#emit('state', state, cause);
  }

  /** The margin grows with the token's life, which leaves room for throttled timers. */
  #planRenewal(delay = this.#tokens.remaining() * (0.5 + Math.random() / 6)) {
    clearTimeout(this.#renewTimer);
    if (!this.#tokens.renewable || delay === Infinity) {
      this.#renewAt = Infinity;
      return;
    }
    delay = Math.min(Math.max(delay, 250), MAX_TIMER_MS);
    this.#renewAt = performance.now() + delay;
    this.#renewTimer = setTimeout(() => {
      this.#renewAt = 0;
      this.#renewIfDue();
    }, delay);
  }

  #renewIfDue() {
    const link = this.#link;
    if (!link || performance.now() < this.#renewAt) return;
    clearTimeout(this.#renewTimer);
    this.#renewAt = Infinity;
    this.#renew(link).catch((error) => {
      if (link.error) return;
      this.#planRenewal(Math.min(this.#tokens.remaining() / 3, backoff(Infinity)));
      this.#emit('error', error);
    });
  }

  /** @param {Link} link */
  #renew(link) {
    const renewal = this.#renewals.then(async () => {
      if (link.error) throw unanswered(link.error);
      const token = await link.during(this.#tokens.fetch()).catch((error) => {
        throw link.error ? unanswered(link.error) : error;
      });
      const answer = await link.request({ type: 'reauth', token });
      if (!link.error) this.#accept(token, answer);
    });
    this.#renewals = renewal.catch(() => {});
    return renewal;
  }

  /**
   * Runs an operation as soon as there is a link. `undo` follows each start that does not succeed.
   * A repeatable operation starts again if its link breaks.
   * @param {CallOptions} options
   * @param {{start: (link: Link, done: Done) => unknown, undo?: () => void, repeatable?: boolean}} operation
   * @returns {Promise<any>}
   */
  #call({ signal, timeoutMs = this.#timeoutMs }, { start, undo, repeatable }) {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      positive('timeoutMs', timeoutMs);
      if (this.#closed()) throw this.#failure;
      if (this.#calls.size >= MAX_CALLS) throw queueFull();
      /** @type {Link | undefined} */
      let startedOn;
      const finish = () => {
        clearTimeout(timer);
        signal?.removeEventListener('abort', abort);
        return this.#calls.delete(call);
      };
      /** @type {Call<Link>} */
      const call = {
        fail: (error) => {
          if (!finish()) return;
          undo?.();
          reject(error);
        },
        start: (link) => {
          if (startedOn || link.error || !this.#calls.has(call)) return;
          startedOn = link;
          try {
            start(link, (error, result) => {
              if (!error) return void (finish() && resolve(result));
              if (!repeatable || error.code !== 'disconnected' || !this.#calls.has(call)) return call.fail(error);
              undo?.();
              startedOn = undefined;
              if (this.#link) call.start(this.#link);
            });
          } catch (error) {
            call.fail(error);
          }
        },
      };
      const abort = () => call.fail(signal?.reason);
      const expire = () => call.fail(this.#failure && !startedOn ? this.#failure : new ScopewireError('timeout', `no answer within ${timeoutMs} ms`, { retryable: true }));
      const timer = timeoutMs <= MAX_TIMER_MS ? setTimeout(expire, timeoutMs) : undefined;
      signal?.addEventListener('abort', abort);
      this.#calls.add(call);
      if (this.#link) call.start(this.#link);
    });
  }

  /**
   * @param {Frame} frame
   * @param {CallOptions} options
   * @returns {Promise<Frame>}
   */
  #ask(frame, options, repeatable = false) {
    // A call that has to wait sends the data as it was when the call was made.
    const fixed = this.#link ? frame : JSON.parse(encode(frame));
    /** @type {(() => void) | undefined} */
    let forget;
    return this.#call(options, { repeatable, undo: () => forget?.(), start: (link, done) => (forget = link.ask(fixed, done)) });
  }

  /**
   * Opens something that a client can have only once, and returns the function that closes it.
   * @param {string} key
   * @param {Interest<Link>} interest
   * @param {CallOptions} options
   */
  async #keep(key, interest, options) {
    const close = () => this.#forget(key, interest);
    await this.#call(options, {
      repeatable: true,
      undo: close,
      start: (link, done) => {
        if (this.#interests.has(key)) throw new ScopewireError('conflict', `this client already has the ${key}: close that first`);
        this.#interests.set(key, interest);
        interest.open(link, done);
      },
    });
    return close;
  }

  /**
   * @param {string} key
   * @param {Interest<Link>} interest
   */
  #forget(key, interest) {
    if (this.#interests.get(key) !== interest) return;
    this.#interests.delete(key);
    this.#link?.ask(interest.farewell(), () => {});
  }

  /**
   * @param {Link} link
   * @param {string} key
   * @param {Interest<Link>} interest
   * @param {number} failures
   */
  #restore(link, key, interest, failures) {
    const wanted = () => !link.error && this.#interests.get(key) === interest;
    if (!wanted()) return;
    interest.open(link, (error) => {
      if (!error || !wanted()) return;
      // The claim in the way may be that of this client's last socket, which the gateway has yet to miss.
      if (error.code === 'topic_claimed') error.retryable = true;
      this.#lapse(link, key, interest, error, failures);
    });
  }

  /**
   * Asks again for what the gateway has refused or ended for a passing reason, and ends the rest.
   * @param {Link} link
   * @param {string} key
   * @param {Interest<Link>} interest
   * @param {ScopewireError} error
   * @param {number} failures
   */
  #lapse(link, key, interest, error, failures) {
    if (error.retryable) {
      link.later(backoff(failures), () => this.#restore(link, key, interest, failures + 1));
      this.#emit('error', error);
    } else {
      this.#forget(key, interest);
      interest.end(error);
    }
  }

  /**
   * Handles a frame that answers no call.
   * @param {Link} link
   * @param {Frame} frame
   */
  #dispatch(link, frame) {
    switch (frame.type) {
      case 'message':
      case 'gap':
        return this.#interests.get(`topic ${frame.topic}`)?.receive(frame, link);
      case 'request':
        return this.#interests.get(`service ${frame.topic}`)?.receive(frame, link);
      case 'presence':
        return this.#interests.get(`room ${frame.roomId}`)?.receive(frame, link);
      case 'lobbyPresence':
        return this.#interests.get(`lobby ${frame.lobbyId}`)?.receive(frame, link);
      case 'unsubscribed':
        return this.#evict(link, `${frame.serving ? 'service' : 'topic'} ${frame.topic}`, frame);
      case 'presenceLeft':
        return this.#evict(link, `room ${frame.roomId}`, frame);
      case 'lobbyUnsubscribed':
        return this.#evict(link, `lobby ${frame.lobbyId}`, frame);
      case 'claimLost':
        return this.#endClaim(frame.prefix, new ScopewireError('claim_lost', frame.reason));
      case 'error':
        return this.#emit('error', toError(frame));
    }
  }

  /**
   * @param {Link} link
   * @param {string} key
   * @param {Frame} frame
   */
  #evict(link, key, frame) {
    const interest = this.#interests.get(key);
    if (!interest || !frame.reason) return;
    if (interest instanceof Topic) interest.interrupt();
    this.#lapse(link, key, interest, toError({ hint: `the gateway ended the ${key}`, ...frame, error: frame.reason }), 1);
  }

  /** @param {Omit<Claim, 'signal' | 'release'>} granted */
  #hold(granted) {
    const held = this.#claims.get(granted.prefix);
    if (held) return Object.assign(held.claim, granted);
    const ended = new AbortController();
    /** @type {Claim} */
    const claim = {
      ...granted,
      signal: ended.signal,
      release: async (options) => (ended.signal.aborted ? undefined : this.release(granted.prefix, options)),
    };
    this.#claims.set(granted.prefix, { claim, ended });
    return claim;
  }

  /**
   * @param {string} prefix
   * @param {ScopewireError} reason
   */
  #endClaim(prefix, reason) {
    const held = this.#claims.get(prefix);
    this.#claims.delete(prefix);
    held?.ended.abort(reason);
  }

  /**
   * @template {keyof Events} E
   * @param {E} event
   * @param {Parameters<Events[E]>} args
   */
  #emit(event, ...args) {
    for (const listener of [...this.#listeners[event]]) {
      attempt(listener, args, event === 'error' ? console.error : (error) => this.#report(error));
    }
  }

  /**
   * Emits an error that must not go unseen.
   * @param {unknown} error
   */
  #report(error) {
    if (this.#listeners.error.size > 0) this.#emit('error', error);
    else console.error(error);
  }

  /**
   * Wraps a user's function, so that what it throws disturbs nothing else.
   * @param {Function | undefined} handler
   * @returns {(...args: any[]) => void}
   */
  #guard(handler) {
    return (...args) => handler && attempt(handler, args, (error) => this.#report(error));
  }

  /** @param {{onEnd?: OnEnd}} options */
  #onEnd({ onEnd }) {
    return this.#guard(onEnd ?? ((/** @type {unknown} */ error) => this.#closed() || this.#report(error)));
  }
}

/** Remembers the token in use, and decides when another is needed. */
class Tokens {
  #source;
  /** @type {string | undefined} */
  #token;
  #expiresAt = Infinity; // on the monotonic clock, so the local time of day plays no part
  #fresh = false; // the current attempt fetched its own token
  #refused = false;

  /** @param {Options['token']} source */
  constructor(source) {
    if (!source || (typeof source !== 'string' && typeof source !== 'function')) {
      throw invalid('the token option must be a token, or a function that returns one');
    }
    this.#source = source;
    this.renewable = typeof source === 'function';
  }

  async fetch() {
    try {
      const token = typeof this.#source === 'function' ? await (0, this.#source)() : this.#source;
      if (typeof token !== 'string' || !token) throw new TypeError(`it must return a string that is not empty, and returned a value of type ${typeof token}`);
      return token;
    } catch (cause) {
      throw new ScopewireError('token_unavailable', `the token function failed: ${describe(cause)}`, { retryable: true, cause });
    }
  }

  /** Returns the token for a login. */
  async current() {
    if (this.remaining() <= 0) this.discard();
    this.#fresh = !this.#token;
    return (this.#token ??= await this.fetch());
  }

  remaining() {
    return this.#expiresAt - performance.now();
  }

  /**
   * @param {string} token
   * @param {number} lifeMs
   */
  accepted(token, lifeMs) {
    this.#token = token;
    this.#expiresAt = performance.now() + lifeMs;
    this.#refused = false;
  }

  discard() {
    this.#token = undefined;
    this.#expiresAt = Infinity;
  }

  /** Notes a refused login, and reports whether a fresh token is worth a try. */
  forgive() {
    const again = this.#refused && this.#fresh;
    const tried = this.#token !== undefined;
    this.#refused = true;
    this.discard();
    return this.renewable && tried && !again;
  }
}

/** One socket: it pairs answers with questions, and notices when the other end has gone. */
class Link {
  #socket;
  #events;
  #lastRef = 0;
  /** @type {Map<string, Done>} */
  #pending = new Map();
  /** @type {Set<ReturnType<typeof setTimeout>>} */
  #timers = new Set();
  /** @type {Set<(error: ScopewireError) => void>} */
  #waiters = new Set();
  #silentTicks = 0;
  /** @type {ScopewireError | undefined} Set once the link is closed. */
  error;

  /**
   * @param {WebSocket} socket
   * @param {{frame: (frame: Frame) => void, heard: () => void, down: (error: ScopewireError) => void}} events
   */
  constructor(socket, events) {
    this.#socket = socket;
    this.#events = events;
    this.opened = new Promise((resolve) => (socket.onopen = resolve));
    /** @type {Promise<ScopewireError>} */
    this.closed = new Promise((resolve) => this.#waiters.add(resolve));
    socket.binaryType = 'arraybuffer';
    socket.onmessage = ({ data }) => this.#receive(data);
    socket.onerror = () => this.close(disconnected('the connection failed: check the URL, and that the gateway runs and allows this origin'));
    socket.onclose = ({ code, reason }) => this.close(disconnected(`the connection closed with code ${code} ${reason}`.trim()));
  }

  /**
   * Sends a frame, and calls `done` with its answer.
   * Returns a function that stops waiting for it.
   * @param {Frame} frame
   * @param {Done} done
   */
  ask(frame, done) {
    const msgRef = String(++this.#lastRef);
    try {
      this.send({ ...frame, msgRef });
      this.#pending.set(msgRef, done);
    } catch (error) {
      done(/** @type {ScopewireError} */ (error));
    }
    return () => void this.#pending.delete(msgRef);
  }

  /**
   * @param {Frame} frame
   * @returns {Promise<Frame>}
   */
  request(frame) {
    return new Promise((resolve, reject) => this.ask(frame, (error, answer) => (error ? reject(error) : resolve(answer))));
  }

  /** @param {Frame} frame */
  send(frame) {
    if (this.error) throw unanswered(this.error);
    const text = encode(frame);
    // Frames that give something up are small, and must not be lost.
    if ('data' in frame && this.#socket.bufferedAmount > MAX_QUEUED_BYTES) throw queueFull();
    this.#socket.send(text);
  }

  /**
   * Settles like the promise, or fails when the link closes.
   * @template T
   * @param {Promise<T>} promise
   * @returns {Promise<T>}
   */
  during(promise) {
    return new Promise((resolve, reject) => {
      if (this.error) reject(this.error);
      this.#waiters.add(reject);
      promise.then(resolve, reject).finally(() => this.#waiters.delete(reject));
    });
  }

  /**
   * Calls a function after a delay, unless the link closes first.
   * @param {number} delayMs
   * @param {() => void} callback
   */
  later(delayMs, callback) {
    if (this.error) return;
    const timer = setTimeout(() => {
      this.#timers.delete(timer);
      callback();
    }, Math.min(delayMs, MAX_TIMER_MS));
    this.#timers.add(timer);
  }

  /**
   * Counts unanswered probes, not elapsed time: a tab whose timers are throttled
   * or frozen probes less often, but never takes a live link for dead.
   * @param {number} intervalMs
   */
  watch(intervalMs) {
    this.later(intervalMs, () => {
      if (this.#silentTicks >= 3) return this.close(disconnected('the gateway stopped answering'));
      if (this.#silentTicks++ > 0) this.probe();
      this.watch(intervalMs);
    });
  }

  probe() {
    if (!this.error) this.#socket.send('');
  }

  /** @param {ScopewireError} error */
  close(error) {
    if (this.error) return;
    this.error = error;
    for (const timer of this.#timers) clearTimeout(timer);
    this.#socket.close(1000);
    this.#events.down(error);
    for (const waiter of this.#waiters) waiter(error);
    for (const done of [...this.#pending.values()]) done(unanswered(error));
    this.#pending.clear();
  }

  /** @param {unknown} data */
  #receive(data) {
    if (this.error) return;
    this.#silentTicks = 0;
    this.#events.heard();
    if (typeof data !== 'string' || data === '') return;
    /** @type {Frame} */
    let frame;
    try {
      frame = { ...JSON.parse(data) };
    } catch {
      return this.close(disconnected('the server sent a frame that is not JSON: check the URL'));
    }
    if (frame.type === 'disconnect') return this.close(toError({ ...frame, error: frame.reason }));
    const done = this.#pending.get(frame.msgRef);
    if (!done) return frame.msgRef ? undefined : this.#events.frame(frame);
    this.#pending.delete(frame.msgRef);
    done(frame.type === 'error' || frame.success === false ? toError(frame) : undefined, frame);
  }
}

/** The gateway's one subscription to a topic, shared by all its handlers here. */
class Topic {
  /** @type {Set<Listener>} */
  listeners = new Set();
  subject = '';
  #name;
  #balance;
  #onGap;
  /** @type {Link | undefined} The link that has been sent the cursor. */
  #asked;
  /** @type {Link | undefined} The link that has confirmed the subscription. */
  #live;

  /**
   * @param {string} name
   * @param {SubscribeOptions} options
   * @param {() => void} onGap
   */
  constructor(name, { loadBalance, since }, onGap) {
    this.#name = name;
    this.#balance = loadBalance || false;
    this.#onGap = onGap;
    this.cursor = since || undefined;
  }

  /**
   * @param {Listener} listener
   * @param {SubscribeOptions} options
   */
  add(listener, { loadBalance, since }) {
    if (this.listeners.size > 0 && (since || (loadBalance || false) !== this.#balance)) {
      throw new ScopewireError('conflict', `this client already subscribes to ${this.#name}: a further handler needs the same loadBalance, and no since`);
    }
    this.listeners.add(listener);
  }

  /**
   * @param {Link} link
   * @param {Done} done
   * @param {Listener} [newcomer]
   */
  open(link, done, newcomer) {
    if (!newcomer && this.#live === link) return done();
    const first = this.#asked !== link;
    const since = first ? this.cursor : undefined;
    const loadBalanceGroup = typeof this.#balance === 'string' ? this.#balance : undefined;
    this.#asked = link;
    link.ask({ type: 'subscribe', topic: this.#name, filters: this.#filters(), loadBalance: Boolean(this.#balance), loadBalanceGroup, since }, (error, answer) => {
      if (error) {
        if (first) this.#asked = undefined;
        if (newcomer || !since || (error.code !== 'invalid_cursor' && error.code !== 'no_history')) return done(error);
        this.cursor = undefined;
        return this.open(link, done);
      }
      const missed = this.#live !== link && !answer.recovered;
      this.#live = this.#asked = link;
      this.subject = answer.subject;
      if (missed) this.cursor = answer.cursor || undefined;
      if (newcomer && since) newcomer.active = true;
      if (missed) this.#gap();
      if (newcomer) newcomer.active = true;
      // The retained values that follow would set back a handler that is up to date.
      for (const listener of this.listeners) listener.wantsRetained = missed || listener === newcomer;
      done();
    });
  }

  /**
   * Drops the filters that no handler wants any more.
   * @param {Link} link
   */
  narrow(link) {
    const filters = this.#filters();
    if (filters) link.ask({ type: 'setFilters', topic: this.#name, filters }, () => {});
  }

  /** Notes that the gateway has ended the subscription. */
  interrupt() {
    this.#asked = this.#live = undefined;
  }

  farewell() {
    return { type: 'unsubscribe', topic: this.#name };
  }

  /**
   * @param {Frame} frame
   * @param {Link} link
   */
  receive(frame, link) {
    if (this.#live !== link) return;
    if (frame.type === 'gap') return this.#gap();
    this.cursor = frame.cursor ?? this.cursor;
    const message = toMessage(frame);
    for (const listener of this.listeners) {
      const repeat = frame.isRetained && !listener.wantsRetained;
      if (!listener.active || repeat || (listener.keys && !listener.keys.has(frame.filter))) continue;
      listener.message(message);
    }
  }

  /** @param {ScopewireError} error */
  end(error) {
    const listeners = [...this.listeners];
    this.listeners.clear();
    for (const listener of listeners) listener.end(error);
  }

  #gap() {
    const told = [...this.listeners].filter((listener) => listener.active);
    for (const listener of told) listener.gap();
    if (told.length > 0) this.#onGap();
  }

  /** Returns what any handler wants, or undefined for everything. */
  #filters() {
    const listeners = [...this.listeners];
    if (listeners.some(({ keys }) => !keys)) return undefined;
    return [...new Map(listeners.flatMap(({ keys }) => [...(keys ?? [])])).values()];
  }
}

class Service {
  #topic;
  #handler;
  #loadBalance;
  #running = 0;

  /**
   * @param {string} topic
   * @param {(request: Message) => unknown} handler
   * @param {boolean | undefined} loadBalance
   * @param {OnEnd} end
   */
  constructor(topic, handler, loadBalance, end) {
    this.#topic = topic;
    this.#handler = handler;
    this.#loadBalance = loadBalance;
    this.end = end;
  }

  /**
   * @param {Link} link
   * @param {Done} done
   */
  open(link, done) {
    link.ask({ type: 'serve', topic: this.#topic, loadBalance: this.#loadBalance }, done);
  }

  farewell() {
    return { type: 'unserve', topic: this.#topic };
  }

  /**
   * @param {Frame} frame
   * @param {Link} link
   */
  async receive(frame, link) {
    try {
      if (++this.#running > MAX_RUNNING_REQUESTS) throw new Error('the service is busy');
      const result = await (0, this.#handler)(toMessage(frame));
      link.send({ type: 'reply', id: frame.id, ...pack(result) });
    } catch (error) {
      if (!link.error) link.send({ type: 'reply', id: frame.id, error: describe(error).slice(0, 1024) || 'the handler failed' });
    } finally {
      this.#running--;
    }
  }
}

/** Who is present. It turns a list into the events that were missed, so that a reconnect leaves no gap. */
class Roster {
  /** @type {Map<string, Member>} */
  #members = new Map();
  #onChange;

  /**
   * @param {NonNullable<PresenceOptions['onChange']>} onChange
   * @param {OnEnd} end
   */
  constructor(onChange, end) {
    this.#onChange = onChange;
    this.end = end;
  }

  members() {
    return [...this.#members.values()];
  }

  /** @param {Member[]} members */
  replace(members) {
    const present = new Map(members.map((member) => [memberKey(member), member]));
    for (const [key, member] of this.#members) if (!present.has(key)) this.apply('leave', member);
    for (const member of present.values()) this.apply('join', member);
  }

  /**
   * @param {string} event
   * @param {Member} member
   */
  apply(event, member) {
    const key = memberKey(member);
    const known = this.#members.get(key);
    if (event === 'leave') {
      if (!known) return;
      this.#members.delete(key);
      this.#onChange({ type: 'leave', ...known }, this.members());
    } else if (!known || JSON.stringify(known.data) !== JSON.stringify(member.data)) {
      this.#members.set(key, member);
      this.#onChange({ type: known ? 'update' : 'join', ...member }, this.members());
    }
  }
}

class RoomRoster extends Roster {
  #room;
  #wanted; // the data last sent, unless that failed
  #accepted;

  /**
   * @param {string} room
   * @param {unknown} data
   * @param {NonNullable<PresenceOptions['onChange']>} onChange
   * @param {OnEnd} end
   */
  constructor(room, data, onChange, end) {
    super(onChange, end);
    this.#room = room;
    this.#wanted = this.#accepted = data;
  }

  /**
   * @param {Link} link
   * @param {Done} done
   */
  open(link, done) {
    this.announce(link, this.#wanted, (refusal) => {
      if (refusal) return done(refusal);
      link.ask({ type: 'getPresence', roomId: this.#room }, (error, answer) => {
        if (!error) this.replace(toMembers(this.#room, answer.data ?? []));
        done(error);
      });
    });
  }

  /**
   * @param {Link} link
   * @param {unknown} data
   * @param {Done} done
   */
  announce(link, data, done) {
    this.#wanted = data;
    link.ask({ type: 'presence', roomId: this.#room, data }, (error) => {
      if (!error) this.#accepted = data;
      else if (this.#wanted === data) this.#wanted = this.#accepted;
      done(error);
    });
  }

  farewell() {
    return { type: 'leavePresence', roomId: this.#room };
  }

  /** @param {Frame} frame */
  receive(frame) {
    this.apply(frame.event, { room: this.#room, actor: frame.data.actorTokenId, data: frame.data.presence });
  }
}

class LobbyRoster extends Roster {
  #lobby;

  /**
   * @param {string} lobby
   * @param {NonNullable<PresenceOptions['onChange']>} onChange
   * @param {OnEnd} end
   */
  constructor(lobby, onChange, end) {
    super(onChange, end);
    this.#lobby = lobby;
  }

  /**
   * @param {Link} link
   * @param {Done} done
   */
  open(link, done) {
    link.ask({ type: 'lobbySubscribe', lobbyId: this.#lobby }, (error, answer) => {
      if (error) return done(error);
      this.replace(Object.entries(answer.presence ?? {}).flatMap(([room, actors]) => toMembers(room, Object.values(actors))));
      done();
    });
  }

  farewell() {
    return { type: 'lobbyUnsubscribe', lobbyId: this.#lobby };
  }

  /** @param {Frame} frame */
  receive(frame) {
    this.apply(frame.event, { room: frame.roomId, actor: frame.actorId, data: frame.data });
  }
}

/** @param {string | URL} address */
function socketURL(address) {
  const base = globalThis.location?.href;
  /** @type {URL | undefined} */
  let url;
  try {
    if (address) url = new URL(address, base);
  } catch {
    // Reported below, without the text, which may hold a secret.
  }
  if (!url || !/^(http|ws)s?:$/.test(url.protocol)) throw invalid('the URL must look like https://example.com or ws://127.0.0.1:8080/ws');
  url.protocol = url.protocol.replace('http', 'ws');
  url.pathname = url.pathname.replace(/(\/ws)?\/*$/, '/ws');
  url.hash = '';
  return url.href;
}

/**
 * Calls back when a page comes to the front or the network returns. Returns a function that stops that.
 * @param {() => void} wake
 */
function watchPage(wake) {
  const visible = () => globalThis.document?.hidden || wake();
  globalThis.addEventListener?.('online', wake);
  globalThis.document?.addEventListener('visibilitychange', visible);
  return () => {
    globalThis.removeEventListener?.('online', wake);
    globalThis.document?.removeEventListener('visibilitychange', visible);
  };
}

/** @param {number} failures */
function backoff(failures) {
  return Math.min(500 * 2 ** failures, 10_000) * (0.2 + 0.8 * Math.random());
}

/**
 * @param {Function} handler
 * @param {unknown[]} args
 * @param {(error: unknown) => void} failed
 */
function attempt(handler, args, failed) {
  try {
    const result = handler(...args);
    if (result instanceof Promise) result.catch(failed);
  } catch (error) {
    failed(error);
  }
}

/** @param {Frame} frame */
function encode(frame) {
  let text;
  try {
    text = JSON.stringify(frame);
  } catch (cause) {
    throw new ScopewireError('invalid_request', `the data is not JSON: ${describe(cause)}`, { cause });
  }
  // The gateway would close the socket. A UTF-16 unit takes at most three bytes.
  if (text.length * 3 > MAX_FRAME_BYTES && new TextEncoder().encode(text).length > MAX_FRAME_BYTES) {
    throw new ScopewireError('message_too_large', `a frame may have ${MAX_FRAME_BYTES} bytes, and bytes grow by a third in it`);
  }
  return text;
}

/** @param {unknown} data */
function pack(data) {
  if (data instanceof ArrayBuffer) data = new Uint8Array(data);
  if (!ArrayBuffer.isView(data)) return { data: data ?? null };
  const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  let binary = '';
  for (let i = 0; i < bytes.length; i += 8192) binary += String.fromCharCode(...bytes.subarray(i, i + 8192));
  return { data: btoa(binary), encoding: 'base64' };
}

/** @param {Frame} frame */
function unpack({ data, encoding }) {
  if (encoding !== 'base64') return data;
  const binary = atob(data);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

/**
 * @param {Frame} frame
 * @returns {Message}
 */
function toMessage(frame) {
  const { topic, address = topic, msgId: id, from, fromType, fromRoot, filter, cursor, timestamp, isReplay = false } = frame;
  return { topic, address, data: unpack(frame), id, from, fromType, fromRoot, filter, cursor, timestamp, isReplay };
}

/**
 * @param {string} room
 * @param {Frame[]} entries
 * @returns {Member[]}
 */
function toMembers(room, entries) {
  return entries.map((entry) => ({ room, actor: entry.actorTokenId, data: entry.presence }));
}

/** @param {Member} member */
function memberKey({ room, actor }) {
  return `${room}/${actor}`;
}

/**
 * Returns the key under which the gateway delivers what a filter matches.
 * @param {string | string[]} filter
 */
function filterKey(filter) {
  if (!Array.isArray(filter)) return filter;
  if (filter.length === 1) return filter[0];
  // The gateway lowers each character by itself, and sorts by code point.
  const points = (/** @type {string} */ text) => [...text].map((c) => c.toLowerCase().codePointAt(0) ?? 0);
  const compare = (/** @type {number[]} */ a, /** @type {number[]} */ b) => {
    const i = a.findIndex((point, at) => point !== b[at]);
    return i < 0 ? a.length - b.length : a[i] - (b[i] ?? -1);
  };
  return filter.map(points).sort(compare).map((value) => String.fromCodePoint(...value)).join('|');
}

/**
 * Gives every spelling of a prefix one form. Like the gateway, it drops the identity's own scope.
 * @param {string} prefix
 * @param {Identity} [identity]
 */
function claimPath(prefix, identity) {
  if (!prefix.includes('/')) return prefix.replaceAll('.', '/');
  const segments = prefix.replace(/\/$/, '').split('/');
  const scope = identity?.root.split('.')[1];
  if (segments.length >= 4 && segments[1] === scope && scope !== '_' && !prefix.startsWith('$')) segments.splice(1, 1);
  return segments.join('/');
}

/** @param {Frame} frame */
function toError(frame) {
  return new ScopewireError(frame.error, frame.hint ?? '', { retryable: frame.retryable === true });
}

/** @param {string} hint */
function invalid(hint) {
  return new ScopewireError('invalid_request', hint);
}

/** @param {string} hint */
function disconnected(hint) {
  return new ScopewireError('disconnected', hint, { retryable: true });
}

/** @param {ScopewireError} cause */
function unanswered(cause) {
  return new ScopewireError('disconnected', `the connection ended before the answer came (${cause.hint || cause.code})`, { retryable: true, cause });
}

function queueFull() {
  return new ScopewireError('queue_full', 'too much is waiting to be sent or answered: await some calls first', { retryable: true });
}

/** @param {unknown} error */
function describe(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * @param {string} name
 * @param {number} value
 */
function positive(name, value) {
  if (typeof value !== 'number' || !(value > 0)) throw invalid(`${name} must be a number above 0`);
  return value;
}

/**
 * @template {Function} F
 * @param {F} handler
 */
function callable(handler) {
  if (typeof handler !== 'function') throw invalid('the handler must be a function');
  return handler;
}
