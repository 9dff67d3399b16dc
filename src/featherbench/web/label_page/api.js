// Requests to the server. URLs are relative, since the app is mounted under a secret path.
import {showStopped} from "./messages.js";

export class Refused extends Error {}
export class Stopped extends Error {}

const query = fields =>
  Object.entries(fields).map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&");

async function request(url, options) {
  let response, body;
  try {
    response = await fetch(url, options);
    body = await response.text();
  } catch {
    response = null;
  }
  // A server that was started again on this port has another secret.
  const stopped = !response || response.status === 403;
  showStopped(stopped);
  if (stopped) throw new Stopped();
  if (response.ok) return JSON.parse(body);
  if (response.status === 400 && response.headers.get("Content-Type")?.includes("json")) {
    throw new Refused(JSON.parse(body).error);
  }
  throw new Error(`The server failed (HTTP ${response.status}). Its terminal may say why.`);
}

export const get = (name, fields) => request(fields ? `${name}?${query(fields)}` : name);
export const post = (name, body) =>
  request(name, {
    method: "POST",
    headers: {"Content-Type": "application/json"},
    body: JSON.stringify(body),
  });
export const photoUrl = (path, size) => `photo?${query({path, size})}`;
