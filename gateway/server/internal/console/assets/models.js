// The sealed models.

import { get } from "./api.js";
import { badge, code, el, replace, stamp, table } from "./dom.js";

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const ref = (model) => (model ? `${model.name}@${model.version}` : "");

export function modelsPage(root) {
  const body = el("div");
  root.append(el("h1", {}, "Models"), body);
  return async () => replace(body, table(["Model", "State", "Files", "Size", "Parent", "Sealed", "Digest"],
    (await get("/v1/admin/models")).map((m) => [
      ref(m), m.revoked_at ? badge("denied", "revoked") : badge("admitted", "in use"), String(m.files), size(m.bytes), ref(m.parent), stamp(m.created_at), code(m.digest),
    ]), "No model has been sealed."));
}
