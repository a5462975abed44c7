// Requests to the server, and the session that they carry.

/** A number that a double would change, such as a 64-bit id. It keeps the digits that the server sent. */
export class Exact {
  constructor(digits) { this.digits = digits; }
  toString() { return this.digits; }
  valueOf() { return Number(this.digits); }
  toJSON() { return JSON.rawJSON(this.digits); }
}

const parse = (text) => JSON.parse(text, (_, value, { source }) =>
  typeof value === 'number' && String(value) !== source ? new Exact(source) : value);

export const signedIn = () => localStorage.getItem('session') !== null;

/** Takes {secret} or {ticket}. */
export async function signIn(credentials) {
  localStorage.setItem('session', await request('session', { method: 'POST', body: JSON.stringify(credentials) }));
}

/** Reloads the page, so that no personal data stays in it. */
export function signOut() {
  localStorage.removeItem('session');
  location.reload();
}

export const get = (path, headers) => request(path, { headers });
export const post = (path) => request(path, { method: 'POST' });

async function request(path, options) {
  const headers = { ...options.headers, Authorization: `Bearer ${localStorage.getItem('session')}` };
  const response = await fetch(`api/${path}`, { ...options, headers, signal: AbortSignal.timeout(25_000) })
    .catch(() => { throw new Error('tailrace does not answer'); });
  const text = await response.text();
  if (response.ok) return parse(text);
  if (path !== 'session' && [401, 429].includes(response.status)) signOut();
  throw Object.assign(new Error(text.trim()), { status: response.status });
}
