// What the pages that answer and correct have in common: saving, undoing, and the words for each kind of decision.

import { may, post } from './api.js';
import { h } from './dom.js';
import { fullName, moment } from './format.js';
import { failure, warning } from './widgets.js';

/** The label and the tone of each kind of decision. */
export const kinds = {
  merged: ['Merged', 'good'],
  merged_for_review: ['Merged, for review', 'warn'],
  detached: ['Detached', 'bad'],
  confirmed: ['Confirmed', 'good'],
  rejected: ['Rejected', 'bad'],
  merged_by_hand: ['Merged by hand', 'good'],
  split_by_hand: ['Split by hand', 'bad'],
  undone: ['Undone', 'plain'],
};

export const signature = ({ by, at }) => `by ${by ?? 'a reviewer'}, ${moment(at)}`;

export const customerLinks = (customers) =>
  customers.map((c, i) => [i > 0 && ' and ', h('a', { href: `#/customers/${c.id}` }, fullName(c)), h('span.muted', ` ${c.id}`)]);

/** How long, in milliseconds, records that have just appeared cannot be judged. A click that soon was meant for the earlier ones. */
export const guardFor = 800;

export const changedNotice = () => warning('The records changed while this was open. This is how they are now.');

/** Saves one change at a time for a page, with the note that has been typed. */
export class Saver {
  busy = false;
  note = '';
  #error;
  #undoing;
  #draw;

  constructor(draw) { this.#draw = draw; }

  /** Returns the answer as it was recorded, or nothing if the change was refused or has failed. */
  async save(path, body) {
    if (this.busy) return undefined;
    [this.busy, this.#error] = [true, null];
    this.#draw();
    const answer = await post(path, { ...body, note: this.note }).catch((error) => { this.#error = error; });
    this.busy = false;
    if (answer) this.reset();
    this.#draw();
    return answer;
  }

  reset() { [this.note, this.#error, this.#undoing] = ['', null, null]; }

  /** Says that a change is on its way, or why it was not saved. Without a refusal, nobody knows whether it arrived. */
  status() {
    const outcome = this.#error?.status < 500 ? 'Not saved' : 'This may not have been saved';
    return h('div.progress',
      this.busy && h('section.notice.accent.saving', { role: 'status' }, 'Saving…'),
      this.#error && failure({ message: `${outcome}: ${this.#error.message}.` }));
  }

  button(classes, onclick, label, disabled) {
    return h(`button.${classes}`, { disabled: this.busy || disabled, onclick }, label);
  }

  noteField() {
    const oninput = (event) => { this.note = event.target.value; };
    return h('input.note', { value: this.note, oninput, maxlength: 2000, autocomplete: 'off', 'aria-label': 'Note', placeholder: 'Note (optional)' });
  }

  /** Asks once more, undoes an answer, and then calls done. at is the time of the answer that is shown, if one is. */
  undoControl(id, done, at) {
    const ask = (about) => () => { [this.#undoing, this.note] = [about, '']; this.#draw(); };
    const shown = `${id} ${at}`; // an answer that was given again meanwhile is asked about again
    const undo = async () => { if (await this.save(`reviews/${id}/undo`, { at })) done(); };
    return may('reviewer') && h('div.tools', this.#undoing === shown
      ? [this.noteField(), this.button('danger.undo', undo, 'Take it back'), this.button('keep', ask(null), 'Keep')]
      : this.button('ask-undo', ask(shown), 'Undo'));
  }
}
