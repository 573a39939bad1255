// The way to the server, and the secret that opens it.

/** The server turned a call down. */
export class Refusal extends Error {
  /** @param {number} status @param {string} reason */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/**
 * Moves the secret out of the address bar, where a room could read it. Session storage belongs to
 * this tab and port alone, while a cookie would go to every port of the loopback address.
 */
export function takeSecret() {
  if (location.hash.length > 1) {
    sessionStorage.setItem("secret", location.hash.slice(1));
    history.replaceState(null, "", "/");
  }
}

/**
 * @template T
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<T>}
 */
async function call(path, options) {
  const secret = encodeURIComponent(sessionStorage.getItem("secret") ?? "");
  const headers = { Authorization: `Bearer ${secret}`, "Content-Type": "application/json" };
  const response = await fetch(`/api/${path}`, { ...options, headers });
  const body = await response.json();
  if (!response.ok) throw new Refusal(response.status, body.error);
  return body;
}

/**
 * @template T
 * @param {string} path
 * @returns {Promise<T>}
 */
export function get(path) {
  // The server answers even an idle wait sooner than this, so silence means that the way is cut.
  return call(path, { signal: AbortSignal.timeout(15_000) });
}

/** @param {string} path @param {object} body @returns {Promise<unknown>} */
export function post(path, body) {
  return call(path, { method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(20_000) });
}

/** The server's clock less this machine's, since the page may be at the far end of a tunnel. */
let clockSkew = 0;

/** @param {number} now */
export function setServerTime(now) {
  clockSkew = now - Date.now();
}

export function getServerTime() {
  return Math.round(Date.now() + clockSkew);
}
