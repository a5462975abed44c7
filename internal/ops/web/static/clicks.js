// A double click counts as one click, on every page. By the time of its second click something
// else may be under the pointer, such as "Drop for good" or the next dead letter's "Retry".

let first = { timeStamp: -Infinity };

/** Touch screens do not always count clicks, so a quick second tap on a control that has just taken the first one's place counts too. */
function repeats(click) {
  const pause = click.timeStamp - first.timeStamp;
  const samePlace = Math.hypot(click.x - first.x, click.y - first.y) < 4;
  const replaced = click.control !== first.control || click.label !== first.label;
  return click.count > 1 ? pause < 1000 : pause < 500 && samePlace && replaced;
}

function onclick(event) {
  if (event.detail === 0) return; // a key was pressed
  const control = event.target.closest('a, button');
  const click = { count: event.detail, timeStamp: event.timeStamp, x: event.clientX, y: event.clientY, control, label: control?.textContent };
  if (repeats(click)) {
    event.preventDefault();
    event.stopPropagation();
  } else {
    first = click;
  }
}

export function ignoreRepeatedClicks() {
  addEventListener('click', onclick, { capture: true });
  addEventListener('keydown', (event) => { if (event.repeat && event.key === 'Enter') event.preventDefault(); });
}
