// Looks a receipt up, and draws the chain of a request that was split.

import { get } from "./api.js";
import { badge, code, el, facts, nodeLink, replace, stamp } from "./dom.js";

const answer = (holds, text) => badge(holds ? "admitted" : "denied", holds ? text : `not ${text}`);

function record({ content: r, logged, index }, size) {
  const tokens = r.receipt && `${r.receipt.prompt_tokens ?? "unknown"} in, ${r.receipt.output_tokens ?? "unknown"} out`;
  return facts([
    ["Node", [nodeLink(r.node), ` (${r.jurisdiction}, ${r.state})`]],
    ["Model", r.model],
    ["Weights", r.weights_digest && code(r.weights_digest)],
    ["Started", stamp(r.start_ns / 1e6)],
    ["Took", `${Math.round((r.end_ns - r.start_ns) / 1e6)} ms`],
    ["Outcome", r.receipt?.outcome ?? r.anchor?.phase],
    ["Tokens", tokens],
    ["In the ledger", `entry ${index} of ${size}${logged.late ? ", late" : ""}`],
  ]);
}

const chain = (c) => el("section", {},
  el("h2", {}, "Chain", answer(c.complete, "complete"), answer(c.attested, "attested"), answer(c.in_jurisdiction, "in its jurisdictions")),
  el("ol", { class: "chain" }, c.steps.map((step) => el("li", {},
    el("strong", {}, step.phase), nodeLink(step.node), el("span", {}, `${step.jurisdiction}, ${step.attested ? "attested" : "declared"}`),
    el("span", { class: "quiet" }, step.transfer ? `${step.transfer.end}, by ${step.basis}` : `by ${step.basis}`)))));

async function lookUp(id) {
  const path = `/v1/admin/ledger/receipts/${encodeURIComponent(id)}`;
  const [found, lineage] = await Promise.all([get(path), get(`${path}/lineage`)]);
  const verdicts = { pass: ["admitted", "Its signatures and the hardware's evidence verify"], fail: ["denied", "It does not verify"], unknown: ["degraded", "It cannot be judged"] };
  return [
    el("p", {}, badge(...verdicts[lineage.result])),
    el("ul", {}, lineage.findings.map((finding) => el("li", { class: "long" }, finding))),
    found.records.map((r) => record(r, found.checkpoint.size)),
    lineage.chains.map(chain),
    lineage.chains.length === 0 && el("p", { class: "quiet" }, "This request was not split."),
    el("p", { class: "quiet" }, "This is the gateway's word. An auditor checks an export for themselves."),
  ];
}

export function receiptsPage(root, id) {
  const field = el("input", { id: "receipt", value: id, size: 40, required: "", autocomplete: "off" });
  const submit = (event) => {
    event.preventDefault();
    location.hash = `#/receipts/${encodeURIComponent(field.value.trim())}`;
  };
  const body = el("div");
  root.append(el("h1", {}, "Receipts"),
    el("form", { submit }, el("label", { for: "receipt" }, "The id in the header Attestgate-Receipt"), field, el("button", {}, "Look up")), body);
  let found = !id;
  return async () => {
    if (found) return;
    try {
      replace(body, await lookUp(id));
      found = true;
    } catch (error) {
      if (error.signedOut) throw error;
      replace(body, el("p", { class: "problem" }, error.message));
    }
  };
}
