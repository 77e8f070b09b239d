// Asks the gateway whether someone may use an address, and why.
import { path } from './api.js';
import { badge, code, facts, fill, h } from './dom.js';
import { actorTypes, card, field, form, input, select, stack, submit } from './widgets.js';

/** @param {import('./widgets.js').Context} context */
export function explain({ api, root }) {
  const result = h('div', { role: 'status' });
  /** @param {Record<string, string>} values */
  async function ask({ actor, actorType, token, topic, action }) {
    fill(result);
    if (!actor === !token) throw new Error('Give either an actor or a token.');
    const who = token ? { token } : { actor, actorType: actorType === 'user' ? undefined : actorType };
    const { allowed, subject, reason } = await api.send('POST', path`roots/${root}/explain`, { ...who, topic, action });
    fill(result, card(facts({ Answer: allowed ? badge('allowed', 'good') : badge('refused', 'bad'), Why: reason, Subject: code(subject) })));
    result.scrollIntoView({ block: 'nearest' });
  }
  return stack(card(h('h2', {}, 'May someone use an address?'), form(ask,
    h('div', { class: 'fields' }, field('Actor', input('actor', { placeholder: 'user-42' })), field('Type, if not declared', actorTypes()), field('Or a token', input('token', { class: 'mono', placeholder: 'eyJ…' }))),
    h('div', { class: 'fields' }, field('Action', select('action', ['subscribe', 'publish'])), field('Address', input('topic', { class: 'mono', required: true, placeholder: 'app/room/topic' })), submit('Explain')))),
  result);
}
