// Two people side by side, and the evidence for and against their being one.

import { h, s } from './dom.js';
import { day, fullName, plural, sentence } from './format.js';
import { avatar, card, icon, signed } from './widgets.js';

const fields = [
  ['First name', 'first_name'], ['Last name', 'last_name'], ['Born', 'birth_date'], ['Gender', 'gender'], ['E-mail', 'email'],
  ['Phone', 'phone'], ['Street', 'street'], ['Postal code', 'postal_code'], ['City', 'city'], ['LDE id', 'lde_id'],
];

/** Returns every value that a side has had in a field, newest first. */
const valuesOf = (side, field) => [...new Set(side.appearances.map((appearance) => appearance[field]).filter(Boolean))];

export function comparison({ a, b }) {
  const row = ([label, field]) => {
    const [left, right] = [valuesOf(a, field), valuesOf(b, field)];
    const same = left.some((value) => right.includes(value));
    const [kind, sign] = same ? ['good', '='] : left.length > 0 && right.length > 0 ? ['warn', '≠'] : ['plain', ''];
    const cell = (own, other) => h('td', own.length > 0 ? own.map((value) => h('div', marked(value, other))) : h('span.faint', '–'));
    return left.length + right.length > 0 && h(`tr.${kind}`, h('th', label), cell(left, right), h('td.sign', h('span', sign)), cell(right, left));
  };
  const head = ({ summary, appearances }) => h('th', h('div.person', avatar(summary), h('div', fullName(summary),
    h('p.muted', summary.id > 0 && [h('a', { href: `#/customers/${summary.id}` }, `Customer ${summary.id}`), ' · '], plural(appearances.length, 'appearance')))));
  const orders = ({ appearances }) => h('td', h('ul.orders', [...Map.groupBy(appearances, (one) => one.order_id)].map(order)));
  return card(null, h('table.comparison',
    h('thead', h('tr', h('td'), head(a), h('td.sign'), head(b))),
    h('tbody', fields.map(row), h('tr', h('th', 'Orders'), orders(a), h('td.sign'), orders(b)))));
}

function order([id, appearances]) {
  const each = (field) => [...new Set(appearances.map((one) => one[field]))].join(', ');
  const [{ ordered_at: at }] = appearances;
  return h('li', h('b', id), h('span.muted', at && ` · ${day(at)}`, ` · ${each('role')}`), h('p.muted', `as ${each('written_name')}`));
}

/** Marks the letters in which a value differs from the other side's likest, or all of it if none is much alike. */
function marked(value, others) {
  if (others.length === 0 || others.includes(value)) return value;
  const letters = [...value];
  const kept = others.map((other) => shared(letters, [...other])).reduce((x, y) => (y.size > x.size ? y : x));
  if (kept.size < letters.length * 0.6) return h('mark', value);
  const runs = [];
  letters.forEach((letter, i) => {
    if (runs.at(-1)?.kept === kept.has(i)) runs.at(-1).text += letter;
    else runs.push({ kept: kept.has(i), text: letter });
  });
  return runs.map((run) => (run.kept ? run.text : h('mark', run.text)));
}

/** Returns the positions in a of a longest subsequence that it has in common with b. */
function shared(a, b) {
  const longest = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      longest[i][j] = a[i] === b[j] ? longest[i + 1][j + 1] + 1 : Math.max(longest[i + 1][j], longest[i][j + 1]);
    }
  }
  const positions = new Set();
  for (let i = 0, j = 0; i < a.length && j < b.length;) {
    if (a[i] === b[j]) positions.add(i);
    if (a[i] === b[j] || longest[i + 1][j + 1] === longest[i][j]) [i, j] = [i + 1, j + 1];
    else if (longest[i + 1][j] >= longest[i][j + 1]) i++;
    else j++;
  }
  return positions;
}

const weights = { for: ['good', 'check', 'For'], against: ['warn', 'cross', 'Against'], neither: ['plain', 'tilde', 'Neither'] };

export const observations = (evidence) => h('ul.observations', evidence.map(({ field, weighs, text }) => {
  const [tone, sign, title] = weights[weighs];
  return h(`li.${tone}`, { title }, icon(sign), h('p', h('b', `${sentence(field)}. `), text));
}));

/** The figures behind a decision, for those who know the algorithm. */
export function figures({ score, reasons }, caption) {
  if (!reasons?.length) return null;
  const most = Math.max(1, ...reasons.map((reason) => Math.abs(reason.bits)));
  const bar = (bits) => {
    const length = Math.max(1, (Math.abs(bits) / most) * 40);
    return s('svg', { viewBox: '0 0 80 14', 'aria-hidden': 'true' },
      s('rect', { x: bits < 0 ? 40 - length : 40, y: 3, width: length, height: 8, rx: 2 }), s('line', { x1: 40, x2: 40, y2: 14 }));
  };
  return h('details.figures', h('summary', caption),
    h('ul', reasons.map(({ field, finding, bits }) => h(`li.${bits < 0 ? 'bad' : 'good'}`, h('div', field, h('p.muted', finding)), bar(bits), h('b', signed(bits))))),
    h('p.muted', `${signed(score)} bits in all. Each bit doubles the odds that this is one person.`));
}

export const evidenceCard = (title, pair, caption, ...more) =>
  h('section.card.evidence', h('h2', title), h('p.conclusion', pair.conclusion), observations(pair.evidence), figures(pair, caption), more);
