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

/** Takes {name, password}, {secret} or {ticket}. */
export async function signIn(credentials) {
  localStorage.setItem('session', await request('session', { method: 'POST', body: JSON.stringify(credentials) }));
}

/** Ends the session on every copy of tailrace. If tailrace does not answer, this browser forgets it all the same. */
export function signOut() {
  request('session', { method: 'DELETE' }, 3000).finally(forget).catch(() => {});
}

/** Reloads the page, so that no personal data stays in it. */
function forget() {
  localStorage.removeItem('session');
  location.reload();
}

// Another tab has signed out, or signed in as somebody else.
addEventListener('storage', ({ key }) => { if (key === 'session' || key === null) location.reload(); });

let user;

/** Returns {name, role} once loadUser has. */
export const currentUser = () => user;
export async function loadUser() { user = await get('session'); }

const roles = ['viewer', 'reviewer', 'operator'];
/** Says whether the user's role includes another. The server checks too; this only hides what it would refuse. */
export const may = (role) => roles.indexOf(user?.role) >= roles.indexOf(role);

export const get = (path, headers) => request(path, { headers });
export const post = (path, body) => request(path, { method: 'POST', body: JSON.stringify(body) });

async function request(path, options, timeout = 25_000) {
  const headers = { ...options.headers, Authorization: `Bearer ${localStorage.getItem('session')}` };
  const response = await fetch(`api/${path}`, { ...options, headers, signal: AbortSignal.timeout(timeout) })
    .catch(() => { throw new Error('tailrace does not answer'); });
  const signingIn = path === 'session' && options.method === 'POST';
  const text = await response.text();
  if (response.ok) return parse(text);
  if (!signingIn && [401, 429].includes(response.status)) forget();
  throw Object.assign(new Error(text.trim()), { status: response.status });
}
