// Requests to the console, with its errors in words.

class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.isPassing = !status || status >= 500;
    this.isRefusedEdit = status === 422;
  }
}

export async function request(url, options = {}) {
  const answer = await fetch(url, { redirect: "manual", ...options }).catch(() => null);
  if (!answer) throw new RequestError("there is no connection to the service");
  if (answer.ok || answer.type === "opaqueredirect") return answer;
  // The sign-in page leads back here, and the draft is kept meanwhile.
  if (answer.status === 401) location.reload();
  const body = await answer.json().catch(() => ({}));
  throw new RequestError(body.detail ?? `the service answered ${answer.status}`, answer.status);
}

export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

export function sentence(text) {
  return `${text[0].toUpperCase()}${text.slice(1)}.`;
}
