// The pipeline as a picture: databases on the left, then their streams, then whatever reads those.

import { s } from './dom.js';
import { bytes, compact, plural, rate, span } from './format.js';
import { outlines, tone } from './widgets.js';

const [height, rowPitch, gap] = [76, 92, 44];
/** Boxes share this width, so a short pipeline has room for longer names. */
const fullWidth = 1170;
const lettersIn = (width) => Math.floor((width - 36) / 8.2);

/** Places the nodes on a grid, and says which are joined. */
function layOut({ sources, consumers }) {
  const nodes = [];
  const wires = [];
  const place = (column, row, view, from, flow) => {
    const node = { column, row, view };
    nodes.push(node);
    if (from) wires.push({ from, to: node, ...flow });
    return node;
  };
  const readers = (source) => consumers.filter((c) => c.source === source.name);
  // Sources come in the order of their first consumers, so that two with one consumer lie side by side.
  const rank = (source) => (readers(source)[0]?.processor ? consumers.findIndex((c) => c.name === readers(source)[0].name) : consumers.length);
  const entriesOf = (reader) => consumers.filter((c) => c.processor && c.name === reader.name);

  let row = 0;
  const followers = new Map();
  for (const source of sources.toSorted((a, b) => rank(a) - rank(b))) {
    const stream = place(1, row, streamView(source), place(0, row, sourceView(source)), source);
    const first = row;
    for (const reader of readers(source)) {
      const flow = { state: reader.state, rate: reader.processor ? Math.min(reader.rate, source.rate || reader.pending) : 0 };
      if (!reader.processor) {
        place(2, row++, consumerView(reader), stream, flow);
      } else if (followers.has(reader.name)) {
        wires.push({ from: stream, to: followers.get(reader.name), ...flow });
      } else {
        let last = place(2, row, consumerView(worstOf(entriesOf(reader))), stream, flow);
        followers.set(reader.name, last);
        for (const worker of consumers.filter((c) => c.processor === reader.processor && !c.source)) last = place(last.column + 1, row, consumerView(worker), last, worker);
        row++;
      }
    }
    row = Math.max(row, first + 1);
  }
  for (const follower of followers.values()) centre(follower, nodes, wires);
  return { nodes, wires, rows: row };
}

/** Moves a node between the two that feed it, if there is room. */
function centre(node, nodes, wires) {
  const feeds = wires.filter((wire) => wire.to === node);
  const below = (other) => other.row === node.row + 1;
  if (feeds.length === 2 && below(feeds[1].from) && !nodes.some((other) => other.column === node.column && below(other))) node.row += 0.5;
}

const worstOf = (entries) => ({
  ...entries.reduce((a, b) => (b.lag_seconds > a.lag_seconds ? b : a)),
  pending: entries.reduce((total, c) => total + c.pending, 0),
  dead_letters: entries[0].dead_letters,
});

export function pipeline(status) {
  const { nodes, wires, rows } = layOut(status);
  const columns = 1 + Math.max(...nodes.map((node) => node.column));
  const width = Math.min(Math.max((fullWidth + gap) / columns - gap, 158), 270);
  const left = (node) => node.column * (width + gap);
  // A long name may take the room of the next box, if its row has none.
  const roomy = (node) => node.column < columns - 1 && !nodes.some((other) => other.column > node.column && Math.abs(other.row - node.row) < 1);
  const widthOf = (node) => (roomy(node) && node.view.title.length > lettersIn(width) ? 2 * width + gap : width);
  const titles = nodes.map((node) => node.view.title);
  const size = [columns * (width + gap) - gap + 4, (rows - 1) * rowPitch + height + 4];

  function wireView({ from, to, state, rate: flow }) {
    const [x1, y1, x2, y2] = [left(from) + width, from.row * rowPitch + height / 2, left(to), to.row * rowPitch + height / 2];
    const d = `M${x1} ${y1}C${x1 + 30} ${y1} ${x2 - 30} ${y2} ${x2} ${y2}`;
    const pace = flow > 200 ? 'fast' : flow > 0 ? 'flowing' : '';
    return s(`g.wire.${tone(state)}.${pace}`, s('path.bed', { d }), s('path.water', { d }));
  }

  return s('svg.pipeline', { viewBox: `-2 -2 ${size.join(' ')}`, width: size[0], role: 'img', 'aria-label': 'The pipeline; the tables below give the same figures' },
    wires.map(wireView),
    nodes.map((node) => s('g', { transform: `translate(${left(node)} ${node.row * rowPitch})` }, nodeView(node.view, widthOf(node), titles))));
}

/** Shortens a name, but keeps the place where it begins to differ from the most similar one: ware…ng_eu_west. */
function clip(name, length, all) {
  if (name.length <= length) return name;
  const shared = Math.max(0, ...all.filter((other) => other !== name).map((other) => [...`${name} `].findIndex((letter, i) => letter !== other[i])));
  if (shared < length - 3) return `${name.slice(0, length - 1)}…`;
  const rest = name.slice(Math.min(shared - 2, name.length - (length - 5)));
  return `${name.slice(0, 4)}…${clip(rest, length - 5, [])}`;
}

/** filled, from 0 to 1, draws a bar in place of the note. */
function nodeView({ kind, title, glyph, figure, aside, note, filled }, width, titles) {
  const bar = (part) => ({ x: 12, y: 59, height: 5, rx: 2.5, width: Math.max(5, (width - 24) * part) });
  return s(`g.node.${kind}`,
    s('title', title),
    s('rect.box', { width, height, rx: 10 }),
    glyph ? s('path.glyph', { d: outlines[glyph], transform: 'translate(11 9.5) scale(.64)' }) : s('circle.lamp', { cx: 17, cy: 17.5, r: 4 }),
    s('text.name', { x: glyph ? 32 : 28, y: 22 }, clip(title, lettersIn(width), titles)),
    s('text.figure', { x: 12, y: 47 }, figure),
    s('text.note', { x: width - 12, y: 47, 'text-anchor': 'end' }, aside),
    note ? s('text.note', { x: 12, y: 65 }, note) : filled >= 0 && [s('rect.track', bar(1)), s('rect.fill', bar(filled))]);
}

const unit = (text) => s('tspan.note', { dx: 4 }, text);
const headline = (part) => (part.state === 'running' ? rate(part.rate) : part.state);
const lagOf = (part) => `lag ${span(part.lag_seconds)}`;

function sourceView(source) {
  const { snapshots = [] } = source;
  return {
    kind: tone(source.state), title: source.name, glyph: 'database', figure: headline(source), aside: lagOf(source),
    note: snapshots.length > 0 ? `snapshot of ${plural(snapshots.length, 'table')}` : { postgres: 'PostgreSQL', mysql: 'MySQL' }[source.engine],
  };
}

function streamView({ stream, state }) {
  return {
    kind: `stream.${state === 'full' ? 'bad' : ''}`, title: stream.name, glyph: 'waves', figure: [compact(stream.messages), unit('msgs')], aside: bytes(stream.bytes),
    filled: Math.min(stream.bytes / stream.max_bytes, 1),
  };
}

function consumerView(consumer) {
  const external = consumer.state === 'external';
  const harm = (consumer.lost > 0 && `${compact(consumer.lost)} lost`) || (consumer.dead_letters > 0 && `${compact(consumer.dead_letters)} dead`);
  const waiting = !external && consumer.pending > 0;
  const troubled = harm || consumer.lag_seconds > 60;
  return {
    kind: `${troubled && tone(consumer.state) !== 'bad' ? 'warn' : tone(consumer.state)}.${external ? 'external' : ''}`,
    title: consumer.name,
    figure: external ? [compact(consumer.pending), unit('left')] : headline(consumer),
    aside: lagOf(consumer),
    note: [waiting && `${compact(consumer.pending)} pending`, harm].filter(Boolean).join(' · ') || (external ? 'Your consumer' : consumer.job),
  };
}
