// Builds the page. Whatever is not a DOM node becomes text, never markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== undefined && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child !== undefined && child !== null && child !== false));
  return node;
}

export const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function table(headings, rows, whenEmpty = "None.") {
  if (rows.length === 0) return el("p", { class: "quiet" }, whenEmpty);
  return el("table", {},
    el("thead", {}, el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)))),
    el("tbody", {}, rows.map((row) => el("tr", {}, row.map((cell) => el("td", {}, cell))))));
}

export const facts = (pairs) =>
  el("dl", {}, pairs.filter(([, value]) => value).map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));

export const code = (text) => el("code", {}, text ?? "");

export const nodeLink = (name) => el("a", { href: `#/node/${encodeURIComponent(name)}`, "data-key": `link ${name}` }, name);

// A sign goes with each colour.
export const signs = { admitted: "✓", degraded: "!", pending: "?", draining: "↓", expired: "–", denied: "✕" };

export const badge = (state, text = state) => el("span", { class: `badge ${state}` }, `${signs[state] ?? ""} ${text}`);

export function span(seconds) {
  const size = Math.abs(seconds);
  for (const [unit, length] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (size >= 2 * length) return `${Math.round(size / length)} ${unit}`;
  }
  return `${Math.round(size)} s`;
}

export const stamp = (time) => (time ? `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC` : "");

// Replaces a node's content, and leaves the keyboard where it was.
export function replace(parent, ...children) {
  const next = el("div", {}, ...children);
  if (parent.childElementCount === 1 && parent.firstElementChild.isEqualNode(next)) return;
  const key = parent.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  parent.replaceChildren(next);
  if (key) [...parent.querySelectorAll("[data-key]")].find((node) => node.dataset.key === key)?.focus({ preventScroll: true });
}
