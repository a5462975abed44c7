// Dead letters, to retry or drop.

import { get, post } from './api.js';
import { h } from './dom.js';
import { count, moment, sum } from './format.js';
import { command, empty, failure, heading, json, toast } from './widgets.js';

export function letters({ draw }) {
  let page, error, counted, dropping;
  let busy = false;

  async function load() {
    [page, error] = await get('dead-letters').then((found) => [found], (failed) => [null, failed]);
    draw();
  }

  async function act(letter, verb, done) {
    busy = true;
    draw();
    toast(await post(`dead-letters/${encodeURIComponent(letter.id)}/${verb}`).then(() => done, (failed) => failed.message));
    [busy, dropping] = [false, null];
    await load();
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
    const total = sum(status.consumers, (consumer) => consumer.dead_letters);
    if (total !== counted) {
      counted = total;
      load();
    }
    const shown = page?.letters ?? [];
    const retryAll = status.problems.find((problem) => problem.kind === 'dead_letters')?.command;
    return [
      heading('Dead letters', 'What a consumer could never handle. Everything else has gone on without it.', shown.length > 1 && retryAll && command(retryAll)),
      failure(error),
      page?.total === 0 && empty('check', 'No dead letters', 'No event or key has been set aside.'),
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
