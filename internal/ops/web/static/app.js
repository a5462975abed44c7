// The frame around the pages: sign-in, navigation, and the status that is fetched while the tab is in view.
//
// A page is a function of {args, query, draw} that returns {view(status), onkey(event)}.
// It keeps its own state, and calls draw when that has changed.

import * as api from './api.js';
import { audit } from './audit.js';
import { record } from './charts.js';
import { customer } from './customers.js';
import { h, patch } from './dom.js';
import { events } from './events.js';
import { clock, compact, sum } from './format.js';
import { letters } from './letters.js';
import { overview } from './overview.js';
import { review } from './review.js';
import { searchPage } from './search.js';
import { failure, icon, prose } from './widgets.js';

const sections = [
  { path: '', title: 'Overview', icon: 'pulse', page: overview },
  { path: 'events', title: 'Events', icon: 'list', page: events, role: 'operator' },
  { path: 'dead-letters', title: 'Dead letters', icon: 'tray', page: letters, role: 'operator', tone: 'bad', badge: (status) => sum(status.consumers, (c) => c.dead_letters) },
  { path: 'customers', title: 'Customers', icon: 'people', page: searchPage, detail: customer, processor: 'identity' },
  { path: 'review', title: 'Review', icon: 'merge', page: review, processor: 'identity', tone: 'accent', badge: (status) => status.identity?.reviews },
  { path: 'audit', title: 'Audit log', icon: 'clock', page: audit },
];

let status, silence, refusal, section, page;

function draw() {
  document.title = `${status && (!status.healthy || silence) ? '⚠ ' : ''}tailrace`;
  patch(document.getElementById('app'), api.signedIn() ? frame() : [signInForm()]);
}

function frame() {
  const outdated = silence && failure({ message: `${silence.message}. ${status ? `This is how things stood at ${clock(status.at)}. ` : ''}Try \`tailrace status\` on its host.` });
  return [
    navigation(),
    h('main', { 'data-key': section.path }, h('div.outdated', outdated), h(`div.page.${silence ? 'stale' : ''}`, status && page?.view(status))),
  ];
}

const brand = () => h('a.brand', { href: '#/' }, h('img', { src: 'logo.svg', alt: '' }), 'tailrace');

function navigation() {
  const configured = (entry) => !entry.processor || status?.consumers.some((c) => c.processor === entry.processor);
  const offered = (entry) => configured(entry) && api.may(entry.role ?? 'viewer');
  const link = (entry) => {
    const badge = status && entry.badge?.(status);
    return h('a', { href: `#/${entry.path}`, 'aria-current': entry === section && 'page' },
      icon(entry.icon), entry.title, badge > 0 && h(`span.badge.${entry.tone}`, compact(badge)));
  };
  const [tone, health] = silence ? ['bad', 'No answer'] : status?.healthy ? ['good', 'Healthy'] : ['bad', 'Needs attention'];
  return h('header.top', h('div',
    brand(),
    h('nav', sections.filter(offered).map(link)),
    h('div.tools',
      status && h(`a.state.${tone}`, { href: '#/' }, health),
      h('button.quiet', { onclick: switchTheme, title: 'Light or dark', 'aria-label': 'Light or dark' }, icon('contrast')),
      h('button.quiet', { onclick: api.signOut, title: `Sign out ${api.currentUser()?.name ?? ''}`, 'aria-label': 'Sign out' }, icon('exit')))));
}

function switchTheme() {
  const current = localStorage.getItem('theme') ?? (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light');
  localStorage.setItem('theme', current === 'dark' ? 'light' : 'dark');
  applyTheme();
}

function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem('theme') ?? '';
}

function signInForm() {
  const onsubmit = (event) => {
    event.preventDefault();
    const { user, secret } = event.target.elements;
    enter(user.value.trim() ? { name: user.value, password: secret.value } : { secret: secret.value });
  };
  return h('form.card.sign-in', { onsubmit },
    brand(),
    h('label', 'Name', h('input', { name: 'user', autocomplete: 'username', autocapitalize: 'none', autofocus: true })),
    h('label', 'Password', h('input', { name: 'secret', type: 'password', autocomplete: 'current-password', required: true })),
    h('button.primary', 'Sign in'),
    failure(refusal),
    h('p.muted', prose('Operators can leave the name empty and give the secret: `secret` in the config, or else the file `secret` under `data_dir`. Or run `tailrace dashboard` for a link that signs you in.')));
}

async function enter(credentials) {
  refusal = await api.signIn(credentials).catch((error) => error);
  route();
  await refresh();
}

function route() {
  const [path, query] = location.hash.slice(2).split('?');
  const [name, ...args] = path.split('/');
  if (name === 'enter') {
    history.replaceState(null, '', '#/');
    return enter({ ticket: args[0] });
  }
  section = sections.find((entry) => entry.path === name) ?? sections[0];
  const open = (args[0] && section.detail) || section.page;
  page = api.signedIn() ? open({ args, query: new URLSearchParams(query), draw }) : null;
  return draw();
}

async function refresh() {
  if (!api.signedIn() || document.hidden) return;
  try {
    if (!api.currentUser()) await api.loadUser();
    status = await api.get('status');
    silence = null;
    record(status);
  } catch (error) {
    silence = error;
  }
  draw();
}

function onkey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches('input, select')) return;
  if (page?.onkey?.(event)) event.preventDefault();
}

if (JSON.rawJSON) {
  addEventListener('hashchange', route);
  addEventListener('keydown', onkey);
  applyTheme();
  await route();
  (async function poll() {
    await refresh();
    setTimeout(poll, 1000);
  })();
} else {
  document.body.append(failure({ message: 'This browser is too old to keep 64-bit ids exact. Update it, or use `tailrace status`.' }));
}
