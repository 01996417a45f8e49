// Charts of the breakers, of when collateral expires, and of attestation latency.

import { get } from "./api.js";
import { badge, el, replace, span, stamp, svg, table } from "./dom.js";

const [width, left, right] = [960, 130, 20];
const breakerWindow = 10 * 60e3;
const latencyWindow = 30 * 60e3;
const colours = { closed: "admitted", "half-open": "degraded", open: "denied" };
let seen = [];

// The gateway keeps no history of its breakers, so this tab does.
export function noteBreakers(health) {
  const at = Date.parse(health.time);
  seen = [...seen.filter((sample) => at - sample.at < breakerWindow), { at, vendors: health.vendors }];
}

const chart = (label, height, ...children) => svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label }, ...children);
const label = (x, y, text, anchor = "end") => svg("text", { x, y, "text-anchor": anchor }, text);
const scale = (now, window) => (at) => left + (width - left - right) * Math.max(0, 1 - (now - at) / window);

const timeAxis = (y, window) =>
  [label(left, y, `${span(window / 1e3)} ago`, "start"), label(width - right, y, "now")];

function breakers(health) {
  if (health.vendors.length === 0) return el("p", { class: "quiet" }, "This gateway calls no vendor.");
  const now = Date.parse(health.time);
  const x = scale(now + 5000, breakerWindow);
  const height = 24 * health.vendors.length;
  return [
    el("p", {}, health.vendors.map((v) => badge(colours[v.breaker], `${v.name}: ${v.breaker}`))),
    chart("The breakers since this tab was opened", height + 20, timeAxis(height + 14, breakerWindow),
      health.vendors.map((vendor, row) => [
        label(left - 8, 24 * row + 15, vendor.name),
        svg("rect", { class: "track", x: left, y: 24 * row + 2, width: width - left - right, height: 18 }),
        seen.map((sample, i) => svg("rect", {
          class: colours[sample.vendors[row]?.breaker], x: x(sample.at), y: 24 * row + 2, height: 18,
          width: x(Math.min(seen[i + 1]?.at ?? Infinity, sample.at + 10e3, now + 5000)) - x(sample.at),
        })),
      ])),
  ];
}

function expiry(items, now) {
  const [hour, day] = [3600e3, 86400e3];
  const ranges = [["past due", 0, "denied"], ["within an hour", hour, "degraded"], ["within a day", day, "pending"], ["within a week", 7 * day, "admitted"], ["later", Infinity, "admitted"]];
  const dated = items.filter((item) => item.in_use && item.expires_at);
  const counts = ranges.map(() => 0);
  for (const item of dated) counts[ranges.findIndex(([, limit]) => Date.parse(item.expires_at) - now <= limit)]++;
  const unit = (width - left - 80) / Math.max(1, ...counts);
  return [
    chart(`Items by their next update: ${ranges.map(([name], i) => `${counts[i]} ${name}`).join(", ")}`, 24 * ranges.length,
      ranges.map(([name, , colour], i) => [
        label(left - 8, 24 * i + 15, name),
        svg("rect", { class: colour, x: left, y: 24 * i + 2, width: counts[i] * unit, height: 18 }),
        label(left + counts[i] * unit + 6, 24 * i + 15, String(counts[i]), "start"),
      ])),
    table(["First to be updated", "By", "Last error"], dated.slice(0, 5).map((item) => [el("span", { class: "long" }, item.what), stamp(item.expires_at), item.error ?? ""]), "No collateral is in use."),
  ];
}

function latency(steps, now) {
  if (steps.length === 0) return el("p", { class: "quiet" }, "This gateway has answered no attestation in half an hour.");
  const [x, top] = [scale(now, latencyWindow), Math.max(1, ...steps.map((step) => step.max_ms))];
  const y = (ms) => 150 - 140 * ms / top;
  const last = steps.at(-1);
  return [
    el("p", {}, `The last ${last.count} took a median of ${last.median_ms} ms, and at most ${last.max_ms} ms. Dots are medians of ten seconds, and lines reach the slowest.`),
    chart("Attestation latency", 175, timeAxis(170, latencyWindow),
      [0, top / 2, top].map((ms) => [label(left - 8, y(ms) + 4, `${Math.round(ms)} ms`), svg("line", { class: "rule", x1: left, x2: width - right, y1: y(ms), y2: y(ms) })]),
      steps.map((step) => {
        const at = x(Date.parse(step.at));
        return [svg("line", { class: "range", x1: at, x2: at, y1: y(step.median_ms), y2: y(step.max_ms) }), svg("circle", { class: "dot", cx: at, cy: y(step.median_ms), r: 3 })];
      })),
  ];
}

export function vendorsPage(root) {
  const body = el("div");
  root.append(el("h1", {}, "Vendors and latency"), body);
  return async (health) => {
    const [items, steps] = await Promise.all([get("/v1/admin/collateral"), get("/v1/admin/latency")]);
    const now = Date.parse(health.time);
    replace(body,
      el("section", {}, el("h2", {}, "Breakers"), breakers(health)),
      el("section", {}, el("h2", {}, "Collateral by its next update"), expiry(items, now)),
      el("section", {}, el("h2", {}, "Attestation latency"), latency(steps, now)));
  };
}
