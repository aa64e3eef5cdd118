// Removes sweeps, once the user has confirmed it.

import { send, sweepPath } from "./api.js";
import { byId } from "./dom.js";

/** Return whether they were removed. One that is refused does not spare the others. */
export async function removeSweeps(ids) {
  const dialog = byId("confirm");
  const which = ids.length > 5 ? `${ids.length} sweeps` : ids.join(", ");
  byId("question").textContent = `Remove ${which}, with the uploads and engines that no other sweep uses? This cannot be undone.`;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue !== "remove") return false;
  const refusals = [];
  for (const id of ids) await send("DELETE", sweepPath(id)).catch((error) => refusals.push(error));
  if (!refusals.length) return true;
  refusals[0].message = [...new Set(refusals.map((error) => error.message))].join("\n");
  throw refusals[0];
}
