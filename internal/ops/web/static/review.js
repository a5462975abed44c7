// The review queue: one merge at a time, its two people side by side.

import { get, post } from './api.js';
import { avatar } from './customers.js';
import { h, s } from './dom.js';
import { day, fullName, moment, plural } from './format.js';
import { card, empty, failure, heading, icon, signed, toast } from './widgets.js';

export function review({ args: [wanted], draw }) {
  let queue, error, counted;
  let position = 0;
  let busy = false;

  async function fetchAfter(id) {
    try {
      error = null;
      return await get(`reviews?after=${id}`);
    } catch (failed) {
      error = failed;
      return [];
    }
  }

  /** Keeps keys from acting while what they would act on is changing. */
  async function exclusively(work) {
    if (busy) return;
    busy = true;
    await work();
    busy = false;
    draw();
  }

  /** Goes to a position; past the last one fetched it fetches more, and then starts over. */
  async function move(to) {
    if (to >= queue.length && queue.length > 0) queue.push(...await fetchAfter(queue.at(-1).id));
    if (to >= queue.length) [queue, to] = [await fetchAfter(0), 0];
    position = Math.max(to, 0);
  }

  const step = (by) => exclusively(() => move(position + by));
  const decide = (verb, done) => exclusively(async () => {
    const { id, a } = queue[position];
    const failed = await post(`reviews/${id}/${verb}`).then(() => null, (refusal) => refusal);
    toast(failed?.message ?? `${done}: ${fullName(a.summary)}`);
    if (failed && failed.status !== 404) return;
    queue.splice(position, 1);
    await move(position);
  });
  const confirm = () => decide('confirm', 'Confirmed');
  const reject = () => decide('reject', 'Rejected');

  const verdict = () => h('section.card.verdict',
    h('button.confirm', { onclick: confirm }, icon('check'), 'Confirm', h('kbd', 'C')),
    h('button.reject', { onclick: reject }, icon('cross'), 'Reject', h('kbd', 'R')),
    h('p.muted', 'Confirm if this is one person. Rejecting undoes the merge, and keeps the two apart for good.'));

  function view(status) {
    const waiting = status.identity?.reviews;
    if (queue?.length === 0 && waiting !== counted) step(0);
    counted = waiting;
    const current = queue?.[position];
    return [
      heading('Review', `Merges made on weak evidence.${waiting > 0 ? ` ${plural(waiting, 'merge')} waiting.` : ''}`, current && [
        h('button', { onclick: () => step(-1), disabled: position === 0 }, 'Previous', h('kbd', 'K')),
        h('button', { onclick: () => step(1) }, 'Skip', h('kbd', 'J')),
      ]),
      failure(error),
      current
        ? h('div.review', { 'data-key': current.id }, comparison(current), h('div.stack', verdict(), evidence(current)))
        : queue && !error && empty('check', 'Nothing to review', 'Doubtful merges will appear here.'),
    ];
  }

  exclusively(async () => { queue = await fetchAfter(/^[1-9]\d*$/.test(wanted) ? BigInt(wanted) - 1n : 0); });
  const keys = { c: confirm, r: reject, j: () => step(1), arrowright: () => step(1), k: () => step(-1), arrowleft: () => step(-1) };
  return {
    view,
    onkey({ key, repeat }) {
      const action = queue?.[position] && keys[key.toLowerCase()];
      if (action && !repeat) action(); // a key that is held down must not answer what nobody has seen
      return action;
    },
  };
}

const fields = [
  ['First name', 'first_name'], ['Last name', 'last_name'], ['Born', 'birth_date'], ['Gender', 'gender'], ['E-mail', 'email'],
  ['Phone', 'phone'], ['Street', 'street'], ['Postal code', 'postal_code'], ['City', 'city'], ['LDE id', 'lde_id'],
];

/** Returns every value that a side has had in a field, newest first. */
const valuesOf = (side, field) => [...new Set(side.appearances.map((appearance) => appearance[field]).filter(Boolean))];

function comparison({ a, b }) {
  const row = ([label, field]) => {
    const [left, right] = [valuesOf(a, field), valuesOf(b, field)];
    const same = left.some((value) => right.includes(value));
    const [kind, sign] = same ? ['good', '='] : left.length > 0 && right.length > 0 ? ['warn', '≠'] : ['plain', ''];
    const cell = (own, other) => h('td', own.length > 0 ? own.map((value) => h('div', marked(value, other))) : h('span.faint', '–'));
    return left.length + right.length > 0 && h(`tr.${kind}`, h('th', label), cell(left, right), h('td.sign', h('span', sign)), cell(right, left));
  };
  const head = ({ summary, appearances }) => h('th', h('div.person', avatar(summary), h('div', fullName(summary), h('p.muted', plural(appearances.length, 'appearance')))));
  const order = ([id, roles]) => h('div', id, h('span.muted', roles[0].ordered_at && ` · ${day(roles[0].ordered_at)}`, ` · ${roles.map((one) => one.role).join(', ')}`));
  const orders = ({ appearances }) => h('td', [...Map.groupBy(appearances, (one) => one.order_id)].slice(0, 5).map(order));
  return card(null, h('table.comparison',
    h('thead', h('tr', h('td'), head(a), h('td.sign'), head(b))),
    h('tbody', fields.map(row), h('tr', h('th', 'Latest orders'), orders(a), h('td.sign'), orders(b)))));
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

function evidence({ score, reasons, customer_id: customer, at }) {
  const most = Math.max(1, ...reasons.map((reason) => Math.abs(reason.bits)));
  const bar = (bits) => {
    const length = Math.max(1, (Math.abs(bits) / most) * 40);
    return s('svg', { viewBox: '0 0 80 14', 'aria-hidden': 'true' },
      s('rect', { x: bits < 0 ? 40 - length : 40, y: 3, width: length, height: 8, rx: 2 }), s('line', { x1: 40, x2: 40, y2: 14 }));
  };
  return h('section.card.evidence',
    h('h2', 'Evidence', h('span.muted', `${signed(score)} bits`)),
    h('ul', reasons.map(({ field, finding, bits }) => h(`li.${bits < 0 ? 'bad' : 'good'}`, h('div', field, h('p.muted', finding)), bar(bits), h('b', signed(bits))))),
    h('p.muted', 'Merged into ', h('a', { href: `#/customers/${customer}` }, `customer ${customer}`), ` on ${moment(at)}`));
}
