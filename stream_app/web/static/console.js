import { byId, element, linkButton, load } from "./elements.js";
import { choose, chosen, inspectItem, inspectUser } from "./inspectors.js";
import { showOutage, showOverview } from "./overview.js";

const REFRESH_MS = 2000;

// Only a change rebuilds a control, so that a refresh takes nothing from under the pointer.
function fill(id, values, build) {
  const key = JSON.stringify(values);
  if (byId(id).dataset.values === key) return;
  byId(id).dataset.values = key;
  byId(id).replaceChildren(...build(values));
}

function recentUsers(userIds) {
  const buttons = userIds.map((userId) => linkButton(userId, () => choose("user", userId)));
  return buttons.length ? [element("span", "quiet", "Lately active:"), ...buttons] : [];
}

function surfaceOptions(names) {
  return names.map((name) => new Option(name, name, false, name === chosen().get("surface")));
}

async function refresh() {
  try {
    const overview = await load("console/overview");
    showOverview(overview);
    fill("recent", overview.recent_users, recentUsers);
    fill("surface", overview.surfaces, surfaceOptions);
  } catch (error) {
    showOutage(error.message);
  }
  setTimeout(refresh, REFRESH_MS);
}

for (const kind of ["user", "item"]) {
  byId(kind).form.addEventListener("submit", (event) => {
    event.preventDefault();
    choose(kind, byId(kind).value);
  });
}
byId("surface").addEventListener("change", () => choose("surface", byId("surface").value));
refresh();
inspectUser();
inspectItem();
