// The filters live in the address, so that a view can be linked to.

import { post, read, token } from "./requests.js";
import { byId, showAgent, showOptions, showOverview, showProblem, showSurprises } from "./views.js";

const REFRESH_MS = 5000;
const DAY_MS = 86_400_000;
const SHORT_LIST = 10;
const LONG_LIST = 100;
const DEFAULTS = {
  date: "today",
  agent_id: "",
  min_surprise: "0.7",
  tenant: "",
  tz: Intl.DateTimeFormat().resolvedOptions().timeZone,
};

const fields = byId("filters").elements;
let limit = SHORT_LIST;
let latestLoad = 0;
let loading = false;
let loadFailed = false;
// What each part of the page was last drawn from. Drawing it again would take the reader's focus.
let drawn = {};

function currentFilters() {
  const given = new URLSearchParams(location.search);
  return Object.fromEntries(Object.entries(DEFAULTS).map(([name, unset]) => [name, given.get(name) || unset]));
}

function choose(changes, record = "pushState") {
  const chosen = Object.entries({ ...currentFilters(), ...changes });
  const query = String(new URLSearchParams(chosen.filter(([name, value]) => value && value !== DEFAULTS[name])));
  history[record](null, "", query ? `?${query}` : location.pathname);
  return open();
}

function open() {
  for (const [name, value] of Object.entries(currentFilters())) {
    // A date input takes no word such as "today"; the answer will say which day that is.
    if (fields[name].value !== value && (name !== "date" || /^\d/.test(value))) fields[name].value = value;
  }
  limit = SHORT_LIST;
  drawn = {};
  return load();
}

async function load() {
  const ticket = ++latestLoad;
  const filters = currentFilters();
  const { tenant, date, tz, agent_id } = filters;
  loading = true;
  const [answers, error] = await Promise.all([
    read("memory/surprises", { ...filters, limit }),
    read("memory/surprises", { ...filters, min_surprise: 0, limit: 0 }),
    read("agents", { tenant, date, tz }),
    agent_id ? read(`agents/${encodeURIComponent(agent_id)}/novelty`, { tenant }) : null,
  ]).then((answers) => [answers], (error) => [null, error]);
  if (ticket !== latestLoad) return;
  loading = false;
  if (error) fail(error);
  else show(filters, ...answers);
}

function show(filters, day, all, { agents }, agent) {
  if (loadFailed) showProblem(null);
  loadFailed = false;
  showSignIn(false);
  byId("day").hidden = false;
  byId("more").hidden = limit === LONG_LIST || day.surprising_episodes <= limit;
  Object.assign(fields.tenant, { disabled: Boolean(token.get()), placeholder: token.get() ? day.tenant : "default" });
  draw("date", day.date, () => (fields.date.value = day.date));
  draw("agents", agents, () => showOptions("agents", agents));
  draw("overview", [day, all], () => showOverview(day, all, filters));
  draw("list", [day.top_surprises, day.total_episodes > 0], () => showSurprises(day, actionsFor(day.tenant)));
  draw("agent", agent, () => showAgent(agent));
}

function draw(part, data, how) {
  const now = JSON.stringify(data);
  if (drawn[part] !== now) how();
  drawn[part] = now;
}

function fail(error) {
  const needsToken = error.status === 401;
  loadFailed = true;
  showProblem(needsToken ? token.get() && "That token is not known." : error.message);
  if (needsToken) token.forget();
  showSignIn(needsToken);
  // Through an outage the last answer stays, unless it was to other filters.
  if (needsToken || !drawn.overview) byId("day").hidden = true;
}

function showSignIn(shown) {
  byId("sign-in").hidden = !shown;
  byId("filters").hidden = shown;
  byId("sign-out").hidden = !token.get();
  if (shown) byId("token").focus();
}

function actionsFor(tenant) {
  const key = ({ agent_id, id }) => JSON.stringify([tenant, agent_id, id]);
  return {
    chooseAgent: (agent_id) => choose({ agent_id }),
    labelOf: (episode) => sessionStorage.getItem(key(episode)),
    async label(episode, surprising) {
      try {
        await post("memory/feedback", { id: episode.id, agent_id: episode.agent_id, tenant, surprising });
        sessionStorage.setItem(key(episode), surprising);
        showProblem(null);
      } catch (error) {
        showProblem(`Your answer was not saved: ${error.message}`);
      }
    },
  };
}

function step(days) {
  if (!fields.date.value) return;
  choose({ date: new Date(Date.parse(fields.date.value) + days * DAY_MS).toISOString().slice(0, 10) });
}

byId("filters").onsubmit = (event) => event.preventDefault();
byId("filters").onchange = ({ target }) => {
  // A date input also reports a year that is half typed.
  if (target.validity.valid) choose({ [target.name]: target.value });
};
// The button that clears a search field sends no change event.
fields.agent_id.oninput = ({ target }) => target.value || choose({ agent_id: "" });
byId("earlier").onclick = () => step(-1);
byId("later").onclick = () => step(1);
byId("more").onclick = () => {
  limit = LONG_LIST;
  load();
};
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  // A header cannot carry anything else.
  token.set(byId("token").value.trim().replace(/[^!-~]/g, "?"));
  byId("token").value = "";
  choose({ tenant: "" }, "replaceState");
};
byId("sign-out").onclick = () => {
  sessionStorage.clear();
  location.reload();
};
window.onpopstate = open;

showOptions("zones", ["UTC", ...Intl.supportedValuesOf("timeZone")]);
open();
setInterval(() => document.hidden || loading || !byId("sign-in").hidden || load(), REFRESH_MS);
