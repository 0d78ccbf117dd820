// Searches the store, a page at a time.

import { action, add, button, field, h, heading, link, muted, submit } from "./dom.js";
import { shortId } from "./format.js";
import { get, url } from "./net.js";
import { diffUrl, traceTable, welcome } from "./parts.js";

const PAGE_TRACES = 50;

export async function show(main, query) {
  const search = {
    device: query.get("device")?.trim(),
    tag: query.getAll("tag").filter((tag) => tag.trim()).map((tag) => tag.trim().replace(/\s*=\s*/, "=")),
    since: localTime(query.get("since")),
    until: localTime(query.get("until")),
  };
  const [searching, before] = [url("", search) !== "", query.get("before")];
  add(main, heading("Traces"), form(search, searching));
  const { traces, next } = await get("/api/v1/traces", {
    device: search.device,
    tag: search.tag,
    since_ns: nanoseconds(search.since),
    until_ns: nanoseconds(search.until),
    before,
    limit: PAGE_TRACES,
  });
  if (!traces.length) {
    add(main, searching || before ? muted("No trace matches. Names and tags must match whole, in the same case.") : await welcome());
    return;
  }
  const { column, tools } = picker(traces);
  add(main, h("section", { class: "card", "aria-label": "Matching traces" },
    h("div", { class: "heading" }, tools,
      h("nav", { class: "tools", "aria-label": "Pages" },
        before && action(url("/traces", search), "Newest"),
        next && action(url("/traces", { ...search, before: next }), "Older"))),
    traceTable(traces, column)));
}

// JavaScript takes a date with no time as UTC, and the form would not show it.
const localTime = (text) => text?.trim().replace(/^\d{4}-\d\d-\d\d$/, "$&T00:00");

function nanoseconds(text) {
  if (!text) return null;
  const milliseconds = /^\d{4}-/.test(text) ? Date.parse(text) : NaN; // It reads "7" as July 2001.
  if (Number.isNaN(milliseconds)) throw new Error(`${text} is not a time; write one like 2026-01-31T09:00.`);
  return BigInt(Math.min(Math.max(milliseconds, 0), 9e12)) * 1000000n;
}

const form = (search, searching) =>
  h("form", { role: "search" },
    field("Device", h("input", { name: "device", value: search.device })),
    [...search.tag, ""].map((value, index) =>
      field(index ? "And tag" : "Tag", h("input", { name: "tag", value, placeholder: "key=value" }))),
    field("Since", h("input", { name: "since", type: "datetime-local", value: search.since })),
    field("Until", h("input", { name: "until", type: "datetime-local", value: search.until })),
    submit("Search"),
    searching && link("/traces", "Clear"));

// Tick boxes, and what can be done with the ticked traces. The older of two is the baseline.
function picker(traces) {
  const boxes = new Map(traces.map(({ id }) =>
    [id, h("input", { type: "checkbox", "aria-label": `Select ${shortId(id)}`, onchange: refresh })]));
  const ticked = () => [...boxes.keys()].filter((id) => boxes.get(id).checked).reverse();
  const compare = button("Compare", () => location.assign(diffUrl(...ticked())));
  const join = button("Draw as one schedule", () => {
    const [first, ...others] = ticked();
    location.assign(url(`/traces/${first}`, { with: others }));
  });
  function refresh() {
    compare.disabled = ticked().length !== 2;
    join.disabled = ticked().length < 2;
  }
  refresh();
  addEventListener("pageshow", refresh);
  return {
    column: ["", (trace) => boxes.get(trace.id)],
    tools: h("div", { class: "tools" }, compare, join,
      h("span", { class: "muted" }, "Tick two traces, or the ranks of a pipeline.")),
  };
}
