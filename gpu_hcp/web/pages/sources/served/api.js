// Calls the server. A failure is thrown as an Error whose message is meant for the user.
/** @import { Commands, Questions } from "served/replies" */

/** @typedef {URLSearchParams | Record<string, string>} Query */

const token = new URLSearchParams(location.search).get("token") ?? "";

/**
 * @param {string} route
 * @param {Query} parameters
 */
export function addressOf(route, parameters) {
  const query = new URLSearchParams(parameters);
  query.set("token", token);
  return `api/${route}?${query}`;
}

/**
 * @template {keyof Questions} Route
 * @param {Route} route
 * @param {Query} parameters
 * @returns {Promise<Questions[Route]>}
 */
export function get(route, parameters = {}) {
  return call(addressOf(route, parameters), {});
}

/**
 * @template {keyof Commands} Route
 * @param {Route} route
 * @param {File | object} content
 * @returns {Promise<Commands[Route]>}
 */
export function post(route, content) {
  const body = content instanceof File ? content : JSON.stringify(content);
  return call(addressOf(route, {}), { method: "POST", body });
}

/**
 * @param {string} address
 * @param {RequestInit} options
 */
async function call(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The server does not answer. If it has stopped, start gpu-hcp serve and open its new address.");
  });
  const isJson = response.headers.get("content-type") === "application/json";
  if (response.ok) return isJson ? response.json() : null;
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : `${error}`;
}
