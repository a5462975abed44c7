// Two customers side by side: why they are apart, and the way to join them.

import { get, may } from './api.js';
import { comparison, evidenceCard } from './comparison.js';
import { changedNotice, guardFor, Saver } from './corrections.js';
import { h } from './dom.js';
import { failure, heading, icon, toast } from './widgets.js';

export function pair({ args, draw, watch }) {
  const [id, other] = args.map(encodeURIComponent);
  const saver = new Saver(draw);
  let found, changedAt;
  const remote = watch(() => get(`customers/${id}/why/${other}`), { onload: show });

  function show() {
    if (found && remote.value && remote.value.version !== found.version) changedAt = Date.now();
    found = remote.value;
    draw();
  }

  function finish(text) {
    toast(text);
    location.replace(`#/customers/${id}`);
  }

  async function merge() {
    if (await saver.save(`customers/${id}/merge/${other}`, { version: found.version })) finish('Merged');
    else remote.load();
  }

  const verdict = () => (found.kept_apart_by
    ? h('section.card.answered', h('p.muted', `To join them, undo answer ${found.kept_apart_by}.`), saver.undoControl(found.kept_apart_by, () => finish('Undone')))
    : h('section.card.verdict.single', saver.noteField(), saver.button('confirm', merge, [icon('merge'), 'Merge into one customer'], Date.now() - changedAt < guardFor),
      h('p.muted', 'Each will then see the other’s trips. A merge can be undone.')));

  return {
    view: () => [
      heading('One person or two?', null, h('a.button', { href: `#/customers/${id}` }, 'Back to the customer')),
      saver.status(),
      h('div.problems', failure(remote.error), found && changedAt && changedNotice()),
      found && h('div.review', comparison(found), h('div.stack', may('reviewer') && verdict(), evidenceCard('Why they are apart', found, 'Figures'))),
    ],
  };
}
