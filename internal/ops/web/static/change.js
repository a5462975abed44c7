// One event, with what it altered in its row.

import { get } from './api.js';
import { h } from './dom.js';
import { bytes } from './format.js';
import { command, failure, json } from './widgets.js';

const operations = { c: ['Insert', 'good'], u: ['Update', 'accent'], d: ['Delete', 'bad'], r: ['Snapshot', 'plain'], t: ['Truncate', 'warn'] };

/** Returns the label, the tone and, for an event that is not what its op suggests, an explanation. */
function describe({ op, moved, resync, old_key: oldKey }) {
  if (moved) return ['Old key', 'accent', 'The row was not deleted. Its key changed, and its next event has the new one.'];
  if (oldKey) return ['New key', 'accent', `The row is not new. Its key was ${keyText(oldKey)}.`];
  if (resync) return ['Resync', 'plain', 'Nothing was deleted in the source. Consumers forget the table’s rows here, and a snapshot sends them all again.'];
  return operations[op] ?? [op, 'plain'];
}

export function operation(event) {
  const [label, tone] = describe(event);
  return h(`span.tag.${tone}`, label);
}

export const keyText = (key) => Object.values(key ?? {}).map((value) => (typeof value === 'string' ? value : JSON.stringify(value))).join(', ');

/** Returns {show(source, event), view()}. historyOf gives the address of an event's row's history. */
export function changePane({ draw, watch, historyOf }) {
  let source, event;
  const fetchChange = async (seq = event?.seq) => seq && { seq, ...await get(`sources/${encodeURIComponent(source)}/events/${seq}`) };
  const remote = watch(fetchChange, { every: Infinity, onload });

  function onload() {
    if (remote.value?.searching && !remote.error) remote.load();
    draw();
  }

  function view() {
    const change = remote.value?.seq === event.seq && remote.value;
    return h('section.card.detail',
      h('h2', operation(event), event.table, h('span.muted', `#${event.seq}`)),
      h('p.muted', describe(event)[2]),
      failure(remote.error),
      change && [h('dl.columns', change.columns.map(column)), h('p.basis.muted', basis(event, change))],
      event.key && h('p', h('a.history', { href: historyOf(event) }, 'This row’s history')),
      event.event
        ? h('details', h('summary', `JSON, ${bytes(event.bytes)}`), json(event.event))
        : [h('p.muted', `To print all ${bytes(event.bytes)} of this event:`), command(`tailrace tail ${source} --from-seq ${event.seq} --no-follow | head -1`)]);
  }

  return { view, show(...shown) { [source, event] = shown; remote.load(); } };
}

/** Says where the old values come from, or why there are none. */
function basis({ op, old_key: oldKey, event }, { basis: seq, searching, columns }) {
  if (seq) return `${op === 'd' ? 'As of' : 'Compared with'} the row’s previous event, #${seq}.`;
  if (searching) return 'Looking for the row’s previous event…';
  if (op !== 'u' && !oldKey || columns.some((c) => c.old)) return null;
  return event?.before
    ? 'No captured column changed.'
    : 'No change can be marked: the log has no old values, and the stream has no earlier event of this row. PostgreSQL logs them with REPLICA IDENTITY FULL.';
}

function column({ name, old, new: now }) {
  const shown = old && now ? [h('del', value(old)), h('ins', value(now))] : value(now ?? old);
  return [h('dt', name), h('dd', shown)];
}

/** A text is quoted only where it could be taken for something else. */
function value(shown) {
  if (!shown) return h('i.faint', 'unchanged');
  if (shown.kind === 'null') return h('i.null', 'NULL');
  const ambiguous = shown.kind === 'text' && /^(null|unchanged|)$|^[\s']|\s$/i.test(shown.text);
  return [ambiguous ? `'${shown.text}'` : shown.text, shown.bytes && h('i.faint', ` ${bytes(shown.bytes)} in all`)];
}
