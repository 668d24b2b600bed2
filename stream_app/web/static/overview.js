// The installation's state: its figures, models, live quality, refused records and processes.

import { byId, element, fixed, percent, table, time, whole } from "./elements.js";

const POINTS = 60;
const trends = new Map();

function figure(label, value, text) {
  const trend = value == null ? [] : [...(trends.get(label) ?? []), value].slice(-POINTS);
  trends.set(label, trend);
  const [svg, line] = ["svg", "polyline"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  const top = Math.max(...trend) || 1;
  svg.setAttribute("viewBox", `0 0 ${Math.max(1, trend.length - 1)} 1`);
  svg.setAttribute("preserveAspectRatio", "none");
  line.setAttribute("points", trend.map((each, step) => `${step},${1 - each / top}`).join(" "));
  svg.append(line);
  return element("div", "figure", element("span", "quiet", label), element("strong", "", text(value) ?? "–"), svg);
}

// A figure that nobody reports is unknown, not zero.
function showFigures(reports, kafkaLag) {
  const values = (name) => reports.map((each) => each[name]).filter((value) => value != null);
  const of = (combine, name) => (values(name).length ? combine(...values(name)) : null);
  const sum = (...numbers) => numbers.reduce((total, value) => total + value, 0);
  byId("figures").replaceChildren(
    figure("Events a second", of(sum, "events_per_second"), whole),
    figure("Lists a second", of(sum, "lists_per_second"), whole),
    figure("Lag, in records", kafkaLag ?? of(sum, "lag"), whole),
    figure("p99 latency, in ms", of(Math.max, "p99_ms"), whole),
    figure("Cache hit rate", of(Math.min, "cache_hit_rate"), percent),
  );
}

function showVersions(versions) {
  const columns = [
    ["Version", (row) => row.version],
    ["Role", (row) => row.role, "short"],
    ["Made (UTC)", (row) => time(row.created_ms), "short"],
    ["Events", (row) => whole(row.events), "number"],
    ["Items", (row) => whole(row.items), "number"],
    ["Validation NDCG@10", (row) => fixed(row.metrics["ndcg@10"], 4), "number"],
    ["Gate", (row) => row.gate && Object.assign(element("abbr", "", row.gate), { title: row.gate_reason })],
  ];
  byId("versions").replaceChildren(table(versions, columns, "There is no model yet."));
}

const armName = (arm) => (arm === "trending" ? "holdout (trending)" : `version ${arm}`);

function showLiveQuality(periods) {
  const estimate = (each) => each && percent(each.value) + (each.high == null ? "" : ` ±${(100 * (each.high - each.value)).toFixed(1)}`);
  const rows = periods.flatMap(([version, period]) =>
    Object.entries(period.arms).map(([name, arm], place) => ({
      ...arm,
      name,
      span: place ? "" : `${time(period.first_ms)} to ${time(period.last_ms)}`,
      lead: name === version ? period.difference : null,
    })),
  );
  const columns = [
    ["Period (UTC)", (row) => row.span, "short"],
    ["Served by", (row) => armName(row.name), "short"],
    ["Lists", (row) => whole(row.lists), "number"],
    ["Judged", (row) => whole(row.judged), "number"],
    ["Hit rate@10", (row) => estimate(row.hit_rate), "number"],
    ["Lead on the other", (row) => estimate(row.lead), "number"],
    ["Coverage", (row) => percent(row.coverage), "number"],
    ["Fallbacks", (row) => percent(row.fallback_share), "number"],
  ];
  byId("live").replaceChildren(table(rows, columns, "No published list has been judged yet."));
}

function showSurfaces(rows) {
  const types = [...new Set(rows.flatMap((row) => Object.keys(row.events)))].filter((type) => type !== "impression");
  const count = (row, type) => {
    const rate = row.events.impression ? ` (${percent((row.events[type] ?? 0) / row.events.impression)})` : "";
    return whole(row.events[type] ?? 0) + rate;
  };
  const columns = [
    ["Surface", (row) => row.surface, "short"],
    ["Served by", (row) => (row.arm === "trending" ? row.arm : armName(row.arm)), "short"],
    ["Impressions", (row) => whole(row.events.impression ?? 0), "number"],
    ...types.map((type) => [type, (row) => count(row, type), "number"]),
  ];
  byId("surface-quality").replaceChildren(table(rows, columns, "No event has named a surface or a list yet."));
}

function showRefused(status, kafka) {
  const counts = (heading) => [
    [heading, (row) => row.name],
    ["Records", (row) => whole(row.records), "number"],
    ["Last (UTC)", (row) => time(row.last_ms), "short"],
  ];
  const letters = [
    ["Time (UTC)", (row) => time(row.timestamp), "short"],
    ["Record", (row) => row.place, "short"],
    ["Cause", (row) => row.cause, "wide"],
  ];
  const total = kafka.dead_letters == null ? "unknown, since this server has no answer from Kafka" : whole(kafka.dead_letters);
  byId("dead-letters").replaceChildren(element("p", "", `Dead letters: ${total}`), table(kafka.latest_letters, letters, ""));
  byId("skipped").replaceChildren(table(status.skipped, counts("Skipped name"), "The mapping has skipped nothing."));
  byId("ignored").replaceChildren(table(status.ignored_fields, counts("Ignored field"), "No field was ignored."));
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

function showProblems(problems) {
  byId("problems").replaceChildren(...problems.filter(Boolean).map((text) => element("li", "", text)));
}

export function showOverview({ status, serving, switching_to, versions, live, kafka }) {
  const run = status.trainer;
  document.body.classList.remove("stale");
  byId("serving").textContent = `Serving ${serving}` + (switching_to ? `, switching to ${switching_to}` : "");
  byId("trainer").textContent = run ? `The trainer's run of ${time(run.started_ms)} UTC: ${run.outcome}. ${run.reason ?? ""}` : "";
  showProblems([...status.problems, kafka.problem, status.last_refusal && `The last swap was refused by ${status.last_refusal}`]);
  showFigures(Object.values(status.workers).filter((report) => report.role === "worker"), kafka.lag);
  showVersions(versions);
  showLiveQuality(live);
  showSurfaces(status.surfaces);
  showRefused(status, kafka);
  showProcesses(status.workers);
}

export function showOutage(cause) {
  document.body.classList.add("stale");
  showProblems([`This page is out of date: ${cause}`]);
  showFigures([], null);
}
