// Data into elements. Users' text only ever goes into textContent.

const KEY_MOMENT = 0.7;
const CONTENT_LENGTH = 100;
const PARTS = [
  ["semantic", "semantic_novelty", "Topic"],
  ["emotional", "emotional_surprise", "Emotion"],
  ["pattern", "pattern_violation", "Sequence"],
  ["contextual", "contextual_mismatch", "Context"],
];

export const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function sized(made, share) {
  made.style.setProperty("--share", share);
  return made;
}

function pair(name, value, properties) {
  return element("div", properties, element("dt", {}, name), element("dd", {}, value));
}

function meter(name, value, largest = false) {
  return sized(pair(name, value.toFixed(2), { className: largest ? "largest" : "" }), value);
}

export function showProblem(message) {
  Object.assign(byId("problem"), { textContent: message ?? "", hidden: !message });
}

export function showOptions(id, values) {
  byId(id).replaceChildren(...values.map((value) => element("option", { value })));
}

// `all` is the same day with no threshold.
export function showOverview(day, all, filters) {
  const date = new Date(day.date).toLocaleDateString("en-GB", { dateStyle: "full", timeZone: "UTC" });
  const name = Number(filters.min_surprise) === KEY_MOMENT ? "Key moments" : `Surprise from ${filters.min_surprise}`;
  byId("title").textContent = filters.agent_id ? `${filters.agent_id}, ${date}` : date;
  byId("total").textContent = count(day.total_episodes);
  byId("selected").textContent = count(day.surprising_episodes);
  byId("rate").textContent = `${(100 * day.surprise_rate).toFixed(1)}%`;
  for (const label of document.querySelectorAll(".selected-name")) label.textContent = name;
  showTimeline(day.surprise_timeline, all.surprise_timeline);
  byId("sources").hidden = !day.surprising_episodes;
  byId("distribution").replaceChildren(...PARTS.map(([part, , label]) => meter(label, day.novelty_distribution[part])));
}

function showTimeline(chosenHours, allHours) {
  const tallest = Math.max(1, ...[...allHours, ...chosenHours].map((each) => each.count));
  const bar = (className, size) => sized(element("div", { className }), size / tallest);
  const columns = Array.from({ length: 24 }, (_, hour) => {
    const [chosen, all] = [chosenHours, allHours].map((hours) => hours.find((each) => each.hour === hour)?.count ?? 0);
    const start = `${String(hour).padStart(2, "0")}:00`;
    const summary = `${start}: ${count(chosen)} of ${count(all)} episodes`;
    const column = element("li", { title: summary, ariaLabel: summary });
    column.dataset.hour = start;
    if (chosen) column.append(element("b", {}, chosen.toLocaleString("en", { notation: "compact" })));
    if (all > chosen) column.append(bar("others", all - chosen));
    if (chosen) column.append(bar("chosen", chosen));
    return column;
  });
  byId("timeline").replaceChildren(...columns);
}

export function showSurprises(day, actions) {
  byId("surprises").replaceChildren(...day.top_surprises.map((each) => surpriseCard(each, actions)));
  byId("note").hidden = day.top_surprises.length === 0;
  byId("empty").hidden = day.top_surprises.length > 0;
  byId("empty").textContent = day.total_episodes
    ? "Nothing was that surprising on this day. Choose “Every episode” to see what came closest."
    : "No episodes on this day. Choose another, or send some with POST /memory/action.";
}

function surpriseCard(episode, actions) {
  const card = byId("surprise").content.cloneNode(true);
  const fill = (selector, textContent) => Object.assign(card.querySelector(selector), { textContent });
  const cut = [...episode.content].length === CONTENT_LENGTH;
  // Rounded down, so that 0.696 does not look like a key moment.
  fill(".score strong", (Math.floor(episode.surprise * 100 + 1e-6) / 100).toFixed(2));
  card.querySelector(".score").classList.toggle("key", episode.surprise >= KEY_MOMENT);
  fill("time", episode.time).dateTime = episode.created_at;
  fill(".agent", episode.agent_id).onclick = () => actions.chooseAgent(episode.agent_id);
  fill(".novelty", `novelty ${episode.novelty_score.toFixed(2)}`);
  fill(".content", episode.content ? episode.content + (cut ? "…" : "") : `Episode ${episode.id}, without text`);
  fill(".reason", episode.reason);
  const parts = PARTS.map(([source, part, label]) => {
    const value = episode.breakdown[part];
    return meter(label, value, value > 0 && source === episode.primary_source);
  });
  card.querySelector(".meters").append(...parts);
  wireVerdict([...card.querySelectorAll(".verdict button")], episode, actions);
  return card;
}

function wireVerdict(buttons, episode, actions) {
  const showLabel = () => {
    for (const button of buttons) button.ariaPressed = button.dataset.surprising === actions.labelOf(episode);
  };
  for (const button of buttons) {
    button.onclick = () => actions.label(episode, button.dataset.surprising === "true").then(showLabel);
  }
  showLabel();
}

export function showAgent(agent) {
  byId("agent").hidden = !agent?.recent_ticks;
  if (!agent) return;
  const signals = Object.entries(agent.signal_counts).filter(([, times]) => times);
  const covered = `its latest ${agent.recent_ticks === 1 ? "episode" : `${agent.recent_ticks} episodes`}`;
  byId("level").replaceChildren(meter("Novelty level", agent.novelty_level, true));
  byId("signals-title").textContent = signals.length ? `Signals in ${covered}:` : `No signals in ${covered}.`;
  byId("signals").replaceChildren(...signals.map(([type, times]) => pair(type.replaceAll("_", " "), count(times))));
}
