// Who is in a room.
import { path } from './api.js';
import { code, empty, fill, h, preview } from './dom.js';
import { card, field, form, input, paged, remember, submit, table, time } from './widgets.js';

/** @typedef {{actor: string, data: unknown, joinedAt?: string}} Member */

/** @param {import('./widgets.js').Context} context */
export function presence({ api, signal, root, query }) {
  const result = h('div', {}, empty('Name a room to see who is in it.'));
  let watching = new AbortController();
  /** @param {Record<string, string>} values */
  function watch({ room }) {
    remember({ room });
    watching.abort();
    watching = new AbortController();
    fill(result, paged(watching.signal, {
      load: (page) => api.get(path`roots/${root}/presence`, { ...page, room }),
      draw: (/** @type {Member[]} */ members) => members.length
        ? table(['Actor', 'Joined', 'Data'], members.map(({ actor, joinedAt, data }) => [actor, time(joinedAt), code(preview(data))]))
        : empty('Nobody is in ', code(room), '.'),
    }).element);
  }
  signal.addEventListener('abort', () => watching.abort());
  const named = query.get('room') ?? '';
  if (named) watch({ room: named });
  return card(
    form(watch, h('div', { class: 'fields' }, field('Room', input('room', { class: 'mono', required: true, placeholder: 'app/room', value: named })), submit('Watch'))),
    result);
}
