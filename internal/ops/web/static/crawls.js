// Crawls: the console's records per status, the stuck ones with their explanations, and shadow mode's disagreements.

import { get } from './api.js';
import { h } from './dom.js';
import { clock, count, moment, sentence, span } from './format.js';
import { card, empty, failure, heading, icon, prose } from './widgets.js';

/** Milliseconds between two readings of the console. */
const every = 10_000;
const ages = { '10m': '10 minutes', '1h': '1 hour', '6h': '6 hours', '24h': '1 day', '168h': '7 days' };
const sides = { both: 'Both agree', tailrace_only: 'Only tailrace', other_only: 'Only the cron job' };

export function crawls({ query, watch }) {
  const chosen = { data_type: query.get('data_type') ?? '', older_than: query.get('older_than') ?? '1h', page: query.get('page') ?? 1, shadow_page: query.get('shadow_page') ?? 1 };
  const link = (changes) => `#/crawls?${new URLSearchParams({ ...chosen, ...changes })}`;
  const report = watch(() => get(`crawls?${new URLSearchParams(chosen)}`), { every });
  const trial = watch(() => get(`crawls/shadow?${new URLSearchParams({ page: chosen.shadow_page })}`), { every });
  const limit = ages[chosen.older_than] ?? chosen.older_than;

  const select = (label, name, options) => h('select', { 'aria-label': label, onchange: (event) => { location.hash = link({ [name]: event.target.value, page: 1 }); } },
    Object.entries(options).map(([value, text]) => h('option', { value, selected: value === chosen[name] }, text)));

  function pager(name, total) {
    const page = Math.max(Number(chosen[name]), 1), perPage = report.value.per_page;
    const pages = Math.min(Math.ceil(total / perPage), report.value.last_page);
    const step = (to, label, glyph) => h('a.button', { href: link({ [name]: to }), 'aria-label': label }, icon(glyph));
    return (pages > 1 || page > 1) && h('div.pager',
      page > 1 && step(Math.max(Math.min(page - 1, pages), 1), 'Previous page', 'left'),
      h('span.muted', `Page ${count(page)} of ${count(Math.max(pages, 1))}`),
      page < pages && step(page + 1, 'Next page', 'right'));
  }

  const summary = (type) => h('section.card.tile.crawl-type', { 'data-key': type.data_type },
    h('h2', type.data_type),
    h('strong', type.oldest_seconds === null ? '–' : age(type.oldest_seconds)),
    h('span.muted', type.oldest_seconds === null && type.stuck === 0 ? 'nothing is waiting' : 'oldest Crawling record'),
    h('ul',
      type.statuses.map(({ status, records }) => h('li', h('span.muted', status), h('b', count(records)))),
      type.stuck > 0 && h('li', h('a', { href: link({ data_type: type.data_type, page: 1 }) }, 'Stuck'), h('b.alarm', count(type.stuck)))));

  function stuckCard({ stuck, findings }) {
    if (stuck.total === 0) return !findings?.some((f) => !f.warning) && empty('check', 'Nothing is stuck', `No ${chosen.data_type || 'record'} has been Crawling for more than ${limit}.`);
    const tag = (c) => h('span.tag.warn', c.age_seconds === null ? 'no time' : age(c.age_seconds));
    return card(['Stuck records', h('span.muted', `${count(stuck.total)}, oldest first`)],
      h('ul.cases.stuck', stuck.records.map((c) => explained(c, tag(c)))), pager('page', stuck.total));
  }

  const trialCard = ({ since, counts, disagreements, kept }) => card(['Shadow mode', h('span.muted', `since ${moment(since)}`)],
    h('p.muted', 'tailrace marks nothing, and compares what it would mark with what the cron job does.'),
    h('ul.sides', Object.entries(sides).map(([side, label]) => h('li', h('span.muted', label), h('b', count(counts[side] ?? 0))))),
    h('ul.cases.disagreements', disagreements.map((d) => explained(d, h('span.tag.bad', { title: moment(d.at) }, sides[d.verified_by])))),
    (counts.tailrace_only ?? 0) + (counts.other_only ?? 0) > kept && h('p.muted', `The latest ${kept} are kept here, and the log has all.`),
    pager('shadow_page', kept));

  function view() {
    const { value } = report;
    const types = Object.fromEntries([['', 'All data types'], ...(value?.types ?? []).map((type) => [type.data_type, type.data_type])]);
    const limits = Object.fromEntries(Object.entries({ ...ages, [chosen.older_than]: limit }).map(([text, words]) => [text, `Over ${words}`]));
    return [
      heading('Crawls', value ? `The console as of ${clock(value.at)}.` : !report.error && 'Reading the console…',
        select('Data type', 'data_type', types), select('Stuck after', 'older_than', limits)),
      h('div.problems', failure(report.error ?? trial.error), value?.findings?.map(notice)),
      value && [h('div.tiles', value.types.map(summary)), stuckCard(value), trial.value && trialCard(trial.value)],
    ];
  }
  return { view };
}

const age = (seconds) => (seconds < 1 ? '0 s' : span(Number(seconds)));

const notice = ({ problem, fix, warning }) => h(`section.notice.${warning ? 'warn' : 'bad'}`,
  icon('alert'), h('div', h('h2', sentence(problem)), h('p.muted', prose(sentence(fix)))));

/** A record with its key, its verdict and the analyzer rows that come nearest. */
function explained(c, tag) {
  const row = (miss) => h('li', h('span.mono', `mall ${miss.mall}, ${miss.column} ${JSON.stringify(miss.value)}`),
    h('span.muted', `${miss.crawled ? `, crawled ${moment(miss.crawled)}` : ''}: `), miss.remark);
  return h('li', { 'data-key': `${c.data_type} ${c.id} ${c.queued}` },
    h('header', tag, h('span.name', `${c.data_type} ${c.id}`), h('span.mono', c.key), c.queued && h('span.muted.queued', `queued ${moment(c.queued)}`)),
    h('p', prose(c.verdict)),
    c.nearest && h('ul.nearest', c.nearest.map(row)));
}
