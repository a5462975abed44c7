// One customer: their orders, the customers who nearly matched, all that led to them, and their records, to split off.

import { get, may } from './api.js';
import { figures, observations } from './comparison.js';
import { changedNotice, customerLinks, kinds, Saver, signature } from './corrections.js';
import { h } from './dom.js';
import { count, day, fullName, moment, plural, sentence } from './format.js';
import { pair } from './pair.js';
import { avatar, card, failure, icon, table, toast } from './widgets.js';

export const address = (person) => [person.street, [person.postal_code, person.city].filter(Boolean).join(' ')].filter(Boolean).join(', ');

export const customer = (context) => (context.args[1] ? pair(context) : single(context));

/** How many entries a list shows until it is opened. */
const preview = 8;

function single({ args: [wanted], draw, watch }) {
  const saver = new Saver(draw);
  const opened = new Set();
  let c, parted;
  // picked holds the persons to split off while they are being chosen. generation has the checkboxes drawn anew.
  let [picked, generation] = [null, 0];

  let changed = false; // since the picking began

  const path = `customers/${encodeURIComponent(wanted)}`;
  const remote = watch(() => get(path), { every: 5000, onload: show });
  const near = watch(() => get(`${path}/near-misses`).catch(() => null), { every: 30_000 }); // the page is of use without them
  const load = () => Promise.all([remote.load(), near.load()]);

  function show() {
    changed ||= Boolean(picked) && remote.value?.version !== c?.version;
    c = remote.value;
    picked?.forEach((id) => { if (!c?.appearances.some((a) => a.person_id === id)) picked.delete(id); });
    draw();
  }

  const shown = (name, list) => (opened.has(name) ? list : list.slice(0, preview));
  const more = (name, list) => shown(name, list).length < list.length && h('button.more', { onclick: () => { opened.add(name); draw(); } }, `Show all ${count(list.length)}`);
  const title = (text, ...tools) => h('header', h('h2', text), h('div.tools', tools));

  function orders() {
    const details = [...new Set(c.orders.flatMap((order) => Object.keys(order.details)))].filter((name) => c.orders.some((order) => cell(order.details[name])));
    const onOrder = Map.groupBy([...c.appearances, ...c.uncounted_appearances], (a) => a.order_id);
    return h('section.card.titled.trips', title(plural(c.orders.length, 'order'), more('orders', c.orders)),
      table(['Order', 'Ordered', 'Status', ...details.map((name) => sentence(name.replaceAll('_', ' '))), 'Role'],
        shown('orders', c.orders).map((order) => orderRow(order, details, onOrder.get(order.id)))));
  }

  function history() {
    const entries = c.history.toReversed();
    const undo = (d) => d.can_undo && saver.undoControl(d.answer_id, () => { toast('Undone'); parted = null; load(); }, d.at);
    return h('section.card.titled.history', title('History', more('history', entries)), entries.length > 0
      ? h('ol.timeline', shown('history', entries).map((d) => decision(d, undo(d))))
      : h('p.muted', 'Nothing has been merged into this customer or taken from it.'));
  }

  function pick(persons) {
    [picked, generation, changed] = [persons && new Set(persons), generation + 1, false];
    saver.reset();
    opened.add('records');
    draw();
  }

  async function split() {
    parted = await saver.save(`customers/${c.id}/split`, { persons: [...picked], version: c.version });
    if (parted) picked = null;
    load();
    scrollTo(0, 0);
  }

  function picker(a) {
    const onchange = ({ target }) => { picked[target.checked ? 'add' : 'delete'](a.person_id); draw(); };
    const alike = () => pick([...picked, ...c.appearances.filter((other) => dataOf(other) === dataOf(a)).map((other) => other.person_id)]);
    return h('td.pick', !a.not_counted && [
      h('input', { type: 'checkbox', checked: picked.has(a.person_id), onchange, 'data-key': `${generation} ${a.person_id}`, 'aria-label': `Move person ${a.person_id}` }),
      h('button.quiet', { onclick: alike, title: 'Pick all with the same data', 'aria-label': 'Pick all with the same data' }, icon('copy')),
    ]);
  }

  function records() {
    const all = [...c.appearances, ...c.uncounted_appearances];
    const tools = picked
      ? [h('span.muted', 'Pick those that are somebody else’s.'), saver.noteField(),
        saver.button('primary.split', split, `Move ${picked.size} to a new customer`, picked.size === 0 || picked.size === c.appearances.length),
        saver.button('keep', () => pick(null), 'Cancel')]
      : [more('records', all), may('reviewer') && c.appearances.length > 1 && h('button.ask-split', { onclick: () => pick([]) }, 'Split…')];
    return h('section.card.titled.records', title(plural(all.length, 'appearance'), tools),
      table([...(picked ? [''] : []), 'Order', 'Role', 'Person', 'Name', 'Born', 'Contact', 'Address'], shown('records', all).map((a) => appearanceRow(a, picked && picker(a)))));
  }

  return {
    view: () => [
      saver.status(),
      h('div.problems', failure(remote.error), parted && h('section.notice.good', { role: 'status' }, icon('check'), h('div', 'Split into ', customerLinks(parted.customers), '.'))),
      c && [profile(c), orders(), h('div.problems', near.value?.length > 0 && nearMisses(c, near.value)), history(), h('div.problems', picked && changed && changedNotice()), records()],
    ],
  };
}

function profile(c) {
  const fact = (label, values) => h('div', h('dt', label), values.some(Boolean) ? values.map((value) => h('dd', value)) : h('dd.faint', '–'));
  const recent = c.retired_ids.slice(-preview);
  const formerly = recent.length > 0 ? `, formerly ${recent.length < c.retired_ids.length ? '…, ' : ''}${recent.join(', ')}` : '';
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = `#/customers/${c.id}/${event.target.elements.other.value.replace(/\D/g, '')}`;
  };
  return h('section.card.profile',
    h('header', avatar(c), h('div', h('h1', fullName(c)), h('p.muted', `Customer ${c.id}${formerly}`)),
      h('form.tools', { onsubmit },
        c.reviews?.map((id) => h('a.button', { href: `#/review/${id}` }, icon('merge'), `Review merge ${id}`)),
        h('input', { name: 'other', required: true, pattern: '\\s*#?\\d+\\s*', autocomplete: 'off', 'aria-label': 'Another customer’s id', placeholder: 'Another customer’s id' }),
        h('button', 'Compare'))),
    h('dl.facts', fact('Born', [c.birth_date]), fact('Gender', [c.gender]), fact('E-mail', c.emails), fact('Phone', c.phones), fact('Address', [address(c)]), fact('LDE id', [c.lde_id])));
}

const cell = (value) => (Array.isArray(value) || value?.constructor === Object ? JSON.stringify(value) : String(value ?? ''));

const uncounted = (a) => a.not_counted && h('p.uncounted', `${a.presumed ? 'Probably theirs. ' : ''}Not counted: ${a.not_counted}`);

function orderRow(order, details, appearances) {
  return h(`tr.${order.sold ? '' : 'muted'}`,
    h('td.name', order.id), h('td.muted', order.ordered_at && day(order.ordered_at)),
    h('td', h(`span.tag.${order.sold ? 'good' : 'bad'}`, order.status), appearances.every((a) => a.not_counted) && uncounted(appearances[0])),
    details.map((name) => h('td.clipped', { title: cell(order.details[name]) }, cell(order.details[name]))),
    h('td', appearances.map((a) => a.role).join(', ')));
}

const dataOf = (a) => JSON.stringify([a.first_name, a.last_name, a.gender, a.birth_date, a.email, a.phone, address(a), a.lde_id]);

function appearanceRow(a, picker) {
  return h(`tr.${a.not_counted ? 'muted' : ''}`, picker,
    h('td.name', a.order_id), h('td', h('span.tag.plain', a.role)), h('td.muted', a.person_id), h('td', a.written_name, uncounted(a)),
    h('td', a.birth_date), h('td', [a.email, a.phone, a.lde_id].filter(Boolean).join(', ')), h('td', address(a)));
}

function nearMisses(c, near) {
  const row = ({ b: { summary: other }, conclusion }) => h('tr',
    h('td', h('a.name.person', { href: `#/customers/${other.id}` }, avatar(other), fullName(other))), h('td.figure.muted.wide', other.id), h('td.wide', other.birth_date), h('td.wide', other.city),
    h('td.why.muted.wide', conclusion), h('td.figure', h('a.button', { href: `#/customers/${c.id}/${other.id}` }, 'Compare')));
  return h('div.near', card('Could be the same person', table(['Customer', '>~Id', '~Born', '~City', '~Why they are apart', ''], near.map(row))));
}

function decision(d, undo) {
  const [label, tone] = kinds[d.kind] ?? [d.kind, 'plain'];
  return h(`li.${tone}`,
    h('header', h('p', h('b', label), h('span.muted', d.answer_id ? `${signature(d)} · answer ${d.answer_id}` : moment(d.at))), undo),
    h('p.text', d.text), d.note && h('blockquote', d.note), observations(d.evidence), figures(d, 'Figures at the time'));
}
