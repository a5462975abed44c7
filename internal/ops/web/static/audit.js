// The audit log: who did what, here or by a command.

import { get } from './api.js';
import { h } from './dom.js';
import { moment } from './format.js';
import { card, empty, failure, heading, table } from './widgets.js';

export function audit({ draw }) {
  let entries, error;
  get('audit').then((found) => { entries = found; }, (failed) => { error = failed; }).then(draw);

  const row = (entry) => h('tr', h('td.muted', moment(entry.at)), h('td.name', entry.by), h('td.muted', entry.via), h('td.mono', entry.action));
  const view = () => [
    heading('Audit log', 'The latest actions, as of when this page was opened.'),
    failure(error),
    entries?.length === 0 && empty('clock', 'Nothing yet', 'Answers, retries, replays and snapshots will be listed here with their authors.'),
    entries?.length > 0 && card(null, table(['When', 'Who', 'Via', 'What'], entries.map(row))),
  ];
  return { view };
}
