// Starts `unsal update`, and shows its progress and outcome.

import { requestJson } from "./api.js";
import { getElement, sleep } from "./dom.js";

const POLL_MILLISECONDS = 1000;
const VERDICT_PREFIX = "Update: "; // the other lines of the outcome are paths
const TITLES = { running: "Updating the model", finished: "Update finished", failed: "Update failed" };

/** Follow a running update, after starting one if `starts`. Return whether there was one. */
export async function followUpdate(starts) {
  let status = await requestJson("update", starts ? {} : undefined);
  if (status.state !== "running") return false;
  getElement("update").hidden = false;
  getElement("start-update").disabled = true;
  try {
    for (showStatus(status); status.state === "running"; showStatus(status)) {
      await sleep(POLL_MILLISECONDS);
      status = await requestJson("update");
    }
  } finally {
    getElement("start-update").disabled = false;
  }
  getElement("update").hidden = false;
  return true;
}

function showStatus({ state, progress, outcome }) {
  const step = progress.at(-1) ?? "Starting";
  const [, completed, total] = step.match(/ (\d+)\/(\d+) /) ?? [];
  const bar = getElement("update-bar");
  bar.hidden = state !== "running";
  if (total) Object.assign(bar, { max: total, value: completed });
  else bar.removeAttribute("value");
  getElement("update-title").textContent = TITLES[state] ?? TITLES.failed;
  const verdict = outcome.find((line) => line.startsWith(VERDICT_PREFIX))?.slice(VERDICT_PREFIX.length);
  getElement("update-step").textContent = state === "finished" ? (verdict ?? outcome.join("\n")) : step;
  getElement("update-log").textContent = [...progress, ...outcome].join("\n");
}
