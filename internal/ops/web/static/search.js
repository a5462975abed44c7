// The Customers page: a search box and its results.

import { get } from './api.js';
import { h } from './dom.js';
import { count, fullName, plural } from './format.js';
import { avatar, card, empty, failure, heading, icon, table } from './widgets.js';

// These outlive the page, so that Back finds the same results. A query is personal data, so it stays out of the address.
let query = '';
let offsets = [0]; // of the pages that led to this one, and last its own

export function searchPage({ watch }) {
  let typing;

  async function fetchPage() {
    const offset = offsets.at(-1);
    return { ...await get(`customers?offset=${offset}`, { Search: encodeURIComponent(query.slice(0, 300).toWellFormed()) }), query, offset };
  }
  const remote = watch(fetchPage, { every: 10_000 });

  function oninput(event) {
    [query, offsets] = [event.target.value, [0]];
    remote.cancel();
    clearTimeout(typing);
    typing = setTimeout(() => remote.load(), 200);
  }

  /** Goes by the page that is on the screen, so a double click turns only one. */
  const turnTo = (offset) => () => {
    if (remote.value.query !== query) return;
    offsets = [...offsets.filter((earlier) => earlier < offset), offset];
    remote.load();
  };

  function pager({ offset, results, more }) {
    const previous = offsets.findLast((earlier) => earlier < offset);
    return (more || offset > 0) && h('footer.pager',
      h('span.muted', results.length > 0 && `Results ${count(offset + 1)} to ${count(offset + results.length)}${more ? ', and there are more' : ''}`),
      h('div.tools',
        h('button.previous', { disabled: offset === 0, onclick: turnTo(previous ?? 0) }, icon('left'), 'Previous'),
        h('button.next', { disabled: !more, onclick: turnTo(offset + results.length) }, 'Next', icon('right'))));
  }

  function results(found) {
    if (found.results.length === 0) {
      return [empty('search', 'Nobody found', 'A person must match every word. Try fewer words, the start of a name, or a birth date.'), pager(found)];
    }
    const explained = found.results.some((result) => result.matches.length > 0);
    const headings = ['Customer', '>Id', 'Born', 'City', 'E-mail', 'Phone', ...(explained ? ['Matched'] : [])];
    return [card(null, table(headings, found.results.map((result) => resultRow(result, explained)))), pager(found)];
  }

  return {
    view: (status) => [
      heading('Customers', status.identity && `${plural(status.identity.customers, 'customer')}, ${query.trim() ? 'best matches' : 'newest'} first.`),
      h('label.search', icon('search'),
        h('input', { type: 'search', value: query, oninput, autocomplete: 'off', 'aria-label': 'Search', placeholder: 'Name, birth date, e-mail, phone, city, customer id or order id' }),
        h('kbd', '/')),
      failure(remote.error) || (remote.value && results(remote.value)),
    ],
    onkey({ key }) {
      if (key === '/') document.querySelector('.search input').focus();
      return key === '/';
    },
  };
}

const several = ([first, ...rest]) => [first, rest.length > 0 && h('span.faint', ` +${rest.length}`)];

/** A person with no sold order is not a customer, and has no page to open. */
function resultRow(c, explained) {
  const href = !c.no_sold_order && `#/customers/${c.id}`;
  return h(href ? 'tr.pickable' : 'tr', { onclick: href ? () => { location.hash = href; } : null },
    h('td', h(`${href ? 'a' : 'span'}.name.person`, { href }, avatar(c), fullName(c))),
    h('td.figure.muted', href ? c.id : 'no sold order'), h('td', c.birth_date), h('td', c.city), h('td', several(c.emails)), h('td', several(c.phones)),
    explained && h('td.matched', c.matches.map(reason)));
}

const reason = ({ field, value, note, order_id: order, unsold_status: status }) => h('div',
  h('span.muted', `${field} `), value, note && h('span.muted', ` (${note})`), status && [' ', h('span.tag.warn', `order ${order}: ${status}`)]);
