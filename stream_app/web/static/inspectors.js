// One user, and one item. What is inspected stands in the address's fragment, so a reload keeps it.

import { byId, element, fixed, linkButton, load, percent, table, time, whole } from "./elements.js";

const NOT_TASKS = new Set(["item_id", "score", "watch_ms", "reasons"]);
const latestRequest = {};

export const chosen = () => new URLSearchParams(location.hash.slice(1));

export function choose(name, value) {
  const state = chosen();
  state.set(name, value);
  location.hash = state.toString();
  if (name !== "item") inspectUser();
  if (name !== "user") inspectItem();
}

function itemCell(titles, itemId) {
  const open = () => {
    choose("item", itemId);
    byId("item").scrollIntoView({ block: "center" });
  };
  return element("span", "", linkButton(itemId, open), titles.has(itemId) ? ` ${titles.get(itemId)}` : "");
}

function source(list) {
  return list.strategy === "model" ? `model ${list.model_version}` : list.strategy;
}

function listTable(heading, list, titles) {
  const tasks = [...new Set(list.items.flatMap(Object.keys))].filter((name) => !NOT_TASKS.has(name));
  const reason = (each) => `${each.type}: ${titles.get(each.item_id) ?? each.item_id}`;
  const columns = [
    [heading, (item) => itemCell(titles, item.item_id), "wide"],
    ["Score", (item) => fixed(item.score, 4), "number"],
    ...tasks.map((task) => [task[0].toUpperCase() + task.slice(1), (item) => percent(item[task]), "number"]),
    ["Watch", (item) => item.watch_ms && `${whole(item.watch_ms / 1000)} s`, "number"],
    ["Because of", (item) => item.reasons?.map(reason).join("\n"), "quiet lines wide"],
  ];
  return table(list.items, columns, "There is nothing to recommend yet.");
}

function showUser({ recommendation, attributes, events, has_more_events, titles: pairs }) {
  const titles = new Map(pairs);
  const profile = Object.entries(attributes).map((pair) => pair.join(" = "));
  const columns = [
    ["Time (UTC)", ([ms]) => time(ms), "short"],
    ["Event", ([, type]) => type, "short"],
    ["Item", ([, , itemId]) => itemCell(titles, itemId), "wide"],
  ];
  const cut = has_more_events ? `These are the latest ${events.length} events. The command user show prints all.` : "";
  const queue = (recommendation.queue ?? []).map((item) => titles.get(item.item_id) ?? item.item_id);
  const count = `${recommendation.user_id}: ${whole(recommendation.sequence)} events`;
  byId("summary").textContent = [count, ...profile, `list from ${source(recommendation)}`].join(" · ");
  byId("history").replaceChildren(element("p", "quiet", cut), table(events, columns, "Nothing is stored of this user."));
  byId("list").replaceChildren(listTable("Recommended", recommendation, titles));
  byId("queue").textContent = queue.length ? `Play next: ${queue.join(" → ")}` : "";
}

function showItem({ item_id, record, is_withdrawn, trained_on, live_counts, related, titles }) {
  const text = ([name, value]) => (name === "embedding" ? `${value.length} numbers` : typeof value === "object" ? JSON.stringify(value) : String(value));
  const counts = Object.entries(live_counts ?? {}).map(([halfLife, users]) => `${users} (half-life ${halfLife})`);
  byId("item-summary").textContent = [
    item_id,
    is_withdrawn && "withdrawn or blocked",
    trained_on != null && `the model learned from ${whole(trained_on)} interactions`,
    counts.length ? `recent users: ${counts.join(", ")}` : "no live counts",
    `related items from ${source(related)}`,
  ].filter(Boolean).join(" · ");
  const columns = [["Field", ([name]) => name, "short"], ["Value", text, "wide"]];
  byId("record").replaceChildren(table(Object.entries(record ?? {}), columns, "This item has no record."));
  byId("related").replaceChildren(listTable("Related", related, new Map(titles)));
}

// The last answer goes at once, so that it is never taken for this one's.
async function inspect(kind, status, parts, show) {
  const id = chosen().get(kind);
  if (!id) return;
  const request = (latestRequest[kind] = {});
  byId(kind).value = id;
  byId(status).textContent = "Loading…";
  for (const part of parts) byId(part).replaceChildren();
  try {
    const answer = await load(`console/${kind}`, { [kind]: id, surface: chosen().get("surface") ?? "" });
    if (latestRequest[kind] === request) show(answer);
  } catch (error) {
    if (latestRequest[kind] === request) byId(status).textContent = error.message;
  }
}

export const inspectUser = () => inspect("user", "summary", ["history", "list", "queue"], showUser);
export const inspectItem = () => inspect("item", "item-summary", ["record", "related"], showItem);
