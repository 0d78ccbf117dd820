// A timeline that zooms and pans, by mouse or keyboard. `tracks.py` lays out its data.

import { COLOURS, roundStep } from "./chart.js";
import { button, h, muted } from "./dom.js";
import { count, number, operatorName, time, timeUnit } from "./format.js";

const AXIS_PX = 26;
const TRACK_PX = 30;
const CHARACTER_PX = 6.7;
const HINT = "Drag or ← → to pan. Ctrl+wheel, double-click or + − to zoom. N and P step through events, ↑ ↓ through rows.";

export function timeline({ tracks, kinds, seconds_per_unit: unitS, omitted }) {
  const runs = runSpans(tracks);
  const total = Math.max(1, ...tracks.map((t) => (t.start.at(-1) ?? 0) + (t.length.at(-1) ?? 0)));
  const gutter = 12 + CHARACTER_PX * Math.max(...tracks.map((track) => track.title.length));
  const length = (units) => (unitS ? time(units * unitS) : `${number(units)} units`);
  let [from, span] = [0, total];
  let [row, chosen] = [0, -1];

  const canvas = h("canvas", {
    class: "timeline", tabindex: 0, role: "application", "aria-label": `Timeline. ${HINT}`,
    style: { height: `${AXIS_PX + TRACK_PX * tracks.length}px` },
  });
  const detail = h("p", { class: "detail", "aria-live": "polite" }, HINT);
  const extent = h("output", { class: "muted", "aria-label": "Time in view" });
  const plotPx = () => canvas.clientWidth - gutter;
  const timeAt = (event) => from + ((event.offsetX - gutter) / plotPx()) * span;

  function look(start, wanted) {
    span = Math.min(total, Math.max(wanted, 2));
    from = Math.min(Math.max(start, 0), total - span);
    extent.textContent = `${length(span)} of ${length(total)}`;
    draw();
  }
  function zoom(factor, around = from + span / 2) {
    const share = (around - from) / span;
    const wanted = Math.max(span * factor, 2);
    look(around - share * wanted, wanted);
  }
  function lookAtRun(run) {
    const [start, end] = runs.get(run) ?? [];
    if (end != null) look(start - (end - start) * 0.01, (end - start) * 1.02);
  }
  function choose(index) {
    const { start, length: lengths, kind, run } = tracks[row];
    chosen = index;
    if (index < 0) detail.textContent = HINT;
    else {
      const { name, instruction } = kinds[kind[index]];
      detail.replaceChildren(h("strong", {}, operatorName(name)), [
        "", length(lengths[index]), instruction != null && `instruction ${instruction}`,
        runs.size > 1 && `run ${run[index]}`, `from ${length(start[index])}`,
      ].filter((part) => part !== false).join(" · "));
    }
    draw();
  }
  function step(by) {
    const { start, length: lengths } = tracks[row];
    const wanted = by && chosen >= 0 ? chosen + by : firstEndingAfter(tracks[row], from);
    const index = Math.min(Math.max(wanted, 0), start.length - 1);
    choose(index);
    if (start[index] > from + span || start[index] + lengths[index] < from) look(start[index] - span / 10, span);
  }
  function changeRow(by) {
    row = Math.min(Math.max(row + by, 0), tracks.length - 1);
    step(0);
  }
  function draw() {
    if (plotPx() > 0) paint(canvas, { tracks, kinds, unitS, gutter, from, span, row, chosen });
  }

  const keys = {
    "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), 0: () => look(0, total),
    arrowleft: () => look(from - span / 5, span), arrowright: () => look(from + span / 5, span),
    arrowup: () => changeRow(-1), arrowdown: () => changeRow(1), n: () => step(1), p: () => step(-1),
  };
  canvas.addEventListener("keydown", (event) => {
    const act = !event.ctrlKey && !event.metaKey && !event.altKey && keys[event.key.toLowerCase()];
    if (!act) return;
    event.preventDefault();
    act();
  });
  canvas.addEventListener("wheel", (event) => {
    // A plain wheel scrolls the page, as it does everywhere else.
    if (event.ctrlKey || event.metaKey) zoom(2 ** Math.max(-0.5, Math.min(event.deltaY / 50, 0.5)), timeAt(event));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) look(from + (event.deltaX / plotPx()) * span, span);
    else return;
    event.preventDefault();
  }, { passive: false });
  canvas.addEventListener("dblclick", (event) => zoom(event.shiftKey ? 3 : 1 / 3, timeAt(event)));
  let grabbed = 0;
  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    grabbed = timeAt(event);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (canvas.hasPointerCapture(event.pointerId)) return look(from + grabbed - timeAt(event), span);
    const over = Math.floor((event.offsetY - AXIS_PX) / TRACK_PX);
    if (!tracks[over] || event.offsetX < gutter) return choose(-1);
    row = over;
    const [at, slack] = [timeAt(event), span / plotPx()];
    const index = firstEndingAfter(tracks[row], at - slack);
    choose(tracks[row].start[index] <= at + slack ? index : -1);
  });
  new ResizeObserver(draw).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

  const numbers = [...runs.keys()].sort((a, b) => a - b);
  const typical = typicalRun(runs);
  look(0, total);
  if (runs.size > 1) lookAtRun(typical);
  return [
    h("div", { class: "tools" },
      button("−", keys["-"], { "aria-label": "Zoom out" }),
      button("+", keys["+"], { "aria-label": "Zoom in" }),
      button("Show all", keys[0]),
      runs.size > 1 && h("label", {}, "Run ", h("input", {
        type: "number", min: numbers[0], max: numbers.at(-1), value: typical,
        oninput: ({ target }) => lookAtRun(target.valueAsNumber),
      })),
      extent),
    canvas,
    detail,
    omitted > 0 && muted(`${count(omitted)} events are too many or too deep to draw here; the export has them.`),
  ];
}

function runSpans(tracks) {
  const runs = new Map();
  for (const { start, length, run } of tracks) {
    start.forEach((begins, index) => {
      const [first, last] = runs.get(run[index]) ?? [Infinity, 0];
      runs.set(run[index], [Math.min(first, begins), Math.max(last, begins + length[index])]);
    });
  }
  return runs;
}

function typicalRun(runs) {
  const byLength = [...runs].sort(([, a], [, b]) => a[1] - a[0] - (b[1] - b[0]));
  return byLength[byLength.length >> 1]?.[0];
}

function firstEndingAfter({ start, length }, moment) {
  let [low, high] = [0, start.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (start[middle] + length[middle] < moment) low = middle + 1;
    else high = middle;
  }
  return low;
}

function paint(canvas, { tracks, kinds, unitS, gutter, from, span, row, chosen }) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const style = getComputedStyle(canvas);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const fills = Array.from({ length: COLOURS }, (_, index) => colour(`c${index}`));
  const [ink, faint, rule, neutral, boxInk] = ["ink", "muted", "rule", "neutral", "box-ink"].map(colour);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${style.fontFamily}`;
  pen.textBaseline = "middle";
  const perUnit = (width - gutter) / span;
  const x = (moment) => Math.min(Math.max(gutter + (moment - from) * perUnit, gutter), width);

  // Ticks count from the left edge: absolute times would need a dozen digits when zoomed in.
  const tick = roundStep(Math.max(100 / perUnit, 1));
  const [unit, scale] = unitS ? timeUnit(tick * unitS) : ["", 1];
  for (let offset = 0; offset < span; offset += tick) {
    pen.fillStyle = rule;
    pen.fillRect(Math.round(x(from + offset)), 4, 1, height);
    pen.fillStyle = faint;
    const origin = unitS ? time(from * unitS) : number(from);
    const text = offset ? `${from ? "+" : ""}${number(offset * (unitS ?? 1) * scale)} ${unit}` : from ? origin : "0";
    if (x(from + offset) + 5 + pen.measureText(text).width < width) pen.fillText(text, x(from + offset) + 5, 12);
  }

  tracks.forEach((track, place) => {
    const [top, tall] = [AXIS_PX + place * TRACK_PX, TRACK_PX - 4];
    const edges = (index) => [x(track.start[index]), x(track.start[index] + track.length[index])];
    pen.fillStyle = faint;
    pen.fillText(track.title, 0, top + tall / 2);
    let index = firstEndingAfter(track, from);
    while (track.start[index] <= from + span) {
      const [left, right] = edges(index);
      const kind = kinds[track.kind[index]];
      pen.fillStyle = kind.colour < 0 ? neutral : fills[kind.colour % COLOURS];
      pen.fillRect(left, top, Math.max(right - left - (right - left > 3), 1), tall);
      const [name, room] = [operatorName(kind.name), Math.floor((right - left - 6) / CHARACTER_PX)];
      if (room >= Math.min(name.length, 4)) {
        pen.fillStyle = kind.colour < 0 ? ink : boxInk;
        pen.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, left + 4, top + tall / 2, right - left - 6);
      }
      // One box a pixel is all that shows, so the cost follows the width and not the trace.
      index = Math.max(index + 1, firstEndingAfter(track, from + (left + 1 - gutter) / perUnit));
    }
    if (place === row && chosen >= 0) {
      const [left, right] = edges(chosen);
      Object.assign(pen, { strokeStyle: ink, lineWidth: 2 });
      pen.strokeRect(left, top, Math.max(right - left - 1, 1), tall);
    }
  });
}
