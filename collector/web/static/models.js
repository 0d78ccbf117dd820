// One model over time: its latency by build and device, with regressions marked.

import { COLOURS, chart, legend, linearScale } from "./chart.js";
import { add, badge, card, field, h, heading, link, meanwhile, muted, submit, svg, table } from "./dom.js";
import { count, moment, number, plural, time, timeUnit } from "./format.js";
import { get, url } from "./net.js";
import { deviceLink, diffUrl, traceLink, welcome } from "./parts.js";

const LISTED_TRACES = 1000;
const CHARTED_TRACES = 300;
const BATCH_TRACES = 20;
const SLOWDOWN = 0.1;
const MIN_INFERENCES = 5;

export async function show(main, query) {
  const tag = query.get("tag")?.trim().replace(/\s*=\s*/, "=");
  const by = query.get("by")?.trim() || "build";
  add(main, heading(tag ? `${tag.replace(/^model=/, "")} over time` : "Models"), h("form", {},
    field("Model", h("input", { name: "tag", value: tag, placeholder: "model=mv2", required: true })),
    field("Tag that names the build", h("input", { name: "by", value: by })),
    submit("Show")));
  if (!tag) return add(main, await listing());

  const search = { tag: tag.includes("=") ? tag : `model=${tag}`, limit: CHARTED_TRACES };
  const { traces, next } = await get("/api/v1/traces", search);
  if (!traces.length) return add(main, muted(`No trace has the tag ${search.tag}.`));
  for (let done = 0; done < traces.length; done += BATCH_TRACES) {
    const batch = traces.slice(done, done + BATCH_TRACES);
    const asked = get("/ui/latencies", { trace: batch.map((trace) => trace.id) });
    const rows = await meanwhile(main, `Decoding… ${done} of ${traces.length} traces`, asked)
      .catch((error) => Object.fromEntries(batch.map(({ id }) => [id, { problem: error.message }])));
    for (const trace of batch) Object.assign(trace, rows[trace.id]);
  }
  const unread = traces.filter((trace) => trace.problem);
  const { builds, series } = arrange(traces.filter((trace) => !trace.problem).reverse(), by);
  return add(main,
    builds.length > 0 && [latencyChart(builds, series, by), pointTable(series)],
    next && muted(`These are the newest ${CHARTED_TRACES} traces.`),
    unread.length > 0 && card("Left out", null,
      table([["Trace", (trace) => traceLink(trace.id)], ["Why", (trace) => trace.problem]], unread, 5)));
}

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(key(item)) ?? groups.set(key(item), []).get(key(item))).push(item);
  return groups;
}

async function listing() {
  const { traces, next } = await get("/api/v1/traces", { limit: LISTED_TRACES });
  if (!traces.length) return welcome();
  const models = [...groupBy(traces.filter((trace) => trace.tags.model != null), (trace) => trace.tags.model)];
  if (!models.length) return muted("Push traces with ", h("code", {}, "--tag model=NAME --tag build=N"), " to chart them here.");
  const distinct = (values) => count(new Set(values.filter((value) => value != null)).size);
  return card(next ? `In the newest ${count(LISTED_TRACES)} traces` : "In this store", null, table([
    ["Model", ([name]) => link(url("/models", { tag: `model=${name}` }), name)],
    [">Builds", ([, found]) => distinct(found.map((trace) => trace.tags.build))],
    [">Devices", ([, found]) => distinct(found.map((trace) => trace.device))],
    [">Traces", ([, found]) => count(found.length)],
    [">Newest", ([, found]) => moment(found[0].received_ns)],
  ], models));
}

// Builds go by number if all are numbers or versions, and otherwise as they first arrived.
function arrange(traces, by) {
  const build = (trace) => (Object.hasOwn(trace.tags, by) ? trace.tags[by] : moment(trace.received_ns));
  const builds = [...new Set(traces.map(build))];
  if (builds.every((name) => /^v?\d+(\.\d+)*$/i.test(name))) builds.sort(new Intl.Collator("en", { numeric: true }).compare);
  const devices = [...groupBy(traces, (trace) => trace.device)].sort(([a], [b]) => a.localeCompare(b));
  const series = devices.map(([device, own], index) => {
    // Of several traces of one build, the one with the middle latency stands for them.
    const points = [...groupBy(own, build)].map(([name, alike]) => {
      const typical = alike.sort((a, b) => a.median_s - b.median_s)[alike.length >> 1];
      return { ...typical, build: name, place: builds.indexOf(name), traces: alike.length };
    }).sort((a, b) => a.place - b.place);
    points.slice(1).forEach((point, before) => {
      const previous = points[before];
      Object.assign(point, { previous, ratio: point.median_s / previous.median_s, regressed: regressed(previous, point) });
    });
    return { device, points, colour: `c${index % COLOURS}` };
  });
  return { builds, series };
}

const judged = (before, after) => Math.min(before.count, after.count) >= MIN_INFERENCES;

// The rule by which a comparison calls a method slower, so that the two views agree.
const regressed = (before, after) =>
  judged(before, after) &&
  after.median_s - before.median_s > Math.max(SLOWDOWN * before.median_s, before.spread_s + after.spread_s);

const target = (point) => (point.previous ? diffUrl(point.previous.id, point.id) : `/traces/${point.id}`);

function latencyChart(builds, series, by) {
  const most = Math.max(...series.flatMap(({ points }) => points.map((point) => point.median_s)));
  const middle = (place) => (place + 0.5) / builds.length;
  const [unit, perSecond] = timeUnit(most);
  const picture = chart(`Median inference time by ${by} and device`, 300);
  picture.draw({
    scale: linearScale(most, 1 / perSecond),
    tickText: (seconds) => `${number(seconds * perSecond)} ${unit}`,
    labels: builds.map((name, place) => [middle(place), name.length > 20 ? `${name.slice(0, 19)}…` : name]),
    marks: ({ x, y, width }) => series.map(({ device, points, colour }, index) => {
      // Devices stand a little apart, or those with equal times would hide each other.
      const aside = (index - (series.length - 1) / 2) * Math.min(14, (0.4 * width) / builds.length / series.length);
      const at = (point) => ({ cx: x(middle(point.place)) + aside, cy: y(point.median_s) });
      return [
        svg("polyline", { class: `line ${colour}`, points: points.map((point) => Object.values(at(point))).join(" ") }),
        points.map((point) => svg("a", { href: target(point), tabindex: -1 },
          svg("title", {}, `${device}, ${point.build}: ${time(point.median_s)}`),
          point.regressed && svg("circle", { class: "regression", r: 9, ...at(point) }),
          svg("circle", { class: `dot ${colour}`, r: 4.5, ...at(point) }))),
      ];
    }),
  });
  const steps = series.flatMap(({ points }) => points.filter((point) => point.previous && judged(point.previous, point)));
  const regressions = steps.filter((point) => point.regressed).length;
  let verdict = badge(`not judged: that takes two builds of ${MIN_INFERENCES} inferences on one device`);
  if (regressions) verdict = badge(plural(regressions, "regression"), "bad");
  else if (steps.length) verdict = badge("no regression found", "good");
  return card(`Median inference by ${by}`, verdict, picture.element,
    legend([...series.map(({ device, colour }) => [device, colour]), ["regression", "ring"]]));
}

function pointTable(series) {
  const points = series.flatMap(({ points }) => points)
    .sort((a, b) => Boolean(b.regressed) - Boolean(a.regressed) || b.place - a.place);
  return card("Builds", h("span", { class: "muted" }, "regressions first, then the newest"), table([
    ["Build", (point) => point.build, (point) => point.place],
    ["Device", (point) => deviceLink(point.device), (point) => point.device],
    ["Trace", (point) => [traceLink(point.id), point.traces > 1 && ` (middle of ${point.traces})`]],
    [">Inferences", (point) => count(point.count)],
    [">Median", (point) => time(point.median_s), (point) => point.median_s],
    [">P90", (point) => time(point.p90_s), (point) => point.p90_s],
    [">To the previous", (point) => (Number.isFinite(point.ratio)
      ? [point.regressed && badge("regression", "bad"), " ", link(target(point), `${point.ratio.toFixed(2)}×`)] : "–")],
  ], points));
}
