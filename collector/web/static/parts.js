// Pieces that several views show.

import { badge, card, h, muted, table } from "./dom.js";
import { moment, shortId, size } from "./format.js";
import { get, url } from "./net.js";

const NAMED_STREAMS = 3;
const TONES = { complete: "good", open: "info", incomplete: "warn" };

export const stateBadges = (trace) => [badge(trace.state, TONES[trace.state]), trace.kept && badge("kept")];
export const traceLink = (id) => h("a", { href: `/traces/${id}`, class: "id" }, shortId(id));
export const deviceLink = (device) => h("a", { class: "name", href: url("/traces", { device }), title: device }, device);
export const bytesUrl = (trace, stream) => url(`/api/v1/traces/${trace.id}/bytes`, { stream: stream.name });
export const diffUrl = (baseline, candidate) => url("/diff", { baseline, candidate });

export const tagLinks = (trace) =>
  Object.entries(trace.tags).map((pair) => pair.join("=")).map((tag) =>
    h("a", { class: "tag name", href: url("/traces", { tag }), title: tag }, tag));

export const traceFacts = (trace) =>
  h("p", { class: "facts" },
    stateBadges(trace), deviceLink(trace.device), h("span", {}, moment(trace.received_ns)),
    h("span", {}, size(trace.bytes)), h("span", {}, tagLinks(trace)),
    trace.continues && h("span", {}, "continues ", traceLink(trace.continues)));

// The daemon refuses to send a stream with a gap as if it were whole.
export const downloadLink = (trace, stream, text) =>
  stream.gaps.length ? text : h("a", { href: bytesUrl(trace, stream), download: true }, text);

function streamLinks(trace) {
  const more = trace.streams.length - NAMED_STREAMS;
  return h("span", { class: "streams" },
    trace.streams.slice(0, NAMED_STREAMS).map((s) => h("span", { class: "name", title: s.name }, downloadLink(trace, s, s.name))),
    more > 0 && h("span", {}, `+${more}`));
}

export const traceTable = (traces, ...firstColumns) =>
  table([
    ...firstColumns,
    ["Trace", (trace) => traceLink(trace.id)],
    ["Received", (trace) => h("time", {}, moment(trace.received_ns))],
    ["Device", (trace) => deviceLink(trace.device)],
    ["State", stateBadges],
    ["Tags", tagLinks],
    ["Download", streamLinks],
    [">Size", (trace) => size(trace.bytes)],
  ], traces, Infinity);

export async function welcome() {
  const [listener] = (await get("/ui/live")).listening.ingest;
  // A daemon that listens everywhere is reached by the name that this page was.
  const address = listener.replace(/(?<=^|\/\/)(0\.0\.0\.0|\[::\])?(?=:\d+$)/, location.hostname);
  return card("No traces yet", null,
    h("p", {}, "Push files or a folder as one trace:"),
    h("pre", {}, `tracesink push trace.etdp debug.bin --to ${address} --tag model=mv2 --tag build=1`),
    h("p", {}, "Or send a log as it is written:"),
    h("pre", {}, `adb logcat | tracesink push - --name logcat --to ${address}`),
    h("p", {}, "Or upload with nothing but curl:"),
    h("pre", {}, `curl -T trace.etdp ${location.origin}/api/v1/upload/`),
    muted("To look around with real sample traces first, run ", h("code", {}, "tracesink demo --serve"), "."));
}
