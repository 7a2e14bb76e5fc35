// Draws the report. Times are microseconds since the run began. Data only ever becomes text, never markup.

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("report").textContent);
const { figures, duration } = report;

const count = (n) => n.toLocaleString("en");
const plural = (n, word) => `${count(n)} ${word}${n === 1 ? "" : "s"}`;
const span = (us) => (us >= 1e6 ? `${+(us / 1e6).toFixed(1)} s` : `${+(us / 1e3).toFixed(us < 1e4 ? 1 : 0)} ms`);
const moment = (us) => `${(us / 1e6).toFixed(2)} s`;
const nodeName = (index) => `n${index + 1}`;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("timeline").namespaceURI, tag), attributes, children);
const row = (tag, ...cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));

const STATES = {
  leader: "leader", follower: "follower", adrift: "no quorum", down: "down", paused: "paused", learner: "catching up",
  draining: "draining",
};
const ANSWERS = { ran: "ran", replayed: "replayed", conflict: "409 or 422", refused: "503 or no answer" };
const FATES = { once: "done once", rerun: "rerun", broken: "failed a check" };
const LEGEND = {
  Faults: { process: "process", network: "network", disk: "disk", load: "load", settings: "settings" },
  Nodes: STATES,
  Wait: { median: "median", longest: "longest" },
  Answers: ANSWERS,
  Hit: FATES,
};

function showSummary() {
  const verdict = report.passed ? "passed" : "failed";
  document.title = `Onceward chaos: ${verdict}`;
  fill(byId("verdict"), { class: `pill ${verdict}` }, [verdict.toUpperCase()]);
  byId("about").append(`${report.about} · seed ${report.seed} · ${span(duration)} · lease ${span(report.lease)}`);
  const { wait, effects } = figures;
  const cards = [
    ["Faults", count(figures.faults), plural(figures.leader_changes, "leader change")],
    ["Requests", count(figures.requests), plural(figures.replays, "replay")],
    ["Keys", count(figures.keys), `${plural(figures.released, "failed run")} released`],
    ["Effects", effects === null ? "not counted" : count(effects), effects === null ? "look in your API" : "rows in the ledger"],
    ["Reruns", count(figures.reruns), `after ${plural(figures.takeovers, "takeover")}`],
    ["Median wait", wait ? span(wait.median) : "none", wait ? `longest ${span(wait.longest)}` : ""],
  ];
  for (const [name, value, note] of cards) {
    byId("figures").append(html("div", {}, html("dt", {}, name), html("dd", {}, html("strong", {}, value), html("small", {}, note))));
  }
  byId("warning").hidden = figures.reruns_answered_differently === 0;
  byId("warning").append(
    `For ${plural(figures.reruns_answered_differently, "key")} the upstream answered a rerun differently, so it may `,
    "have done the work twice. Write Idempotency-Id under a unique constraint, or set on-unknown to hold.",
  );
  for (const [title, entries] of Object.entries(LEGEND)) {
    const swatches = Object.entries(entries).flatMap(([shade, name]) => [html("i", { class: shade }), name]);
    byId("legend").append(html("li", {}, html("b", {}, title), ...swatches));
  }
}

function showChecks() {
  const marks = { passed: "✓", failed: "✗", skipped: "–" };
  for (const { claim, verdict, failures, examples } of report.checks) {
    const lines = examples.map(({ key, what }) => (key === null ? what : html("a", { href: `#key-${key}` }, what)));
    if (failures > examples.length) lines.push(`and ${count(failures - examples.length)} more`);
    const list = html("ul", { class: "failed" }, ...lines.map((line) => html("li", {}, line)));
    const mark = html("b", { class: verdict, role: "img", "aria-label": verdict }, marks[verdict]);
    byId("checks").append(html("li", {}, mark, claim, verdict === "skipped" ? " (skipped)" : "", list));
  }
  for (const [what, times] of Object.entries(report.observed)) {
    byId("observed").append(html("li", {}, times > 1 ? `${what} (${count(times)} times)` : what));
  }
  for (const [index, { what, start, fired }] of report.faults.entries()) {
    const text = fired ? what : html("span", { class: "failed" }, `${what} (never fired)`);
    byId("faults").append(row("td", html("span", { class: "quiet" }, index + 1), moment(start), text));
  }
}

function describeAnswer(answer) {
  const words = { in_flight: "409 in flight", reused: "422 key reused", down: "the node is down", silence: "no answer" };
  if (!answer.response) return words[answer] ?? answer.refused ?? answer.strange;
  const { status, delivery, run } = answer.response;
  return `${status}, ${{ first: "from", unstored: "not stored, from", replay: "replay of" }[delivery]} run ${run + 1}`;
}

const fate = (hit) => (hit.has_failed ? "broken" : hit.reruns ? "rerun" : "once");
const story = (hit) => hit.aim ?? (hit.has_failed ? "it failed a check" : "a fault left its claim to be taken over");

function showHits() {
  for (const hit of report.hit) {
    const outcome = [plural(hit.runs.length, "run"), hit.wait === null ? "no result" : `result after ${span(hit.wait)}`];
    if (figures.effects !== null) outcome.splice(1, 0, plural(hit.rows, "effect"));
    const title = [html("b", {}, `key ${hit.key}`), html("span", {}, story(hit)), html("span", { class: "quiet" }, outcome.join(", "))];
    const calls = hit.calls.map(({ start, end, node, answer }, index) => {
      const runs = [...hit.runs.entries()].filter(([, run]) => run.call === index);
      const ran = runs.map(([number, { attempt, fence }]) => `run ${number + 1}: attempt ${attempt}, fence ${fence}`);
      return row("td", moment(start), nodeName(node), end > 2 ** 60 ? "never ended" : span(end - start), describeAnswer(answer), ran.join("; "));
    });
    if (hit.calls_left_out) calls.push(row("td", "", "", "", `and ${count(hit.calls_left_out)} more`, ""));
    const table = html("table", { id: `key-${hit.key}` }, row("th", "Sent", "To", "Took", "Answer", "At the upstream"), ...calls);
    byId("hit").append(html("details", {}, html("summary", {}, html("i", { class: fate(hit) }), " ", ...title), table));
  }
}

/** Puts each item in the first lane where it overlaps nothing, or else in the lane that is free soonest. */
function pack(items, lanes, extent) {
  const ends = Array(lanes).fill(-Infinity);
  return items.map((item) => {
    const [left, right] = extent(item);
    const free = ends.findIndex((end) => end <= left);
    const lane = free < 0 ? ends.indexOf(Math.min(...ends)) : free;
    ends[lane] = right + 1;
    return { item, lane, left, right };
  });
}

/** The timeline's tracks, top to bottom. Each draws itself from `y` down, and returns its height. */
class Timeline {
  shapes = [];
  labels = [];

  constructor(width) {
    this.width = width;
    let y = 22;
    for (const track of [this.faults, this.nodes, this.waits, this.answers, this.hits]) y += track.call(this, y) + 14;
    this.height = y - 8;
    this.shapes.unshift(...this.axis());
  }

  x = (us) => (Math.min(us, duration) / duration) * this.width;

  box(shade, left, right, y, height, tip) {
    const shape = { class: shade, x: left, width: Math.max(right - left, 0.6), y, height };
    return svg("rect", shape, ...(tip ? [svg("title", {}, tip)] : []));
  }

  name = (text, y) => this.labels.push(svg("text", { class: "name", x: 0, y }, text));

  level(text, y) {
    this.labels.push(svg("text", { x: 98, y: y + 4, "text-anchor": "end" }, text));
    this.shapes.push(svg("line", { x1: 0, x2: this.width, y1: y, y2: y }));
  }

  *axis() {
    const step = [0.1, 0.5, 1, 2, 5, 10, 30, 60, 300, 1800].map((s) => s * 1e6).find((us) => this.x(us) >= 70) ?? 36e8;
    for (let at = 0; this.x(at) < this.width - 40; at += step) {
      yield svg("line", { x1: this.x(at), x2: this.x(at), y1: 4, y2: this.height });
      yield svg("text", { x: this.x(at) + 4, y: 13 }, step >= 6e7 ? `${at / 6e7} min` : `${at / 1e6} s`);
    }
    for (const { kind, start, end } of report.faults) {
      yield this.box(`band ${kind}`, this.x(start), this.x(end ?? duration), 22, this.height - 22);
    }
  }

  faults(y) {
    this.name("Faults", y + 13);
    const packed = pack(report.faults, 5, ({ start, end }) => [this.x(start), Math.max(this.x(end ?? duration), this.x(start) + 2)]);
    for (const [index, { item, lane, left, right }] of packed.entries()) {
      const [top, number] = [y + lane * 20, `${index + 1}`];
      this.shapes.push(this.box(item.kind, left, right, top, 18, `${number}. ${item.what}, at ${moment(item.start)}`));
      const text = [item.what, item.what.split(",")[0], item.what.split(" ")[0], number].find((text) => text.length * 6.3 + 5 < right - left);
      if (text) this.shapes.push(svg("text", { class: "inside", x: left + 3, y: top + 13 }, text));
    }
    return Math.max(0, ...packed.map(({ lane }) => lane)) * 20 + 18;
  }

  nodes(y) {
    for (const node of [0, 1, 2]) {
      const [top, changes] = [y + node * 24, report.states.filter((change) => change.node === node && change.at < duration)];
      this.name(nodeName(node), top + 14);
      for (const [index, { at, state }] of changes.entries()) {
        const end = changes[index + 1]?.at ?? duration;
        const [left, right, word] = [this.x(at), this.x(end), STATES[state]];
        this.shapes.push(this.box(state, left, right, top, 20, `${nodeName(node)}: ${word} for ${span(end - at)}`));
        if (state !== "follower" && word.length * 6.5 + 8 < right - left) {
          this.shapes.push(svg("text", { class: "inside", x: left + 4, y: top + 14 }, word));
        }
      }
    }
    return 68;
  }

  *slices() {
    for (const [index, slice] of report.slices.entries()) {
      const at = index * report.slice_length;
      yield { slice, at, left: this.x(at), right: this.x(at + report.slice_length) };
    }
  }

  /** On a logarithmic scale from 1 ms, since a takeover takes a thousand times as long as a commit. */
  waits(y) {
    const [height, decades] = [100, Math.max(3, Math.ceil(Math.log10((figures.wait?.longest ?? 0) / 1e3)))];
    const rise = (us) => Math.max(Math.log10(us / 1e3) / decades, 0.01) * height;
    this.name("Wait", y + 12);
    for (let decade = 0; decade <= decades; decade++) this.level(span(1e3 * 10 ** decade), y + height - (decade / decades) * height);
    for (const { slice: { wait }, at, left, right } of this.slices()) {
      if (!wait) continue;
      const tip = `keys first sent at ${moment(at)} had their result after ${span(wait.median)}, at most ${span(wait.longest)}`;
      for (const part of ["longest", "median"]) {
        this.shapes.push(this.box(part, left, right, y + height - rise(wait[part]), rise(wait[part]), tip));
      }
    }
    return height + 4;
  }

  /** The tallest bars are squeezed to fit, so that the burst after an outage doesn't flatten all else. */
  answers(y) {
    const [height, kinds] = [80, Object.keys(ANSWERS)];
    const total = (slice) => kinds.reduce((sum, kind) => sum + slice[kind], 0);
    const most = report.slices.map(total).sort((a, b) => b - a)[Math.floor(report.slices.length / 40)] || 1;
    this.name("Answers", y + 24);
    this.level(`${count(Math.round((most * 1e6) / report.slice_length))}/s`, y);
    this.level("0", y + height);
    for (const { slice, at, left, right } of this.slices()) {
      let top = y + height;
      for (const kind of kinds.filter((kind) => slice[kind])) {
        const rise = (slice[kind] / Math.max(most, total(slice))) * height;
        top -= rise;
        this.shapes.push(this.box(kind, left, right, top, rise, `at ${moment(at)}: ${slice[kind]} × ${ANSWERS[kind]}`));
      }
    }
    return height;
  }

  hits(y) {
    this.name("Hit", y + 10);
    const extent = ({ calls, wait }) => {
      const start = calls[0]?.start ?? 0;
      return [this.x(start), Math.max(this.x(start + (wait ?? duration)), this.x(start) + 5)];
    };
    const packed = pack(report.hit, 6, extent);
    for (const { item, lane, left, right } of packed) {
      const bar = this.box(fate(item), left, right, y + lane * 8, 6, `key ${item.key}: ${story(item)}`);
      this.shapes.push(svg("a", { href: `#key-${item.key}` }, bar));
    }
    return Math.max(1, ...packed.map(({ lane }) => lane)) * 8 + 6;
  }
}

function draw() {
  const scroll = byId("scroll");
  const centre = (scroll.scrollLeft + scroll.clientWidth / 2) / scroll.scrollWidth;
  const { width, height, shapes, labels } = new Timeline(Math.floor(scroll.clientWidth * 2 ** byId("zoom").valueAsNumber));
  fill(byId("timeline"), { width, height }, []).replaceChildren(...shapes);
  fill(byId("labels"), { height }, []).replaceChildren(...labels);
  scroll.scrollLeft = centre * width - scroll.clientWidth / 2;
}

showSummary();
showChecks();
showHits();
draw();
byId("zoom").addEventListener("input", draw);
addEventListener("resize", draw);
