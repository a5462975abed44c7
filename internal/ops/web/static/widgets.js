// Small pieces that several pages use.

import { h, s } from './dom.js';
import { sentence } from './format.js';

/** Outlines on a grid of 24 by 24. */
export const outlines = {
  pulse: 'M3 12h4l3-8 4 16 3-8h4',
  list: 'M9 6h12M9 12h12M9 18h12M4 6h.5M4 12h.5M4 18h.5',
  tray: 'M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5',
  people: 'M9 11a3.5 3.5 0 1 0 0-7 3.5 3.5 0 0 0 0 7M2.5 20a6.5 6 0 0 1 13 0M16 4.5a3.5 3.5 0 0 1 0 6M18 14.5a6 6 0 0 1 3.5 5.5',
  merge: 'M3 6h3c5 0 4 6 9 6h6M3 18h3c5 0 4-6 9-6M18 9l3 3-3 3',
  database: 'M4 6a8 3 0 0 0 16 0A8 3 0 0 0 4 6v12a8 3 0 0 0 16 0V6M4 12a8 3 0 0 0 16 0',
  waves: 'M3 7c6-4 12 4 18 0M3 12c6-4 12 4 18 0M3 17c6-4 12 4 18 0',
  check: 'M5 12.5l4.5 4.5L19 7.5',
  cross: 'M6 6l12 12M18 6L6 18',
  tilde: 'M4 14c3-7 6-4 8-2s5 5 8-2',
  alert: 'M12 4L2.5 20h19zM12 10v4.5M12 17.2v.1',
  copy: 'M9 9h11v11H9zM5 15H4V4h11v1',
  search: 'M10.5 17a6.5 6.5 0 1 0 0-13 6.5 6.5 0 0 0 0 13M15.5 15.5L20 20',
  contrast: 'M12 21a9 9 0 1 0 0-18 9 9 0 0 0 0 18V3M12 9l4.5-4.5M12 14l7.5-7.5M12 19l8.5-8.5',
  exit: 'M10 4H4v16h6M15 8l4 4-4 4M9 12h10',
  clock: 'M12 21a9 9 0 1 0 0-18 9 9 0 0 0 0 18M12 7v5l3 2',
  left: 'M14 6l-6 6 6 6',
  right: 'M10 6l6 6-6 6',
};

export const icon = (name) => s('svg.icon', { viewBox: '0 0 24 24', 'aria-hidden': 'true' }, s('path', { d: outlines[name] }));

/** Returns the class that colours a part's state. */
export const tone = (state) => ({ running: 'good', starting: 'warn', external: 'plain', unknown: 'plain' })[state] ?? 'bad';

export const heading = (title, subtitle, ...tools) =>
  h('header.heading', h('div', h('h1', title), subtitle && h('p.muted', subtitle)), h('div.tools', tools));

export const card = (title, ...content) => h('section.card', title && h('h2', title), content);

export const empty = (name, title, text) => h('section.card.empty', icon(name), h('h2', title), h('p.muted', prose(text)));

export const failure = (error) => error && h('section.notice.bad', { role: 'alert' }, icon('alert'), h('div', prose(sentence(error.message))));

export const warning = (text) => h('section.notice.warn', { role: 'status' }, icon('alert'), h('div', text));

/** Sets what stands between backticks as code. */
export const prose = (text) => text.split('`').map((part, i) => (i % 2 ? h('code', part) : part));

/** A heading that starts with > is for a column of figures. One with ~ before its text is for a column that a narrow screen leaves out. */
export const table = (headings, rows) => h('div.scroll', h('table', h('thead', h('tr', headings.map(columnHeading))), h('tbody', rows)));

function columnHeading(heading) {
  const [, figure, wide, text] = heading.match(/^(>?)(~?)(.*)/s);
  return h(`th.${figure && 'figure'}.${wide && 'wide'}`, text);
}

export const avatar = (person) => h('span.avatar', { 'aria-hidden': 'true' }, [person.first_name, person.last_name].map((name) => [...name][0]));

export const json = (value) => h('pre.json', JSON.stringify(value, null, 2));

export const signed = (bits) => `${bits < 0 ? '−' : '+'}${Math.abs(bits).toFixed(1)}`;

/** The clipboard is there only on localhost and over HTTPS. */
export function command(text) {
  const copy = () => navigator.clipboard.writeText(text).then(() => toast('Copied'));
  return h('div.command', h('code', text), navigator.clipboard && h('button.quiet', { onclick: copy, 'aria-label': 'Copy' }, icon('copy')));
}

let fading;

export function toast(text) {
  const element = document.getElementById('toast');
  element.textContent = sentence(text);
  element.className = 'shown';
  clearTimeout(fading);
  fading = setTimeout(() => { element.className = ''; }, 2500 + 40 * text.length);
}
