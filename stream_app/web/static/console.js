// Every value from the server goes into the page as a text node, never as markup.
"use strict";

const REFRESH_MS = 2000;
const POINTS = 60;
const trends = new Map();

const byId = (id) => document.getElementById(id);
const whole = (value) => (value == null ? null : Math.round(value).toLocaleString("en"));
const fixed = (value, digits) => value?.toFixed(digits);
const percent = (value) => (value == null ? null : `${(100 * value).toFixed(1)}%`);
const time = (ms) => new Date(ms).toISOString().slice(0, 16).replace("T", " ");

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

// A column is a heading, a function of the row, and a class. One that is empty throughout is left out.
function table(rows, columns, whenEmpty) {
  if (!rows.length) return element("p", "quiet", whenEmpty);
  const shown = columns.filter(([, cell]) => rows.some((row) => cell(row) != null));
  const line = (tag, text) => element("tr", "", ...shown.map((each) => element(tag, each[2] ?? "", text(each))));
  return element(
    "table",
    "",
    element("thead", "", line("th", ([heading]) => heading)),
    element("tbody", "", ...rows.map((row) => line("td", ([, cell]) => cell(row) ?? ""))),
  );
}

async function load(path) {
  // Without the credentials that the page's own address may hold, which fetch refuses.
  const response = await fetch(new URL(path, location.origin + location.pathname));
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

function figure(label, value, text) {
  const trend = [...(trends.get(label) ?? []), value ?? 0].slice(-POINTS);
  trends.set(label, trend);
  const [svg, line] = ["svg", "polyline"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  const top = Math.max(...trend) || 1;
  svg.setAttribute("viewBox", `0 0 ${Math.max(1, trend.length - 1)} 1`);
  svg.setAttribute("preserveAspectRatio", "none");
  line.setAttribute("points", trend.map((each, step) => `${step},${1 - each / top}`).join(" "));
  svg.append(line);
  return element("div", "figure", element("span", "quiet", label), element("strong", "", text(value) ?? "–"), svg);
}

function showFigures(reports) {
  const values = (name) => reports.map((each) => each[name]).filter((value) => value != null);
  const sum = (name) => values(name).reduce((total, value) => total + value, 0);
  const extreme = (pick, name) => (values(name).length ? pick(...values(name)) : null);
  byId("figures").replaceChildren(
    figure("Events a second", sum("events_per_second"), whole),
    figure("Lists a second", sum("lists_per_second"), whole),
    figure("Lag, in records", sum("lag"), whole),
    figure("p99 latency, in ms", extreme(Math.max, "p99_ms"), whole),
    figure("Cache hit rate", extreme(Math.min, "cache_hit_rate"), percent),
  );
}

function showVersions(versions, live) {
  const arm = (row) => live[row.version]?.arms[row.version];
  const estimate = (each) => each && percent(each.value) + (each.high == null ? "" : ` ±${(100 * (each.high - each.value)).toFixed(1)}`);
  const other = (row) => Object.keys(live[row.version].arms).find((name) => name !== row.version);
  const difference = (row) => live[row.version]?.difference && `${estimate(live[row.version].difference)} on ${other(row)}`;
  const columns = [
    ["Version", (row) => row.version],
    ["Role", (row) => row.role, "short"],
    ["Made (UTC)", (row) => time(row.created_ms), "short"],
    ["Events", (row) => whole(row.events), "number"],
    ["Items", (row) => whole(row.items), "number"],
    ["Validation NDCG@10", (row) => fixed(row.metrics["ndcg@10"], 4), "number"],
    ["Live hit rate@10", (row) => estimate(arm(row)?.hit_rate), "number"],
    ["Lead", difference, "number"],
    ["Coverage", (row) => percent(arm(row)?.coverage), "number"],
    ["Fallbacks", (row) => percent(arm(row)?.fallback_share), "number"],
    ["Gate", (row) => row.gate && Object.assign(element("abbr", "", row.gate), { title: row.gate_reason })],
  ];
  byId("versions").replaceChildren(table(versions, columns, "There is no model yet."));
}

function showProcesses(workers) {
  const rows = Object.entries(workers).map(([name, report]) => ({ name, ...report }));
  const number = (heading, name) => [heading, (row) => whole(row[name]), "number"];
  const columns = [
    ["Name", (row) => row.name],
    ["Role", (row) => row.role],
    ["Serving", (row) => row.serving],
    ["Back end", (row) => row.backend],
    number("Partitions", "partitions"),
    number("Lag", "lag"),
    number("Lists/s", "lists_per_second"),
    number("p50 ms", "median_ms"),
    number("p99 ms", "p99_ms"),
  ];
  byId("workers").replaceChildren(table(rows, columns, "Nothing is running."));
}

function showRecent(userIds) {
  if (byId("recent").childElementCount || !userIds.length) return;
  const button = (userId) => Object.assign(element("button", "", userId), { type: "button", onclick: () => inspect(userId) });
  byId("recent").append(element("span", "quiet", "Lately active:"), ...userIds.map(button));
}

function showProblems(problems) {
  byId("problems").replaceChildren(...problems.map((text) => element("li", "", text)));
}

async function refresh() {
  try {
    const { status, serving, versions, live, recent_users } = await load("console/overview");
    const run = status.trainer;
    byId("serving").textContent = `Serving ${serving}`;
    byId("trainer").textContent = run ? `The trainer's run of ${time(run.started_ms)} UTC: ${run.outcome}. ${run.reason ?? ""}` : "";
    showProblems(status.problems);
    showFigures(Object.values(status.workers).filter((report) => report.role === "worker"));
    showVersions(versions, live);
    showProcesses(status.workers);
    showRecent(recent_users);
  } catch (error) {
    showProblems([`These figures are out of date: ${error.message}`]);
  }
  setTimeout(refresh, REFRESH_MS);
}

function showUser({ recommendation, attributes, events, titles }) {
  const known = new Map(titles);
  const name = (itemId) => known.get(itemId) ?? itemId;
  const profile = Object.entries(attributes).map((pair) => pair.join(" = "));
  const source = recommendation.strategy === "model" ? `model ${recommendation.model_version}` : recommendation.strategy;
  const because = (item) => item.reasons?.slice(0, 2).map((each) => `${each.type}: ${name(each.item_id)}`).join("\n");
  const history = [
    ["Time (UTC)", ([ms]) => time(ms), "short"],
    ["Event", ([, type]) => type, "short"],
    ["Item", ([, , itemId]) => name(itemId)],
  ];
  const list = [
    ["Recommended", (item) => name(item.item_id)],
    ["Score", (item) => fixed(item.score, 4), "number"],
    ...["Next", "Click", "Play", "Favourite"].map((task) => [task, (item) => percent(item[task.toLowerCase()]), "number"]),
    ["Watch", (item) => item.watch_ms && `${whole(item.watch_ms / 1000)} s`, "number"],
    ["Because of", because, "quiet lines"],
  ];
  byId("summary").textContent = [`${recommendation.user_id}: ${whole(recommendation.sequence)} events`, ...profile, `list from ${source}`].join(" · ");
  byId("history").replaceChildren(table(events, history, "Nothing is stored of this user."));
  byId("list").replaceChildren(table(recommendation.items, list, "There is nothing to recommend yet."));
  const queue = recommendation.queue.map((item) => name(item.item_id));
  byId("queue").textContent = queue.length ? `Play next: ${queue.join(" → ")}` : "";
}

async function inspect(userId) {
  byId("user").value = userId;
  try {
    const answer = await load(`console/user?${new URLSearchParams({ user: userId })}`);
    if (byId("user").value === userId) showUser(answer);
  } catch (error) {
    byId("summary").textContent = error.message;
    for (const id of ["history", "list", "queue"]) byId(id).replaceChildren();
  }
}

byId("lookup").addEventListener("submit", (event) => {
  event.preventDefault();
  inspect(byId("user").value);
});
refresh();
