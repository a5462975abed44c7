// Figures and times as people read them.

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3, maximumFractionDigits: 1, roundingPriority: 'lessPrecision' });

export const count = (n) => whole.format(Number(n));
export const compact = (n) => brief.format(Number(n));
export const rate = (n) => `${compact(n)}/s`;
export const plural = (n, noun) => `${count(n)} ${noun}${Number(n) === 1 ? '' : 's'}`;
export const sentence = (text) => text.replace(/^(?!tailrace)./, (letter) => letter.toUpperCase());
export const fullName = (person) => `${person.first_name} ${person.last_name}`;
export const sum = (list, pick) => list.reduce((total, item) => total + Number(pick(item)), 0);

export function span(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${compact(seconds)} s`;
  if (seconds < 3600) return `${compact(seconds / 60)} min`;
  if (seconds < 86400) return `${compact(seconds / 3600)} h`;
  return `${compact(seconds / 86400)} d`;
}

export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  const size = n / 1024 ** power;
  return `${size < 100 ? compact(size) : count(size)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

// Swedish writes dates as ISO 8601 does. All are in the browser's time zone.
export const moment = (at) => new Date(at).toLocaleString('sv');
export const day = (at) => new Date(at).toLocaleDateString('sv');
export const clock = (at) => new Date(at).toLocaleTimeString('sv');

const millisecondsIn = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** Reads a date with or without a time, 07:51 for the last time that the clock showed that, or 1h30m for that long ago. Returns null for all else. */
export function parseTime(text, now) {
  const period = /(\d+(?:\.\d+)?) *([smhd])(?:ec(?:ond)?s?|in(?:ute)?s?|ours?|rs?|ays?)? */gi;
  if (/^-?(ago)?$/i.test(text.replace(period, '')) && /\d/.test(text)) {
    return new Date(now - sum([...text.matchAll(period)], ([, amount, unit]) => amount * millisecondsIn[unit.toLowerCase()]));
  }
  const [, date, time = '00:00'] = text.match(/^(\d{4}-\d\d-\d\d)?[ T]*(\d\d?:.+)?$/) ?? [];
  const at = new Date(`${date ?? day(now)}T${time.replace(/^\d:/, '0$&').replace(' ', '')}`);
  if (!date && at > now) at.setDate(at.getDate() - 1);
  return (date || /^\d\d?:/.test(text)) && !Number.isNaN(at.getTime()) ? at : null;
}
