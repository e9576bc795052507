// Calls to the api. Paths are relative, so that the page works behind a proxy's prefix.

const TOKEN = "surprise-stream token";

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

export function read(path, query) {
  const given = Object.entries(query).filter(([, value]) => value !== "");
  return call(`${path}?${new URLSearchParams(given)}`, {});
}

export function post(path, body) {
  return call(path, { method: "POST", body: JSON.stringify(body) });
}

async function call(url, options) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const response = await fetch(url, { ...options, headers }).catch(() => {
    throw new Error("The api cannot be reached.");
  });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail ?? `The api answered ${response.status}.`), { status: response.status });
}
