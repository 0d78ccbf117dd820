// Talks to the daemon.

const POLL_MS = 1000;

// A list repeats its parameter. A value that is absent or empty leaves it out.
export function url(path, parameters = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) {
    if (value != null && value !== "") for (const item of [value].flat()) query.append(name, item);
  }
  return String(query) ? `${path}?${query}` : path;
}

export async function request(path, parameters) {
  let response;
  try {
    // From the origin, since fetch refuses a page's address that holds a password.
    response = await fetch(location.origin + url(path, parameters));
  } catch {
    throw new Error("The daemon does not answer.");
  }
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  throw new Error(answer.error ?? `The daemon answered ${response.status} ${response.statusText}.`);
}

export const get = async (path, parameters) => (await request(path, parameters)).json();

export const getTrace = (name) => get(`/api/v1/traces/${encodeURIComponent(name)}`);

// Runs `step` now, and then every second while the page is in sight, until it returns false.
export async function poll(step) {
  const outage = document.querySelector("#outage");
  async function again() {
    try {
      const going = document.hidden || (await step()) !== false;
      outage.hidden = true;
      if (!going) return;
    } catch (error) {
      const text = `What is shown is out of date. Still trying: ${error.message}`;
      if (outage.textContent !== text) outage.textContent = text;
      outage.hidden = false;
    }
    setTimeout(again, POLL_MS);
  }
  if ((await step()) !== false) setTimeout(again, POLL_MS);
}
