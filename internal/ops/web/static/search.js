// The Customers page: a search box and its results.

import { get } from './api.js';
import { avatar } from './customers.js';
import { h } from './dom.js';
import { fullName, plural } from './format.js';
import { card, empty, failure, heading, icon, table } from './widgets.js';

// The query outlives the page, so that Back finds it again. It is personal data, so it stays out of the address.
let query = '';

export function searchPage({ draw }) {
  let found, error, typing;

  async function search() {
    const asked = query;
    const outcome = await get('customers', { Search: encodeURIComponent(asked.toWellFormed()) }).then((list) => [list], (failed) => [null, failed]);
    if (asked === query) [found, error] = outcome;
    draw();
  }

  function oninput(event) {
    query = event.target.value;
    clearTimeout(typing);
    typing = setTimeout(search, 200);
  }

  const results = () => (found.length === 0
    ? empty('search', 'Nobody found', 'A customer must match every word. Case and diacritics do not matter.')
    : card(null, table(['Customer', '>Id', 'Born', 'City', 'E-mail', 'Phone'], found.map(resultRow))));

  search();
  return {
    view: (status) => [
      heading('Customers', status.identity && `${plural(status.identity.customers, 'customer')}, newest first.`),
      h('label.search', icon('search'),
        h('input', { type: 'search', value: query, oninput, autocomplete: 'off', 'aria-label': 'Search', placeholder: 'Name, birth date, e-mail, phone, city, customer id or order id' }),
        h('kbd', '/')),
      failure(error) || (found && results()),
    ],
    onkey({ key }) {
      if (key === '/') document.querySelector('.search input').focus();
      return key === '/';
    },
  };
}

const several = ([first, ...rest]) => [first, rest.length > 0 && h('span.faint', ` +${rest.length}`)];

function resultRow(c) {
  const href = `#/customers/${c.id}`;
  return h('tr.pickable', { onclick: () => { location.hash = href; } },
    h('td', h('a.name.person', { href }, avatar(c), fullName(c))),
    h('td.figure.muted', c.id), h('td', c.birth_date), h('td', c.city), h('td', several(c.emails)), h('td', several(c.phones)));
}
