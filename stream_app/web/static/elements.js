// Every value from the server goes into the page as a text node, never as markup.

const ANSWER_MS = 5000;

export const byId = (id) => document.getElementById(id);
export const whole = (value) => (value == null ? null : Math.round(value).toLocaleString("en"));
export const fixed = (value, digits) => value?.toFixed(digits);
export const percent = (value) => (value == null ? null : `${(100 * value).toFixed(1)}%`);
export const time = (ms) => (ms == null ? null : new Date(ms).toISOString().slice(0, 16).replace("T", " "));

export function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

export function linkButton(text, onclick) {
  return Object.assign(element("button", "link", text), { type: "button", onclick });
}

// A column is a heading, a function of the row, and a class. One that is empty throughout is left out.
export function table(rows, columns, whenEmpty) {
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

export async function load(path, parameters = {}) {
  // Without the credentials that the page's own address may hold, which fetch refuses.
  const address = new URL(`${path}?${new URLSearchParams(parameters)}`, location.origin + location.pathname);
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(ANSWER_MS) });
    const body = await response.json();
    if (!response.ok) throw new Error(body.error);
    return body;
  } catch (error) {
    throw error.name === "TimeoutError" ? new Error(`the server gave no answer in ${ANSWER_MS / 1000} s`) : error;
  }
}
