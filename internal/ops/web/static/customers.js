// One customer with all that led to it.

import { get } from './api.js';
import { h } from './dom.js';
import { day, fullName, moment, plural } from './format.js';
import { card, failure, icon, signed, table } from './widgets.js';

export const avatar = (person) => h('span.avatar', { 'aria-hidden': 'true' }, [person.first_name, person.last_name].map((name) => [...name][0]));

export const address = (person) => [person.street, [person.postal_code, person.city].filter(Boolean).join(' ')].filter(Boolean).join(', ');

export function customer({ args: [id], draw }) {
  let found, error;
  get(`customers/${encodeURIComponent(id)}`).then((c) => { found = c; }, (failed) => { error = failed; }).then(draw);
  return { view: () => failure(error) || (found && profile(found)) };
}

function profile(c) {
  const fact = (label, values) => h('div', h('dt', label), values.some(Boolean) ? values.map((value) => h('dd', value)) : h('dd.faint', '–'));
  const formerly = c.retired_ids.length > 0 ? `, formerly ${c.retired_ids.join(', ')}` : '';
  return [
    h('section.card.profile',
      h('header', avatar(c), h('div', h('h1', fullName(c)), h('p.muted', `Customer ${c.id}${formerly}`)),
        h('div.tools', c.reviews?.map((id) => h('a.button', { href: `#/review/${id}` }, icon('merge'), `Review merge ${id}`)))),
      h('dl.facts', fact('Born', [c.birth_date]), fact('Gender', [c.gender]), fact('E-mail', c.emails), fact('Phone', c.phones), fact('Address', [address(c)]), fact('LDE id', [c.lde_id]))),
    card('History', c.history.length > 0 ? h('ol.timeline', c.history.toReversed().map(decision)) : h('p.muted', 'Nothing has been merged into this customer or taken from it.')),
    card(plural(c.appearances.length, 'appearance'), table(['Order', 'Ordered', 'Role', 'Person', 'Name', 'Born', 'Contact', 'Address'], c.appearances.map(appearanceRow))),
  ];
}

function appearanceRow(a) {
  return h('tr',
    h('td.name', a.order_id), h('td.muted', a.ordered_at && day(a.ordered_at)), h('td', h('span.tag.plain', a.role)), h('td.muted', a.person_id),
    h('td', fullName(a)), h('td', a.birth_date), h('td', [a.email, a.phone].filter(Boolean).join(', ')), h('td', address(a)));
}

const decisions = {
  merged: ['Merged', 'good'],
  merged_for_review: ['Merged, for review', 'warn'],
  detached: ['Detached', 'bad'],
  confirmed: ['Confirmed by a reviewer', 'good'],
  rejected: ['Rejected by a reviewer', 'bad'],
};

function decision({ kind, at, a, b, score, reasons }) {
  const [label, tone] = decisions[kind] ?? [kind, 'plain'];
  return h(`li.${tone}`,
    h('p', h('b', label), h('span.muted', `persons ${a?.[0]} and ${b?.[0]} · ${signed(score)} bits · ${moment(at)}`)),
    h('ul.chips', reasons?.filter((reason) => Math.abs(reason.bits) >= 0.05).map((reason) => h(`li.${reason.bits < 0 ? 'bad' : 'good'}`, `${reason.field}: ${reason.finding}`, h('b', signed(reason.bits))))));
}
