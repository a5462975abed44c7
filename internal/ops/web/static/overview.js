// The first page: problems, the pipeline, charts, and every stream and consumer.

import { chart } from './charts.js';
import { h } from './dom.js';
import { bytes, compact, count, moment, plural, rate, sentence, span, sum } from './format.js';
import { pipeline } from './pipeline.js';
import { card, command, icon, prose, table, tone } from './widgets.js';

export function overview({ draw }) {
  const charts = [
    chart({ title: 'Changes captured', measure: 'rate', format: rate, floor: 2, filled: true, draw }),
    chart({ title: 'Lag', measure: 'lag', format: span, floor: 0.02, draw }),
  ];
  const view = (status) => [
    problems(status.problems),
    status.sources[0].state !== 'unknown' && [
      tiles(status),
      h('section.card.canvas', h('div.scroll', pipeline(status))),
      h('div.pair', charts.map((view) => view())),
      card('Sources and streams', table(['Source', 'State', '>~Rate', '>Lag', '>~Retained log', '>~Stream size', '>~Sequences', '~Position'], status.sources.map(sourceRows))),
      status.consumers.length > 0 && card('Consumers',
        table(['Consumer', 'State', '~Reads', '>~Rate', '>Lag', '>~Pending', '>~In flight', '>~Redelivered', '>~Lost', '>~Dead letters'], status.consumers.map(consumerRows))),
    ],
  ];
  return { view };
}

/** A pattern may match hundreds of tables with one fault, which must not push all else off the page. */
function problems(all) {
  const shown = all.length > 6 ? 4 : 6;
  return h('div.problems', all.slice(0, shown).map(problem),
    all.length > shown && h('details', h('summary', plural(all.length - shown, 'more problem')), h('div.problems', all.slice(shown).map(problem))));
}

function problem(p) {
  return h(`section.notice.${p.warning ? 'warn' : 'bad'}`,
    icon('alert'),
    h('div', h('h2', p.summary), p.cause && h('p.cause', p.cause), p.advice && h('p.muted', prose(p.advice))),
    p.command && command(p.command));
}

function tiles({ sources, consumers, totals }) {
  const slowest = [...sources, ...consumers].reduce((a, b) => (b.lag_seconds > a.lag_seconds ? b : a));
  const tile = (label, figure, note) => h('section.card.tile', h('h2', label), h('strong', figure), h('span.muted', note));
  const stores = [...Map.groupBy(totals, (total) => total.processor).values()];
  const laggard = slowest.engine ? `source ${slowest.name}` : `${slowest.name}, on ${slowest.stream}`;
  return h('div.tiles',
    tile('Captured', rate(sum(sources, (source) => source.rate)), `changes from ${plural(sources.length, 'source')}`),
    tile('Greatest lag', span(slowest.lag_seconds), slowest.lag_seconds > 0 ? `in ${laggard}` : 'all caught up'),
    tile('Pending', compact(sum(consumers, (consumer) => consumer.pending)), 'events and keys'),
    stores.length > 0
      ? stores.map(([first, ...rest]) => tile(first.label, count(first.value), rest.map((total) => `${total.label}: ${count(total.value)}`).join(' · ')))
      : tile('Stored', bytes(sum(sources, (source) => source.stream.bytes)), `in ${plural(sources.length, 'stream')}`));
}

function stateCell(part) {
  const title = [part.since && `Since ${moment(part.since)}`, ...part.copies].filter(Boolean).join('\n');
  return h('td', h(`span.state.${tone(part.state)}`, { title }, sentence(part.state), part.copies.length > 1 && ` ×${part.copies.length}`));
}

const rateCell = (part) => (part.copies.length > 0 ? h('td.figure.wide', rate(part.rate)) : h('td.figure.wide.faint', '–'));
const lagCell = (part) => h(`td.figure.${part.lag_seconds > 60 ? 'alarm' : ''}`, span(part.lag_seconds));
const countCell = (n, ifAny = '') => h(`td.figure.wide.${n > 0 ? ifAny : 'faint'}`, count(n));

const noteRow = (columns, ...content) => h('tr.snapshot', h('td', { colspan: columns }, content));

function sourceRows(source) {
  const { stream, snapshots = [] } = source;
  const snapshot = ({ table: name, rows, estimate }) => noteRow(8,
    h('progress', { value: rows, max: Math.max(estimate, rows, 1) }), `Snapshot of ${name}: ${count(rows)} of about ${count(Math.max(estimate, rows))} rows`);
  const shown = snapshots.toSorted((a, b) => b.rows - a.rows).slice(0, 3);
  return [
    h('tr',
      h('td.wrapped', h('a.name', { href: `#/events?${new URLSearchParams({ source: source.name })}` }, source.name)),
      stateCell(source), rateCell(source), lagCell(source),
      source.retained_bytes === null ? h('td.figure.wide.faint', '–') : h('td.figure.wide', bytes(source.retained_bytes)),
      h('td.figure.wide', bytes(stream.bytes), h('span.faint', ` of ${bytes(stream.max_bytes)}`)),
      h('td.figure.wide', { title: stream.oldest && `Since ${moment(stream.oldest)}` }, `${stream.first_seq} – ${stream.last_seq}`),
      h('td.mono.muted.clipped.wide', { title: source.position }, source.position.replace(/(\w{8})(-\w{4}){3}-\w{12}/g, '$1…'))),
    shown.map(snapshot),
    snapshots.length > shown.length && noteRow(8, `And ${plural(snapshots.length - shown.length, 'more table')}.`),
  ];
}

function consumerRows(c) {
  const row = h('tr',
    h('td.wrapped', h('span.name', c.name), h('p.muted.narrow', c.stream, c.pending > 0 && ` · ${compact(c.pending)} pending`)),
    stateCell(c), h('td.mono.muted.wide', c.stream), rateCell(c), lagCell(c),
    countCell(c.pending), countCell(c.in_flight), countCell(c.redelivered), countCell(c.lost, 'alarm'), countCell(c.dead_letters, 'alarm'));
  return [row, c.progress && noteRow(10, h('progress', { value: c.progress.percent, max: 100 }), sentence(c.progress.doing))];
}
