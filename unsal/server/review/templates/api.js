// Requests to the server. An error's `message` can be shown to the user, and its `status` is the HTTP status.

const DISCONNECTED =
  "The server does not answer. Start 'unsal review' again and open its new URL: your edits are kept.";
const UNAUTHORISED = "The server has a new token. Open the URL that 'unsal review' has printed: your edits are kept.";

/** GET `path`, or POST `body` to it, and return the parsed response. */
export async function requestJson(path, body) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error(DISCONNECTED);
  });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({ detail: "The server has failed: see its terminal." }));
  throw Object.assign(new Error(response.status === 401 ? UNAUTHORISED : detail), { status: response.status });
}

/** `size` is "thumbnail", "view" or "detail". */
export const getPhotoUrl = (photo, size) => `api/photos/${photo.digest}/${size}.jpg`;
