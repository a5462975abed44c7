// Dead letters, to retry or drop.

import { get, post } from './api.js';
import { h } from './dom.js';
import { count, moment } from './format.js';
import { command, empty, failure, heading, json, toast } from './widgets.js';

/** How long, in milliseconds, the status may take to show the work that a retry has given back. */
const noticedWithin = 4000;

export function letters({ draw, watch }) {
  const remote = watch(() => get('dead-letters'));
  let dropping, retried;
  let busy = false;

  async function act(letter, verb, done) {
    busy = true;
    draw();
    toast(await post(`dead-letters/${encodeURIComponent(letter.id)}/${verb}`).then(() => done, (failed) => failed.message));
    if (verb === 'retry') retried = { consumer: letter.consumer, at: Date.now() };
    await remote.load(); // until then the old card is on the screen, and must not be acted on again
    [busy, dropping] = [false, null];
    draw();
  }

  /** A retried letter leaves the list at once, and returns if it fails again. Until that is known, an empty list is no good news. */
  function awaitsRetry({ consumers }) {
    const working = consumers.some((c) => c.name === retried?.consumer && c.pending > 0);
    if (!working && Date.now() - retried?.at > noticedWithin) retried = null;
    return Boolean(retried);
  }

  const button = (kind, label, onclick) => h(`button.${kind}`, { disabled: busy, onclick, 'data-key': label }, label);
  const ask = (id) => () => { dropping = id; draw(); };
  const buttons = (letter) => (dropping === letter.id
    ? [h('span.muted', 'Its work will never be done.'), button('danger', 'Drop for good', () => act(letter, 'drop', 'Dropped')), button('keep', 'Keep', ask(null))]
    : [button('drop', 'Drop', ask(letter.id)), button('primary', 'Retry', () => act(letter, 'retry', `Given back to ${letter.consumer}`))]);

  const letterCard = (letter) => h('section.card.letter', { 'data-key': letter.id },
    h('header', h('h2', h('span.tag.bad', letter.consumer), subject(letter)), h('div.tools', buttons(letter))),
    h('p.cause', letter.error),
    h('p.muted', `${moment(letter.at)} · ${letter.id}`),
    letter.detail && h('details', h('summary', 'What the server said'), h('p.cause', letter.detail)),
    letter.event && h('details', h('summary', 'The event'), json(letter.event)));

  function view(status) {
    const page = remote.value;
    const settled = !awaitsRetry(status) && status.consumers.every((consumer) => consumer.dead_letters === 0);
    const shown = page?.letters ?? [];
    const retryAll = status.problems.find((problem) => problem.kind === 'dead_letters')?.command;
    return [
      heading('Dead letters', 'What a consumer could never handle. Everything else has gone on without it.', shown.length > 1 && retryAll && command(retryAll)),
      failure(remote.error),
      page?.total === 0 && (settled
        ? empty('check', 'No dead letters', 'No event or key has been set aside.')
        : empty('clock', 'Waiting for the outcome', 'Work that fails again comes back to this page.')),
      shown.map(letterCard),
      page?.total > shown.length && h('p.muted', `These are the oldest ${shown.length} of ${count(page.total)}.`),
    ];
  }
  return { view };
}

function subject({ source, table, seq, key }) {
  if (!source) return h('span', h('span.muted', 'Key '), key);
  return h('a', { href: `#/events?${new URLSearchParams({ source, from: seq })}` }, `${table ? `${table.schema}.${table.name}` : source}, sequence ${seq}`);
}
