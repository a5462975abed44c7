// Data from the server, which knows how old it is. Pages get all their data this way, so that none shows old data as current.

/** How late an answer may be before the one on the screen counts as out of date, in milliseconds. */
const patience = 6000;

/** The server's "not yet": it has begun a long search, and goes on with it when it is asked again. */
export const unfinished = (error) => error?.status === 202;

export class Remote {
  /** The last answer. It outlasts an outage, so that a half-made correction is not lost, but not a refusal. */
  value;
  error;
  loadedAt;
  #dueAt = 0;
  #request = null;
  #fetch;
  #every;
  #onload;

  /** fetch is called again `every` milliseconds after it has answered, and onload after each answer or failure. */
  constructor(fetch, every, onload) { [this.#fetch, this.#every, this.#onload] = [fetch, every, onload]; }

  /** Asks now, with another function than the usual one if that is given. A later call overtakes an earlier one. */
  async load(fetch = this.#fetch) {
    this.#dueAt = Math.min(this.#dueAt, Date.now());
    const [request, askedAt] = [fetch(), Date.now()];
    this.#request = request;
    const [value, error] = await request.then((answer) => [answer], (failed) => [undefined, failed]);
    if (request !== this.#request) return;
    [this.#request, this.error] = [null, error];
    // An answer is as old as its question: the computer may have slept in between.
    if (!error || error.status < 500) [this.value, this.loadedAt, this.#dueAt] = [value, askedAt, askedAt + (unfinished(error) ? 0 : this.#every)];
    this.#onload();
  }

  /** Asks again if it is time to, or if the last try met an outage. */
  refresh() { if (!this.#request && Date.now() >= this.#dueAt) this.load(); }

  /** Ignores the answer that is on its way. */
  cancel() { this.#request = null; }

  get outdated() { return this.value !== undefined && (Boolean(this.error) || Date.now() - this.#dueAt > patience); }
}
