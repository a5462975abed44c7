// The latest answers and corrections, to read or to undo.

import { get } from './api.js';
import { customerLinks, kinds, Saver, signature } from './corrections.js';
import { h } from './dom.js';
import { card, empty, failure, heading } from './widgets.js';

export function answers({ draw, watch }) {
  const saver = new Saver(draw);
  const list = watch(() => get('answers'));

  function entry(answer) {
    const [label, tone] = kinds[answer.kind];
    const ended = answer.undone ? `Undone ${signature(answer.undone)}` : 'No longer applies';
    return h(`li.${answer.in_force ? tone : 'plain'}`, { 'data-key': answer.id },
      h('header', h('p', h('b', label), h('span.muted', `${signature(answer)} · answer ${answer.id}`)),
        answer.in_force ? saver.undoControl(answer.id, () => list.load(), answer.at) : h('div.tools.muted', ended)),
      h('p', customerLinks(answer.customers)),
      answer.note && h('blockquote', answer.note));
  }

  return {
    view: () => [
      heading('Answered', 'The latest answers, merges and splits. A customer’s page has the older ones too.', h('a.button', { href: '#/review' }, 'Back to the queue')),
      saver.status(),
      failure(list.error),
      list.value && (list.value.length > 0 ? card(null, h('ol.timeline', list.value.map(entry))) : empty('merge', 'No answers yet', 'What reviewers decide will appear here.')),
    ],
  };
}
