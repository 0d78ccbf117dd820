// One trace: its streams, and what the analysis makes of them.

import { legend } from "./chart.js";
import {
  action, add, badge, button, card, field, h, heading, link, meanwhile, meter, muted, notes, problem,
  select, submit, table, tile,
} from "./dom.js";
import { count, operatorName, percent, plural, shortId, size, time } from "./format.js";
import { get, getTrace, request, url } from "./net.js";
import { bytesUrl, diffUrl, downloadLink, traceFacts } from "./parts.js";
import { timeline } from "./timeline.js";

const BINARY = /\.(etdp|etdump|bin|pte|ptd|gz|zst|zip|npz|npy|pt|png|jpe?g)$/i;
const ACTIONS = [
  ["forward (F)", 0], ["backward (B)", 1], ["input gradient (I)", 3], ["weight gradient (W)", 2],
  ["overlapped", 4], ["transfers and sharding", -1],
];

export async function show(main, query, name) {
  const trace = await getTrace(name);
  const analysis = h("div");
  const tools = h("div", { class: "tools" });
  add(main, heading(`Trace ${shortId(trace.id)}`, tools), traceFacts(trace), analysis, streams(trace));
  const order = { trace: [trace.id, ...query.getAll("with")], stream: query.get("dump"), first: query.get("first") };
  const [view] = await Promise.all([
    meanwhile(analysis, "Decoding…", get("/ui/analysis", order)).catch((error) => ({ problem: error.message })),
    relatives(trace).then((links) => add(tools, links)),
  ]);
  add(analysis,
    view.dumps?.length > 1 &&
      h("form", {}, field("ETDump", select("dump", view.dumps, view.dump ?? order.stream)), submit("Show")),
    view.problem && problem(view.problem),
    view.kind === "etdump" && dumpView(view, order),
    view.kind === "schedule" && scheduleView(view, order));
}

async function relatives(trace) {
  if (trace.tags.model == null) return null;
  const tag = `model=${trace.tags.model}`;
  const [previous] = (await get("/api/v1/traces", { tag, device: trace.device, before: trace.sequence, limit: 1 })).traces;
  return [
    previous ? action(diffUrl(previous.id, trace.id), "Compare with the previous") : action(diffUrl(null, trace.id), "Compare"),
    action(url("/models", { tag }), "This model over time"),
  ];
}

const streams = (trace) =>
  card("Streams", null, table([
    ["Name", (stream) => stream.name],
    ["Missing", (stream) => (stream.gaps.length ? gaps(stream) : "–")],
    [">Records", (stream) => count(stream.records)],
    [">Size", (stream) => size(stream.bytes)],
    [">", (stream) => h("span", { class: "streams" },
      !BINARY.test(stream.name) &&
        link(url(`/traces/${trace.id}/log`, { stream: stream.name }), trace.sealed ? "Read" : "Follow"),
      stream.gaps.length ? afterLastGap(trace, stream) : downloadLink(trace, stream, "Download"))],
  ], trace.streams));

const gaps = (stream) => [
  stream.gaps.slice(0, 3).map((gap) => badge(`${count(gap.start)} to ${count(gap.end)}: ${gap.reason}`, "warn")),
  stream.gaps.length > 3 && ` and ${count(stream.gaps.length - 3)} more`,
];

function afterLastGap(trace, stream) {
  const start = stream.gaps.at(-1).end;
  const href = `${bytesUrl(trace, stream)}&start=${start}`;
  return start < stream.bytes && h("a", { href, download: true }, "Download after the last gap");
}

function dumpView(view, order) {
  const { latency, counts, timeline: laid } = view;
  const rate = view.ticks_assumed ? "ticks assumed to be nanoseconds" : `${count(view.ticks_per_second)} ticks a second`;
  const fromRun = (first) => url(location.pathname, { dump: order.stream, first });
  return [
    h("div", { class: "tiles" },
      latency && tile("Median inference", time(latency.median_s), `p90 ${time(latency.p90_s)}, of ${count(latency.count)}`),
      tile("Runs", count(view.runs), rate),
      tile("Events", count(counts.profile + counts.debug + counts.allocation),
        `${count(counts.profile)} profile, ${count(counts.debug)} debug, ${count(counts.allocation)} allocation`),
      tile("Tensors", count(view.tensor_count), view.tensor_count && view.debug_buffer ? `in ${view.debug_buffer}` : "no values")),
    notes([...view.notes, view.tensor_error].filter(Boolean)),
    laid.tracks.length > 0 && card("Timeline",
      [
        Number(order.first) > 0 && action(fromRun(null), "First runs"),
        laid.next_run && action(fromRun(laid.next_run), `Runs from ${count(laid.next_run)} on`),
        exporter("Export for Perfetto", "/ui/perfetto", { ...order, first: null }, "pftrace"),
      ],
      timeline(laid)),
    view.operators.length > 0 && operators(view),
    view.allocations.length > 0 && card("Allocations", null, table([
      ["Allocator", (row) => row.allocator],
      [">Count", (row) => count(row.count)],
      [">Total", (row) => size(row.total_bytes)],
      [">Largest", (row) => size(row.largest_bytes)],
    ], view.allocations)),
  ];
}

function operators(view) {
  const timed = (title, key) => [
    title,
    (row) => (row.own_unit ? `${count(Math.round(row[key]))} ticks` : time(row[key] / view.ticks_per_second)),
    (row) => row[key],
  ];
  const columns = [
    [">Instruction", (row) => row.instruction_id ?? "–", (row) => row.instruction_id ?? -1],
    ["Operator", (row) => [operatorName(row.name), row.name.endsWith("_CALL") && row.target && ` ${row.target.replace(/^delegate:/, "")}`], (row) => row.name],
    [">Count", (row) => count(row.count), (row) => row.count],
    timed(">Median", "median_ticks"),
    timed(">P90", "p90_ticks"),
    timed(">Total", "total_ticks"),
    [">Share", (row) => h("span", { class: "share" }, meter(row.share ?? 0), h("span", {}, percent(row.share))), (row) => row.share ?? -1],
  ];
  const holder = h("div", {}, table(columns, view.operators));
  const onchange = ({ target }) => holder.replaceChildren(
    target.checked ? table(columns.slice(1), view.operators_by_name) : table(columns, view.operators));
  return card("Operators", h("label", {}, h("input", { type: "checkbox", onchange }), " Group by name"), holder,
    muted("A row counts only the time outside the rows nested in it, so the shares add up to 100%."));
}

function scheduleView(view, order) {
  const step = (first, text) => action(url(location.pathname, { with: order.trace.slice(1), first }), text);
  return card("Pipeline schedule",
    [
      view.step > 1 && step(view.step - 1, "Previous step"),
      view.step < view.steps && step(view.step + 1, "Next step"),
      exporter("Export as SVG", "/ui/drawing", order, "svg"),
    ],
    muted(view.step == null
      ? "As planned: F, I and W take one unit, B takes two, and transfers take none."
      : `As measured: step ${view.step} of ${view.steps}, from ${plural(order.trace.length, "trace")}.`),
    notes(view.notes),
    timeline(view.timeline),
    legend(ACTIONS.filter(([, colour]) => view.timeline.kinds.some((kind) => kind.colour === colour))
      .map(([text, colour]) => [text, colour < 0 ? "neutral" : `c${colour}`])));
}

// A plain link would save the daemon's refusal as if it were the export.
function exporter(text, path, order, suffix) {
  const outcome = h("span", { class: "muted", role: "status" });
  async function save() {
    outcome.textContent = "Exporting…";
    try {
      const href = URL.createObjectURL(await (await request(path, order)).blob());
      h("a", { href, download: `${shortId(order.trace[0])}.${suffix}` }).click();
      URL.revokeObjectURL(href);
      outcome.textContent = "";
    } catch (error) {
      outcome.replaceChildren(badge(error.message, "bad"));
    }
  }
  return [outcome, button(text, save)];
}
