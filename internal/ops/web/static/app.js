// The frame around the pages: sign-in, navigation, and keeping the status and each page's data fresh.
//
// A page is a function of {args, query, draw, watch} that returns {view(status), onkey(event)}.
// It gets its data through watch, keeps its own state, and calls draw when that has changed.

import * as api from './api.js';
import { audit } from './audit.js';
import { record } from './charts.js';
import { ignoreRepeatedClicks } from './clicks.js';
import { crawls } from './crawls.js';
import { customer } from './customers.js';
import { h, patch } from './dom.js';
import { events } from './events.js';
import { compact, moment, sum } from './format.js';
import { letters } from './letters.js';
import { overview } from './overview.js';
import { Remote } from './remote.js';
import { review } from './review.js';
import { searchPage } from './search.js';
import { failure, icon, prose } from './widgets.js';

const sections = [
  { path: '', title: 'Overview', icon: 'pulse', page: overview },
  { path: 'events', title: 'Events', icon: 'list', page: events, role: 'operator' },
  { path: 'dead-letters', title: 'Dead letters', icon: 'tray', page: letters, role: 'operator', tone: 'bad', badge: (status) => sum(status.consumers, (c) => c.dead_letters) },
  { path: 'customers', title: 'Customers', icon: 'people', page: searchPage, detail: customer, processor: 'identity' },
  { path: 'review', title: 'Review', icon: 'merge', page: review, processor: 'identity', tone: 'accent', badge: (status) => status.identity?.reviews },
  { path: 'crawls', title: 'Crawls', icon: 'search', page: crawls, processor: 'crawl' },
  { path: 'audit', title: 'Audit log', icon: 'clock', page: audit },
];

let refusal, section, page;
let watched = []; // the page's data
let entering = false;

const status = new Remote(fetchStatus, 900, draw);

async function fetchStatus() {
  if (!api.currentUser() || status.error) await api.loadUser(); // a restart may have changed the user's role
  const fetched = await api.get('status');
  record(fetched);
  return fetched;
}

/** Returns a Remote that is kept fresh while the page is open and in view. */
function watch(fetch, { every = 3000, onload = draw } = {}) {
  const remote = new Remote(fetch, every, onload);
  watched.push(remote);
  remote.load();
  return remote;
}

function draw() {
  document.title = `${api.signedIn() && (status.error || status.value?.healthy === false) ? '⚠ ' : ''}tailrace`;
  patch(document.getElementById('app'), api.signedIn() ? frame() : [signInForm()]);
}

function frame() {
  const outdated = [status, ...watched].filter((remote) => remote.outdated);
  const message = [
    `${status.error?.message ?? 'Waiting for a fresh answer from tailrace'}.`,
    outdated.length > 0 && `This is how things stood at ${moment(Math.min(...outdated.map((remote) => remote.loadedAt)))}.`,
    status.error && 'Try `tailrace status` on its host.',
  ].filter(Boolean).join(' ');
  return [
    navigation(),
    h('main', { 'data-key': section.path },
      h('div.outdated', (status.error || outdated.length > 0) && failure({ message })),
      h(`div.page.${outdated.length > 0 ? 'stale' : ''}`, status.value && page?.view(status.value))),
  ];
}

const brand = () => h('a.brand', { href: '#/' }, h('img', { src: 'logo.svg', alt: '' }), 'tailrace');

function navigation() {
  const configured = (entry) => !entry.processor || status.value?.consumers.some((c) => c.processor === entry.processor);
  const offered = (entry) => configured(entry) && api.may(entry.role ?? 'viewer');
  const link = (entry) => {
    const badge = status.value && !status.outdated && entry.badge?.(status.value);
    return h('a', { href: `#/${entry.path}`, 'aria-current': entry === section && 'page' },
      icon(entry.icon), entry.title, badge > 0 && h(`span.badge.${entry.tone}`, compact(badge)));
  };
  const [tone, health] = status.outdated ? ['bad', 'No answer'] : status.value?.healthy ? ['good', 'Healthy'] : ['bad', 'Needs attention'];
  return h('header.top', h('div',
    brand(),
    h('nav', sections.filter(offered).map(link)),
    h('div.tools',
      status.value && h(`a.state.${tone}`, { href: '#/' }, health),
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
    h('button.primary', { disabled: entering }, 'Sign in'),
    failure(refusal),
    h('p.muted', prose('Operators can leave the name empty and give the secret: `secret` in the config, or else the file `secret` under `data_dir`. Or run `tailrace dashboard` for a link that signs you in.')));
}

async function enter(credentials) {
  if (entering) return;
  entering = true;
  refusal = await api.signIn(credentials).catch((error) => error);
  entering = false;
  route();
  tick();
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
  watched.forEach((remote) => remote.cancel());
  watched = [];
  page = api.signedIn() ? open({ args, query: new URLSearchParams(query), draw, watch }) : null;
  return draw();
}

/** A hidden tab asks only for the status, and less often. That keeps its title true, and ends it with its session. */
const hiddenPause = 4000;

/** Runs every second and whenever the tab wakes. It waits for no request, so a page goes grey even if they all hang. */
function tick() {
  api.followOtherTabs();
  if (!api.signedIn() || !page) return;
  if (!document.hidden) [status, ...watched].forEach((remote) => remote.refresh());
  else if (Date.now() - (status.loadedAt ?? 0) > hiddenPause) status.refresh();
  if ([status, ...watched].some((remote) => remote.outdated)) draw();
}

function onkey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches('input, select')) return;
  if (page?.onkey?.(event)) event.preventDefault();
}

if (JSON.rawJSON) {
  addEventListener('hashchange', route);
  addEventListener('keydown', onkey);
  for (const name of ['storage', 'visibilitychange', 'pageshow']) addEventListener(name, tick);
  ignoreRepeatedClicks();
  applyTheme();
  await route();
  tick();
  setInterval(tick, 1000);
} else {
  document.body.append(failure({ message: 'This browser is too old to keep 64-bit ids exact. Update it, or use `tailrace status`.' }));
}
