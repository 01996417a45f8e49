// Chooses the page, and keeps it current.

import { credential, get, Refusal } from "./api.js";
import { el, replace, stamp } from "./dom.js";
import { fleetPage } from "./fleet.js";
import { modelsPage } from "./models.js";
import { nodePage } from "./node.js";
import { receiptsPage } from "./receipts.js";
import { noteBreakers, vendorsPage } from "./vendors.js";

// A page fills its element, and returns the function that brings it up to date.
const pages = new Map([["fleet", fleetPage], ["node", nodePage], ["vendors", vendorsPage], ["models", modelsPage], ["receipts", receiptsPage]]);
const [main, status, alerts, leave] = ["main", "#status", "#alerts", "#leave"].map((query) => document.querySelector(query));
let update, busy, again;

function signIn(problem) {
  credential.clear();
  update = undefined;
  leave.hidden = true;
  status.textContent = "";
  alerts.replaceChildren();
  const field = el("input", { id: "credential", type: "password", autocomplete: "off", required: "", size: 48 });
  const submit = (event) => {
    event.preventDefault();
    credential.set(field.value);
    show();
  };
  main.replaceChildren(el("form", { submit },
    el("h1", {}, "Sign in"),
    problem && el("p", { class: "problem", role: "alert" }, problem),
    el("p", {}, "To make a credential: ", el("code", {}, "attestgate credentials create NAME --role read-only")),
    el("label", { for: "credential" }, "Credential"), field, el("button", {}, "Sign in")));
  field.focus();
}

function showAlerts(health) {
  const lines = [
    health.database !== "ok" && `The database is ${health.database.replace("_", " ")}.`,
    ...(health.holds ?? []).map((h) => `The brake holds the eviction of ${h.nodes.length} in ${h.pool} until ${stamp(h.ends_at)}: ${h.codes.join(", ")}.`),
    ...(health.upcoming ?? []).map((n) => `${n.nodes ? `${n.nodes.length} in ${n.pool}` : "Nodes"} will fail: ${n.detail}.`),
    ...health.vendors.filter((v) => v.breaker === "open").map((v) => `The breaker of ${v.name} is open. Known hardware attests from cache.`),
  ];
  replace(alerts, lines.filter(Boolean).map((line) => el("p", {}, line)));
}

async function refresh() {
  const mine = update;
  if (!mine) return;
  if (busy) {
    again = true;
    return;
  }
  busy = true;
  try {
    const health = await get("/v1/health");
    noteBreakers(health);
    await mine(health);
    showAlerts(health);
    say(`Live${health.simulated ? " · simulated hardware" : ""}`);
  } catch (error) {
    if (error.signedOut) signIn(error.message);
    else say(error instanceof Refusal ? error.message : "The gateway does not answer, so this page is out of date.", "problem");
  }
  await new Promise((resolve) => setTimeout(resolve, mine === update ? 250 : 0));
  busy = false;
  if (again) {
    again = false;
    refresh();
  }
}

function say(text, style = "") {
  if (status.textContent !== text) status.textContent = text;
  status.className = style;
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function show() {
  if (!credential.get()) return signIn();
  const [, given, argument = ""] = location.hash.split("/");
  const name = pages.has(given) ? given : "fleet";
  for (const link of document.querySelectorAll("nav a")) {
    if (link.hash === `#/${name}`) link.setAttribute("aria-current", "page");
    else link.removeAttribute("aria-current");
  }
  const root = el("div");
  leave.hidden = false;
  main.replaceChildren(root);
  main.focus();
  update = pages.get(name)(root, decoded(argument));
  refresh();
}

leave.addEventListener("click", () => signIn());
addEventListener("hashchange", show);
const changes = new EventSource("/v1/events");
for (const kind of ["snapshot", "changed", "removed"]) changes.addEventListener(kind, refresh);
setInterval(refresh, 5000);
show();
