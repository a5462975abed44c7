// The event browser: a page of a stream, newest first, beside the event that is picked.

import { get } from './api.js';
import { h } from './dom.js';
import { bytes, moment } from './format.js';
import { command, empty, failure, heading, icon, json, table } from './widgets.js';

const operations = { c: ['Insert', 'good'], u: ['Update', 'accent'], d: ['Delete', 'bad'], r: ['Snapshot', 'plain'], t: ['Truncate', 'warn'] };

export function events({ query, draw }) {
  let source = query.get('source');
  let tables, list, error;
  let picked = 0;

  async function load() {
    try {
      tables = await get('tables');
      source ??= Object.keys(tables)[0];
      list = (await get(`sources/${encodeURIComponent(source)}/events?${query}`)).reverse();
      picked = query.has('from') || query.has('time') ? list.length - 1 : 0;
      error = null;
    } catch (failed) {
      error = failed;
    }
    draw();
    reveal();
  }

  function go(changes) {
    const wanted = Object.entries({ source, table: query.get('table'), ...changes }).filter(([, value]) => value);
    const hash = `#/events?${new URLSearchParams(wanted)}`;
    if (hash === location.hash) load();
    else location.hash = hash;
  }

  function jump(event) {
    event.preventDefault();
    const text = event.target.elements.offset.value.trim();
    if (/^\d*$/.test(text)) return go({ from: text.replace(/^0+$/, '1') });
    const at = new Date(/^\d{4}-\d\d-\d\d$/.test(text) ? `${text}T00:00` : text.replace(' ', 'T'));
    return go({ time: /^\d{4}-/.test(text) && !Number.isNaN(at.getTime()) ? at.toISOString() : text });
  }

  const reveal = () => document.querySelector('tr.picked')?.scrollIntoView({ block: 'nearest' });
  function pick(i) {
    picked = Math.max(0, Math.min(i, list.length - 1));
    draw();
    reveal();
  }

  const option = (value, label, chosen) => h('option', { value, selected: value === chosen }, label);
  const toolbar = () => h('form.toolbar', { onsubmit: jump, 'data-key': query },
    h('select', { 'aria-label': 'Source', onchange: (event) => go({ source: event.target.value, table: '' }) },
      Object.keys(tables).map((name) => option(name, name, source))),
    h('select', { 'aria-label': 'Table', onchange: (event) => go({ table: event.target.value }) },
      option('', 'All tables'), tables[source]?.map((name) => option(name, name, query.get('table')))),
    h('input', { name: 'offset', 'aria-label': 'Sequence or time', placeholder: `Go to a sequence, or to ${moment(Date.now()).slice(0, 16)}`, value: query.get('from'), autocomplete: 'off' }),
    h('div.tools',
      h('button', { type: 'submit', hidden: true }),
      h('button.older', { type: 'button', disabled: !list?.length, onclick: () => go({ before: `${list.at(-1).seq}` }) }, icon('left'), 'Older'),
      h('button.newer', { type: 'button', disabled: !list?.length, onclick: () => go({ from: `${BigInt(`${list[0].seq}`) + 1n}` }) }, 'Newer', icon('right')),
      h('button', { type: 'button', onclick: () => go({}) }, 'Latest')));

  const row = (event, i) => h(`tr.pickable.${i === picked ? 'picked' : ''}`, { onclick: () => pick(i) },
    h('td.figure.muted', event.seq), h('td', operation(event.op)), h('td.clipped', { title: event.table }, event.table.slice(event.table.indexOf('.') + 1)),
    h('td.clipped', keyText(event.key)), h('td.muted', moment(event.committed)));

  const results = () => (list.length === 0
    ? empty('list', 'No events here', 'The stream holds none in this range. Latest shows its end.')
    : h('div.browser',
      h('section.card.rows', table(['>Seq', 'Change', 'Table', 'Key', 'Committed'], list.map(row))),
      detail(source, list[picked])));

  load();
  return {
    view: () => [heading('Events', 'What the streams hold. Looking moves no consumer.'), tables && toolbar(), failure(error) || (list && results())],
    onkey({ key }) {
      const step = { j: 1, ArrowDown: 1, k: -1, ArrowUp: -1 }[key];
      if (step && list?.length) pick(picked + step);
      return step;
    },
  };
}

function operation(op) {
  const [label, tone] = operations[op] ?? [op, 'plain'];
  return h(`span.tag.${tone}`, label);
}

const valueText = (value) => (typeof value === 'string' ? value : JSON.stringify(value));
const keyText = (key) => Object.values(key ?? {}).map(valueText).join(', ');

function detail(source, { seq, op, table: name, bytes: size, event }) {
  return h('section.card.detail',
    h('h2', operation(op), name, h('span.muted', `#${seq}`)),
    event
      ? [columns(event), h('details', h('summary', `JSON, ${bytes(size)}`), json(event))]
      : [h('p.muted', `This event of ${bytes(size)} cannot be shown here.`), command(`tailrace tail ${source} --from-seq ${seq} --no-follow | head -1`)]);
}

function columns({ before, after, unchanged = [] }) {
  const column = ([name, value]) => {
    const changed = before && after && Object.hasOwn(before, name) && JSON.stringify(before[name]) !== JSON.stringify(value);
    return [h('dt', name), h(`dd.${value === null ? 'faint' : ''}`, changed ? [h('del', valueText(before[name])), h('ins', valueText(value))] : valueText(value))];
  };
  return h('dl.columns', Object.entries(after ?? before ?? {}).map(column), unchanged.map((name) => [h('dt', name), h('dd.faint', 'unchanged')]));
}
