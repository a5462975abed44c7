// The audit log: who did what, here or by a command.

import { get } from './api.js';
import { h } from './dom.js';
import { moment } from './format.js';
import { card, empty, failure, heading, table } from './widgets.js';

export function audit({ watch }) {
  const entries = watch(() => get('audit'), { every: 5000 });

  const row = (entry) => h('tr', h('td.muted.wrapped', moment(entry.at)), h('td.name', entry.by), h('td.muted.wide', entry.via), h('td.mono.wrapped', entry.action));
  const view = () => [
    heading('Audit log', 'The latest actions, here and on the command line.'),
    failure(entries.error),
    entries.value?.length === 0 && empty('clock', 'Nothing yet', 'Answers, retries, replays and snapshots will be listed here with their authors.'),
    entries.value?.length > 0 && card(null, table(['When', 'Who', '~Via', 'What'], entries.value.map(row))),
  ];
  return { view };
}
