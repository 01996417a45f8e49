// The credential stays in this tab, and goes only to this gateway.

export const credential = {
  get: () => sessionStorage.getItem("credential"),
  set: (text) => sessionStorage.setItem("credential", text.replace(/[^!-~]/g, "")),
  clear: () => sessionStorage.removeItem("credential"),
};

export class Refusal extends Error {
  constructor(status, problem) {
    super(problem.detail ?? `The gateway answered HTTP ${status}.`);
    this.signedOut = status === 401 || problem.code === "wrong_role";
  }
}

export async function get(path) {
  const response = await fetch(path, { headers: { Authorization: `Bearer ${credential.get()}` }, signal: AbortSignal.timeout(20000) });
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Refusal(response.status, body);
  return body;
}
