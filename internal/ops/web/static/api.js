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

let session = localStorage.getItem('session');

export const signedIn = () => session !== null;

/** Takes {name, password}, {secret} or {ticket}. */
export async function signIn(credentials) {
  session = await request('session', { method: 'POST', body: JSON.stringify(credentials) });
  user = undefined;
  localStorage.setItem('session', session);
}

/** Ends the session on every copy of tailrace. If tailrace does not answer, this browser forgets it all the same. */
export function signOut() {
  const ending = request('session', { method: 'DELETE', keepalive: true }, 3000);
  localStorage.removeItem('session');
  startAfresh(ending);
}

/** Empties the page at once, since a reload may hang. The reload then clears the scripts' memory of personal data too. */
async function startAfresh(lastRequest) {
  session = null;
  document.getElementById('app').replaceChildren();
  await lastRequest?.catch(() => {});
  location.reload();
}

/** Notices that another tab has signed out, or signed in as somebody else. */
export function followOtherTabs() {
  if (localStorage.getItem('session') !== session) startAfresh();
}

let user;

/** Returns {name, role} once loadUser has. */
export const currentUser = () => user;
export async function loadUser() { user = await get('session'); }

const roles = ['viewer', 'reviewer', 'operator'];
/** Says whether the user's role includes another. The server checks too; this only hides what it would refuse. */
export const may = (role) => roles.indexOf(user?.role) >= roles.indexOf(role);

export const get = (path, headers) => request(path, { headers });
export const post = (path, body) => request(path, { method: 'POST', body: JSON.stringify(body) });

const silence = (detail = '') => new Error(`tailrace does not answer${detail}`);

/** Throws an error that has a status only if tailrace itself has answered. A proxy answers in its place with a page, or with nothing. */
async function request(path, options, timeout = 25_000) {
  const sent = session;
  const headers = { ...options.headers, Authorization: `Bearer ${sent}` };
  const [response, text] = await fetch(`api/${path}`, { ...options, headers, signal: AbortSignal.timeout(timeout) })
    .then(async (arrived) => [arrived, await arrived.text()])
    .catch(() => { throw silence(); });
  const type = response.headers.get('Content-Type') ?? '';
  if (response.ok && type.startsWith('application/json')) return parse(text);
  if (!type.startsWith('text/plain') || [502, 504].includes(response.status)) throw silence(` (a proxy says ${response.status})`);
  const signingIn = path === 'session' && options.method === 'POST';
  if (!signingIn && [401, 429].includes(response.status) && signedIn() && sent === localStorage.getItem('session')) {
    localStorage.removeItem('session');
    startAfresh();
  }
  throw Object.assign(new Error(text.trim()), { status: response.status });
}
