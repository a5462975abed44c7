// Line charts of the statuses that this tab has seen. Longer history is Prometheus's job.

import { h, s } from './dom.js';
import { clock } from './format.js';

const [shortest, longest, longestPause] = [60_000, 600_000, 8_000];
const [width, height] = [600, 170];
const plot = { left: 54, right: width - 6, top: 10, bottom: height - 22 };

/** Steps round the colour wheel by the golden angle, so that no hue comes twice. Past six, which the eye can tell apart, lines get dashes too. */
function pen(i) {
  const hue = (250 + 137.5 * i) % 360;
  return { color: `light-dark(oklch(.58 .16 ${hue}), oklch(.76 .14 ${hue}))`, 'stroke-dasharray': ['none', '5 4', '1 4'][Math.floor(i / 6) % 3] };
}

let samples = JSON.parse(sessionStorage.getItem('samples')) ?? [];
addEventListener('pagehide', () => sessionStorage.setItem('samples', JSON.stringify(samples)));

/** Notes each source's rate and every part's lag. A consumer of two streams has the greater of its lags. */
export function record(status) {
  const at = Date.parse(status.at);
  if (samples.at(-1)?.at >= at) return; // behind a load balancer, another copy may give an older status
  const parts = new Map();
  for (const part of [...status.sources, ...status.consumers].filter((p) => p.state !== 'unknown')) {
    const id = `${part.engine ? 'source' : part.state === 'external' ? 'external' : 'ours'} ${part.name}${part.state === 'external' ? ` on ${part.stream}` : ''}`;
    parts.set(id, { rate: part.engine ? Number(part.rate) : null, lag: Math.max(part.lag_seconds, parts.get(id)?.lag ?? 0) });
  }
  samples = [...samples.filter((sample) => at - sample.at < longest), { at, parts: Object.fromEntries(parts) }];
}

/** Returns the view of a chart of one measure. The legend reads out the latest sample, or the one under the pointer. */
export function chart({ title, measure, format, floor, filled, draw }) {
  let pointer = null; // from 0 to 1
  const onpointermove = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    pointer = (((event.clientX - box.left) / box.width) * width - plot.left) / (plot.right - plot.left);
    draw();
  };
  const onpointerleave = () => { pointer = null; draw(); };

  return () => {
    const latest = samples.at(-1);
    const series = Object.keys(latest.parts).map((id, i) => ({ id, ink: pen(i) })).filter(({ id }) => latest.parts[id][measure] !== null);
    const value = (sample, id) => sample.parts[id]?.[measure];
    const period = Math.max(latest.at - samples[0].at, shortest);
    const top = roundUp(samples.reduce((most, sample) => Math.max(most, ...series.map(({ id }) => value(sample, id) ?? 0)), floor));
    const x = (at) => plot.right - ((latest.at - at) / period) * (plot.right - plot.left);
    const y = (n) => plot.bottom - (n / top) * (plot.bottom - plot.top);
    const shown = pointer === null ? latest : samples.findLast((sample) => sample.at <= latest.at - (1 - pointer) * period) ?? samples[0];

    return h('section.card.chart',
      h('h2', title, h('span.muted', pointer === null ? '' : clock(shown.at))),
      s('svg', { viewBox: `0 0 ${width} ${height}`, role: 'img', 'aria-label': title, onpointermove, onpointerleave },
        [0, top / 2, top].map((n) => [
          s('line.grid', { x1: plot.left, x2: plot.right, y1: y(n), y2: y(n) }),
          s('text', { x: plot.left - 8, y: y(n) + 4, 'text-anchor': 'end' }, n ? format(n) : '0'),
        ]),
        ['end', 'middle', 'start'].map((anchor, i) => {
          const at = latest.at - (i * period) / 2;
          return s('text', { x: x(at), y: height - 4, 'text-anchor': anchor }, clock(at));
        }),
        series.map(({ id, ink }) => s('g', ink, stretches((sample) => value(sample, id)).map((stretch) => {
          const line = `M${stretch.map((sample) => `${x(sample.at).toFixed(1)} ${y(value(sample, id)).toFixed(1)}`).join('L')}`;
          return [filled && s('path.area', { d: `${line}V${plot.bottom}H${x(stretch[0].at)}Z` }), s('path.line', { d: line })];
        }))),
        pointer !== null && s('line.pointer', { x1: x(shown.at), x2: x(shown.at), y1: plot.top, y2: plot.bottom })),
      h('ul.legend', series.map(({ id, ink }) => h('li',
        s('svg', { viewBox: '0 0 16 8', ...ink }, s('path.line', { d: 'M1 4h14' })), h('span', id.slice(id.indexOf(' ') + 1)), h('b', format(value(shown, id) ?? 0))))));
  };
}

/** Splits the samples wherever nothing is known, as when the tab was hidden. */
function stretches(value) {
  const found = [];
  for (const sample of samples.filter((one) => value(one) !== undefined)) {
    if (sample.at - found.at(-1)?.at(-1).at <= longestPause) found.at(-1).push(sample);
    else found.push([sample]);
  }
  return found;
}

function roundUp(n) {
  const unit = 10 ** Math.floor(Math.log10(n));
  return [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= n) * unit;
}
