// The review queue: one merge at a time, its two people side by side. The server deals each tab a merge that no other has.

import { answers } from './answers.js';
import { may, post } from './api.js';
import { comparison, evidenceCard } from './comparison.js';
import { changedNotice, customerLinks, guardFor, kinds, Saver, signature } from './corrections.js';
import { h } from './dom.js';
import { moment, plural } from './format.js';
import { empty, failure, heading, icon, warning } from './widgets.js';

const tab = sessionStorage.getItem('tab') ?? crypto.getRandomValues(new Uint32Array(3)).join('-');
sessionStorage.setItem('tab', tab);

export const review = (context) => (context.args[0] === 'answered' ? answers(context) : queue(context));

function queue({ args: [wanted], draw, watch }) {
  const saver = new Saver(draw);
  const linked = /^[1-9]\d*$/.test(wanted) ? wanted : null;
  const trail = [];
  let address = location.hash;
  let id, state, changed, last, unguard;
  let guarded = [];
  let moving = false;

  const deal = () => post('reviews/deal', { tab, after: id ?? '0' });
  // Asking again keeps the card fresh and the review held.
  const remote = watch(() => fetchState(() => (state ? id : linked) ?? deal()), { onload: loaded });

  /** A new card cannot be given the last one's answer for a moment, so that a key that is pressed twice answers only once. */
  function guard(...verbs) {
    guarded = verbs;
    clearTimeout(unguard);
    unguard = setTimeout(() => { guarded = []; draw(); }, guardFor);
  }

  function loaded() {
    if (location.hash !== address) return;
    moving = false;
    if (!remote.error) show(...remote.value);
    draw();
  }

  function show(found, next) {
    if (found !== id) {
      if (id) saver.reset();
      changed = false;
      address = found ? `#/review/${found}` : '#/review';
      history.replaceState(null, '', address); // so that Back from a customer returns to this very review
      guard(last?.verb);
    } else if (state?.review && next.review && next.review.version !== state.review.version) {
      changed = true;
      guard('confirm', 'reject');
    }
    [id, state] = [found, next];
  }

  /** Shows the review whose id `find` gives, or the empty queue for 0. */
  function move(find) {
    if (moving || saver.busy) return;
    moving = true;
    remote.load(() => fetchState(find));
  }

  const onward = () => move(() => { if (id && trail.at(-1) !== id) trail.push(id); return deal(); });
  const back = () => trail.length > 0 && move(() => trail.pop());

  const mayAnswer = (verb) => may('reviewer') && state?.review && !moving && !saver.busy && !guarded.includes(verb);

  async function decide(verb) {
    if (!mayAnswer(verb)) return;
    const answer = await saver.save(`reviews/${id}/${verb}`, { version: state.review.version });
    if (!answer) {
      remote.load();
      return;
    }
    [last, state] = [{ verb, answer }, { ...state, review: null, answer }];
    onward();
  }

  const reopen = (answer) => () => { last = null; move(() => answer.id); };
  const outcome = (answer) => [h('b', `${kinds[answer.kind][0]}: `), customerLinks(answer.customers)];

  const verdict = () => h('section.card.verdict',
    saver.noteField(),
    saver.button('confirm', () => decide('confirm'), [icon('check'), 'Confirm', h('kbd', 'C')], !mayAnswer('confirm')),
    saver.button('reject', () => decide('reject'), [icon('cross'), 'Reject', h('kbd', 'R')], !mayAnswer('reject')),
    h('p.muted', 'Confirm if this is one person. Reject parts the left from the right, and keeps them apart. Either can be undone.'));

  const open = (r) => h('div.review', { 'data-key': id }, comparison(r), h('div.stack',
    may('reviewer') && verdict(),
    evidenceCard('Why it is in the queue', r, 'Figures at the time of the merge',
      h('p.muted', 'Merged into ', h('a', { href: `#/customers/${r.customer_id}` }, `customer ${r.customer_id}`), ` on ${moment(r.at)}`))));

  const answered = (answer) => h('section.card.answered', { 'data-key': id },
    h('div', h('h2', `Review ${id} has been answered`), h('p', outcome(answer)), h('p.muted', signature(answer)), answer.note && h('blockquote', answer.note)),
    answer.in_force && saver.undoControl(answer.id, reopen(answer), answer.at));

  function body(waiting) {
    if (state.review) return open(state.review);
    if (state.answer && !state.answer.undone) return answered(state.answer);
    if (id) return empty('check', `Review ${id} needs no answer`, 'Its people are no longer one customer, or there is no such review.');
    return empty('check', 'Nothing to review', waiting > 0 ? 'Other reviewers have the merges that are waiting.' : 'Doubtful merges will appear here.');
  }

  function view(status) {
    const waiting = status.identity?.reviews;
    const recent = last && String(last.answer.id) !== id && last.answer;
    return [
      heading('Review', `Merges made on weak evidence.${waiting > 0 ? ` ${plural(waiting, 'merge')} waiting.` : ''}`,
        h('div.recent', recent && [h('p', outcome(recent)), saver.undoControl(recent.id, reopen(recent), recent.at)]),
        h('a.button', { href: '#/review/answered' }, 'Answered'),
        h('button', { onclick: back, disabled: trail.length === 0 }, 'Previous', h('kbd', 'K')),
        h('button.skip', { onclick: onward, disabled: !id }, state?.review ? 'Skip' : 'Next', h('kbd', 'J'))),
      saver.status(),
      h('div.problems', failure(remote.error),
        state?.review && changed && changedNotice(),
        state?.taken && warning('Somebody else has this review open. The first answer counts.')),
      state && body(waiting),
    ];
  }

  const keys = { c: () => decide('confirm'), r: () => decide('reject'), j: onward, arrowright: onward, k: back, arrowleft: back };
  return {
    view,
    onkey({ key, repeat }) {
      const action = keys[key.toLowerCase()];
      if (action && !repeat) action(); // a key that is held down must not answer what nobody has seen
      return action;
    },
  };
}

/** Returns the review's id as text, and its state. */
async function fetchState(find) {
  const id = String(await find());
  return id === '0' ? [null, {}] : [id, await post(`reviews/${id}/open`, { tab })];
}
