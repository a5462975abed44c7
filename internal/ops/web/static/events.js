// The event browser: a page of a stream or of one row's history, newest first, beside the event that is picked.

import { get } from './api.js';
import { changePane, keyText, operation } from './change.js';
import { h } from './dom.js';
import { clock, moment, parseTime, sentence } from './format.js';
import { unfinished } from './remote.js';
import { empty, failure, heading, icon, table, toast } from './widgets.js';

export function events({ query, draw, watch }) {
  const asked = Object.fromEntries(query);
  const { key, ...range } = asked;
  let { source } = asked;
  let picked = 0;

  const tables = watch(() => get('tables'), { every: 30_000 });
  // Stored events never change, so the list stays as it is while it is read. The heading says when it was made.
  const list = watch(fetchList, { every: Infinity, onload: () => pick(asked.from || asked.time ? Infinity : 0) });
  const pane = changePane({ draw, watch, historyOf: (event) => address({ table: event.table, key: JSON.stringify(event.key), ...latest }) });

  async function fetchList() {
    source ??= Object.keys(await get('tables'))[0];
    const page = await get(`sources/${encodeURIComponent(source)}/events?${new URLSearchParams(range)}`, { 'Row-Key': encodeURIComponent(key ?? '') });
    return page.reverse();
  }

  /** Keeps all that was asked for, other than the changes. */
  const address = (changes) => `#/events?${new URLSearchParams(Object.entries({ ...asked, source, ...changes }).filter(([, value]) => value))}`;
  const latest = { from: null, time: null, before: null };

  function go(changes) {
    if (address(changes) === location.hash) list.load();
    else location.hash = address(changes);
  }

  const offsetText = asked.time ? moment(asked.time) : asked.from ?? '';

  /** Reads the whole toolbar, so that choosing a table also applies a key or a time that has been typed. */
  function submit(form) {
    const { table: chosen, key: typedKey, offset } = form.elements;
    const filter = { table: chosen.value, key: typedKey.value.trim() };
    const text = offset.value.trim();
    if (text === offsetText) return go(filter.key === (key ?? '') ? filter : { ...filter, before: null });
    if (/^\d*$/.test(text)) return go({ ...filter, ...latest, from: text.replace(/^0+$/, '1') });
    const at = parseTime(text, new Date());
    return at ? go({ ...filter, ...latest, time: at.toISOString() }) : toast('Give a sequence, or a time such as 07:51, 2027-01-31 07:51 or 1h');
  }

  function pick(i, reveal = 'tr.picked') {
    picked = Math.max(0, Math.min(i, (list.value?.length ?? 0) - 1));
    pane.show(source, list.value?.[picked]);
    draw();
    document.querySelector(reveal)?.scrollIntoView({ block: 'nearest' });
  }

  const option = (value, chosen, label = value) => h('option', { value, selected: value === chosen, 'data-key': value }, label);
  const toolbar = () => h('form.toolbar', { onsubmit: (event) => { event.preventDefault(); submit(event.target); }, 'data-key': query },
    h('select', { 'aria-label': 'Source', onchange: (event) => go({ ...latest, source: event.target.value, table: null, key: null, time: asked.time }) },
      Object.keys(tables.value).map((name) => option(name, source))),
    h('select', { name: 'table', 'aria-label': 'Table', onchange: (event) => submit(event.target.form) },
      option('', asked.table, 'All tables'), tables.value[source]?.map((name) => option(name, asked.table))),
    h('input', { name: 'offset', 'aria-label': 'Sequence or time', placeholder: 'Sequence, 07:51, 1h', value: offsetText, autocomplete: 'off' }),
    h('input', { name: 'key', 'aria-label': 'Key', placeholder: 'A row’s key', value: key, autocomplete: 'off', autocapitalize: 'none' }),
    h('div.tools',
      h('button', { type: 'submit', hidden: true }),
      h('button.older', { type: 'button', disabled: !list.value?.length, onclick: () => go({ ...latest, before: `${list.value.at(-1).seq}` }) }, icon('left'), 'Older'),
      h('button.newer', { type: 'button', disabled: !list.value?.length, onclick: () => go({ ...latest, from: `${BigInt(`${list.value[0].seq}`) + 1n}` }) }, 'Newer', icon('right')),
      h('button.latest', { type: 'button', onclick: () => go(latest) }, 'Latest')));

  const row = (event, i) => h(`tr.pickable.${i === picked ? 'picked' : ''}`, { onclick: () => pick(i, '.detail') },
    h('td.figure.muted.wide', event.seq),
    h('td', operation(event), h('span.altered.muted.wide', { title: event.altered?.join(', ') }, event.altered?.join(', '))),
    h('td.clipped', { title: event.table }, event.table.slice(event.table.indexOf('.') + 1)),
    h('td.clipped', keyText(event.key)), h('td.muted', h('span.wide', moment(event.committed).slice(0, 11)), clock(event.committed)));

  function results() {
    if (unfinished(list.error)) return empty('search', sentence(list.error.message), 'The first search reads the whole stream. Later ones are quick.');
    if (list.error) return failure(list.error);
    if (!list.value) return key && empty('search', 'Searching the stream', '');
    if (list.value.length > 0) return h('div.browser', h('section.card.rows', table(['>~Seq', 'Change', 'Table', 'Key', 'Committed'], list.value.map(row))), pane.view());
    return key
      ? empty('search', 'No events of this row here', 'For a key of several columns, give all the values in order, as in `7, 2`, or name some, as in `order_id=7`.')
      : empty('list', 'No events here', 'The stream holds none in this range. Latest shows its end.');
  }

  return {
    view: () => [
      heading('Events', `${key ? 'One row’s history' : 'What the stream holds'}${list.value ? `, as of ${moment(list.loadedAt)}` : ''}. Looking moves no consumer.`),
      tables.value && source && toolbar(),
      results(),
    ],
    onkey(event) {
      const step = { j: 1, ArrowDown: 1, k: -1, ArrowUp: -1 }[event.key];
      if (step) pick(picked + step);
      return step;
    },
  };
}
