// Views are functions from state to elements. Strings only ever become text nodes, never markup.

const handlers = ['onclick', 'oninput', 'onchange', 'onsubmit', 'onpointermove', 'onpointerleave'];

/** Makes an HTML element: h('a.button.primary', {href}, ...children). The attributes are optional. */
export const h = builder('http://www.w3.org/1999/xhtml');
/** Makes an SVG element, as h does. */
export const s = builder('http://www.w3.org/2000/svg');

function builder(namespace) {
  return (selector, ...children) => {
    const [tag, ...classes] = selector.split('.');
    const element = document.createElementNS(namespace, tag);
    element.classList.add(...classes.filter(Boolean));
    const attributes = children[0]?.constructor === Object ? children.shift() : {};
    for (const [name, value] of Object.entries(attributes)) {
      if (handlers.includes(name)) element[name] = value;
      else if (present(value)) element.setAttribute(name, value === true ? '' : value);
    }
    // An absent child keeps its place as empty text. Otherwise patch would turn a button into its neighbour when the child appears.
    element.append(...children.flat(Infinity).map((child) => present(child) ? child : ''));
    return element;
  };
}

const present = (value) => value !== undefined && value !== null && value !== false;

/** Makes an element's children like the given ones, in place, so that focus, selection and animations last. */
export function patch(parent, wanted) {
  wanted.forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName || old.dataset?.key !== next.dataset?.key) old.replaceWith(next);
    else if (old.nodeType === Node.ELEMENT_NODE) update(old, next);
    else if (old.data !== next.data) old.data = next.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(old, next) {
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name) && name !== 'open') old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of handlers) old[name] = next[name];
  patch(old, [...next.childNodes]);
}
