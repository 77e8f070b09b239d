// Types that client.js uses inside. They are here so that its declarations do not export them.
import type { Message, OnEnd, ScopewireError } from './client.js';

export type Frame = Record<string, any>;

export type Done = (error?: ScopewireError, result?: any) => void;

export interface Call<Link> {
  start(link: Link): void;
  fail(error: unknown): void;
}

/** Something that the gateway keeps for a socket, and that each new socket must ask for again. */
export interface Interest<Link> {
  open(link: Link, done: Done): void;
  receive(frame: Frame, link: Link): void;
  /** Returns the frame that gives it up. */
  farewell(): Frame;
  end: OnEnd;
}

/** One handler of a topic. */
export interface Listener {
  /** Its filters, by key. */
  keys?: Map<string, string | string[]>;
  /** Whether the gateway has confirmed it. */
  active: boolean;
  wantsRetained?: boolean;
  message(message: Message): void;
  gap(): void;
  end: OnEnd;
}
