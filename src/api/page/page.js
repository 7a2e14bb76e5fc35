// The status page. Everything from the server goes in as text, never as markup.

const POLL_MS = 1000;
const HISTORY = 60;
const KEYS_SHOWN = 20;

const $ = (selector) => document.querySelector(selector);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const card = (label, value, ...more) => element("li", "card", element("span", "quiet", label), value, ...more);
const row = (...cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)));

function inUnits(value, units) {
  const [size, name] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${number(value / size)} ${name}`;
}

const bytes = (value) => inUnits(value, ["B", "KiB", "MiB", "GiB", "TiB"].map((name, i) => [1024 ** i, name]));
const span = (ms) => inUnits(ms, [[1e3, "s"], [6e4, "min"], [36e5, "h"], [864e5, "d"]]);

// The token

class Unauthorized extends Error {}

/** A link carries the token in its fragment, which no server or log sees. It leaves the address bar at once. */
function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname);
}

async function call(path, body) {
  const token = sessionStorage.getItem("token");
  if (!/^[!-~]+$/.test(token)) throw new Unauthorized();
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(body ? 15000 : 4000),
  });
  if (response.status === 401) throw new Unauthorized();
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

function logIn() {
  $("#cluster").hidden = $("#health").hidden = true;
  $("#login").hidden = false;
  $("#token").focus();
}

$("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("#token").value.trim());
  $("#token").value = $("#login-error").textContent = "";
});

// The cluster

let latest;

function showHealth(tone, text) {
  Object.assign($("#health"), { hidden: false, className: `pill ${tone}`, textContent: text });
}

function showNodes({ name, leader, members, memory, dev }) {
  const processOf = (member) => dev?.nodes.find((node) => node.name === member.name);
  const isDown = (member) => member.reachable === false || processOf(member)?.pid === null;
  const down = members.filter(isDown).map((member) => member.name);
  if (!leader) showHealth("bad", "No leader: new keys are refused");
  else if (memory.capacity - memory.used < 1024) showHealth("bad", "The store is full: new keys are refused");
  else if (down.length) showHealth("warn", `Serving, without ${down.join(", ")}`);
  else showHealth("good", "Healthy");
  $("#source").textContent = dev ? "onceward dev" : `as ${name} sees it`;

  const cards = members.map((member) => {
    const process = processOf(member);
    const progress = member.lag ? `${number(member.lag)} entries behind` : member.lag === 0 ? "up to date" : "";
    const made = element(
      "li",
      `card ${isDown(member) ? "down" : member.role}`,
      element("strong", "", member.name),
      isDown(member) ? element("span", "bad", "down") : [member.role, progress].filter(Boolean).join(", "),
      element("span", "quiet", process ? `gateway ${process.gateway}, ${process.pid ? `pid ${process.pid}` : "restarting"}` : (member.address ?? "")),
    );
    made.dataset.name = member.name;
    return made;
  });
  $("#nodes").replaceChildren(...cards);
}

const GAUGES = [
  ["New claims", "/s", (delta) => delta.granted / delta.seconds],
  ["Replays", "/s", (delta) => delta.replayed / delta.seconds],
  ["Duplicates in flight", "/s", (delta) => delta.in_flight / delta.seconds],
  ["Refused", "/s", (delta) => (delta.refused + delta.unavailable) / delta.seconds],
  ["Mean commit time", " ms", (delta) => (1000 * delta.commit_seconds) / delta.commits],
];
const deltas = [];
let previous;

/** Counters are each node's own, and start again from zero when it restarts. */
function showTraffic(status) {
  const nodes = (status.dev?.nodes ?? [status]).filter((node) => node.counters);
  const now = { at: performance.now(), counters: new Map(nodes.map((node) => [node.name, node.counters])) };
  if (previous) {
    const delta = { seconds: (now.at - previous.at) / 1000 };
    for (const [name, counters] of now.counters) {
      for (const [counter, value] of Object.entries(counters)) {
        const rise = value - (previous.counters.get(name)?.[counter] ?? value);
        delta[counter] = (delta[counter] ?? 0) + Math.max(rise, 0);
      }
    }
    if (deltas.push(delta) > HISTORY) deltas.shift();
  }
  previous = now;
  $("#traffic-title").textContent = status.dev ? "Traffic" : `Traffic through ${status.name}`;
  const cards = GAUGES.map(([label, unit, read]) => {
    const values = deltas.map(read);
    const last = values.findLast(Number.isFinite);
    return card(label, element("strong", "", last === undefined ? "–" : number(last) + unit), sparkline(values));
  });
  $("#traffic").replaceChildren(...cards);
}

function sparkline(values) {
  const chart = $("#sparkline").content.firstElementChild.cloneNode(true);
  const top = Math.max(...values.filter(Number.isFinite), 1e-9);
  const points = values.map((value, i) => `${HISTORY - values.length + i + 1},${1 - (value || 0) / top}`);
  chart.firstElementChild.setAttribute("points", points.join(" "));
  return chart;
}

function showKeys({ keys, memory, disk }) {
  const count = (label, value, tone = "") => card(label, element("strong", value ? tone : "", number(value)));
  const usage = (label, { used, limit }) => {
    const meter = Object.assign(element("meter", ""), { low: 0.6, high: 0.72, optimum: 0, ariaLabel: `${label} used` });
    meter.value = used / limit || 0;
    return card(`${label}, of ${bytes(limit)}`, element("strong", "", bytes(used)), meter);
  };
  $("#keys").replaceChildren(
    count("In flight", keys.in_flight),
    count("Outcome unknown", keys.unknown, "warn"),
    count("Completed", keys.completed),
    count("Expired", keys.expired),
    usage("Memory", memory),
    usage("Disk", disk),
  );
}

async function showUnknown(total) {
  const page = total ? await call(`v1/keys?state=unknown&limit=${KEYS_SHOWN}`).catch(() => null) : { keys: [] };
  const keys = page?.keys ?? [];
  const retry = (key) => (key.held ? element("span", "warn", "is refused: the key is held") : "runs it again");
  $("#held").hidden = !keys.length;
  // The rows stay while some of their text is selected, or nobody could copy an id.
  if (getSelection().isCollapsed || !getSelection().containsNode($("#held"), true)) {
    $("#held tbody").replaceChildren(...keys.map((key) => row(key.id, key.attempt, span(key.age_ms), retry(key))));
  }
  $("#held-note").textContent = !page
    ? "They cannot be listed just now."
    : keys.length
      ? `Showing ${keys.length} of ${number(total)}. To settle one: onceward keys settle ID --release, or --complete FILE.`
      : "None.";
}

async function refresh() {
  if (!sessionStorage.getItem("token")) return $("#login").hidden && logIn();
  try {
    latest = await call("v1/status");
  } catch (error) {
    if (error instanceof Unauthorized) {
      sessionStorage.removeItem("token");
      $("#login-error").textContent = "The node does not accept that token.";
      return logIn();
    }
    $("#cluster").className = "stale";
    return showHealth("bad", "No answer from this node");
  }
  Object.assign($("#cluster"), { hidden: false, className: "" });
  $("#login").hidden = true;
  $("#playground").hidden = !latest.dev;
  showNodes(latest);
  showTraffic(latest);
  showKeys(latest);
  await showUnknown(latest.keys.unknown);
}

// What only `onceward dev` can do

let key;
let turn = -1;

function nextNode() {
  const { nodes } = latest.dev;
  turn += 1 + Math.max(0, nodes.findIndex((_, i) => nodes[(turn + 1 + i) % nodes.length].pid));
  return nodes[turn % nodes.length].name;
}

function explain({ answer, ledger }, { kill }) {
  if (!answer && kill) return ["bad", "none", "The API recorded the payment. Then kill -9, before the answer was stored."];
  if (!answer) return ["bad", "none", "The node is down. A client tries another."];
  const { status, replayed, body } = answer;
  if (replayed) return ["good", `${status} replayed`, `The stored answer, ${body.paymentId}. The API was not called.`];
  if (status === 201 && ledger[0]?.runs > 1) {
    return ["good", "201 taken over", `The lease ran out, so it ran again. The API knew the Idempotency-Id, and returned ${body.paymentId}.`];
  }
  if (status === 201) return ["good", "201 ran", `Recorded as ${body.paymentId}. The answer is on disk on a majority of nodes.`];
  if (body?.code === "idempotency_in_flight") {
    return ["warn", "409 in flight", `The dead node's claim stands until its lease ends: ${span(latest.dev.lease_ms)} here, 120 s by default. Retrying…`];
  }
  if (status === 422) return ["warn", "422 reused", "Same key, different request. Nothing ran, and nothing was overwritten."];
  return ["bad", String(status), body?.detail ?? ""];
}

/** Sends the payment under the present key, tells what came of it, and returns the status. */
async function pay(options = {}) {
  const node = options.node ?? nextNode();
  const outcome = await call("dev/pay", { ...options, node, key });
  const [tone, answer, story] = explain(outcome, options);
  const told = row(key, node, element("b", tone, answer), story);
  const rows = $("#story tbody");
  if (rows.lastChild?.textContent !== told.textContent) rows.append(told);
  $("#story").hidden = false;
  const [count, runs] = [outcome.ledger?.length ?? 0, outcome.ledger?.[0]?.runs ?? 0];
  $("#ledger").textContent = `Ledger rows for ${key}: ${count}. Times the API ran: ${runs}.`;
  return outcome.answer?.status;
}

function newKey() {
  key = `order-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;
  $("#story tbody").replaceChildren();
}

async function crash() {
  await pay({ kill: true });
  const node = nextNode();
  for (let tries = 0; tries < 60; tries++) {
    const status = await pay({ node });
    if (status !== 409 && status !== 503) break;
    await sleep(1000);
  }
}

function onClick(selector, action, { fresh = false } = {}) {
  $(selector).addEventListener("click", async () => {
    const buttons = document.querySelectorAll("#playground button");
    buttons.forEach((button) => (button.disabled = true));
    if (fresh) newKey();
    await action().catch((error) => ($("#ledger").textContent = `That failed: ${error.message}`));
    buttons.forEach((button) => (button.disabled = false));
  });
}

onClick("#send", () => pay(), { fresh: true });
onClick("#retry", () => pay());
onClick("#alter", () => pay({ amount: 999000 }));
onClick("#crash", crash, { fresh: true });

addEventListener("hashchange", takeTokenFromLink);
takeTokenFromLink();

async function watch() {
  await refresh().catch(reportError);
  setTimeout(watch, $("#login").hidden ? POLL_MS : 100);
}
watch();
