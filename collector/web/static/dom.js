// Builds elements. A string always becomes a text node or an attribute's value, never markup.

const TABLE_ROWS = 25;
const MORE_ROWS = 1000;

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of present(children)) element.append(child);
  return element;
}

export const h = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const add = (parent, ...children) => build(parent, {}, children);

// Replaces the content unless it is the same. The keyboard stays on the link that it was on.
export function fill(parent, ...children) {
  const fresh = add(parent.cloneNode(), children);
  if (fresh.isEqualNode(parent)) return;
  const focused = parent.contains(document.activeElement) && document.activeElement.href;
  parent.replaceChildren(...fresh.childNodes);
  if (focused) [...parent.querySelectorAll("a")].find((a) => a.href === focused)?.focus();
}

export const link = (href, ...text) => h("a", { href }, text);
export const button = (text, onclick, more = {}) => h("button", { type: "button", onclick, ...more }, text);
export const action = (href, text) => h("a", { href, class: "button" }, text);
export const muted = (...text) => h("p", { class: "muted" }, text);
export const problem = (text) => h("p", { class: "problem", role: "alert" }, text);
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);
export const notes = (texts) => texts.map((text) => h("p", { class: "note" }, `Note: ${text}.`));
export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);
export const submit = (text) => h("button", { class: "primary" }, text);

export function heading(title, ...beside) {
  document.title = `${title} · tracesink`;
  return h("div", { class: "heading" }, h("h1", {}, title), beside);
}

export const card = (title, tools, ...content) =>
  h("section", { class: "card", "aria-label": title },
    h("div", { class: "heading" }, h("h2", {}, title), h("div", { class: "tools" }, tools)),
    content);

export const tile = (label, value, ...detail) =>
  h("div", { class: "tile" }, h("span", {}, label), h("strong", {}, value), h("small", {}, detail));

export const meter = (share, tone = "") =>
  h("span", { class: `meter ${tone}`, "aria-hidden": "true" },
    h("span", { style: { width: `${Math.min(100, 100 * share)}%` } }));

export const select = (name, choices, chosen, more = {}) =>
  h("select", { name, ...more },
    choices.map((value) => h("option", { value, selected: value === chosen }, value)));

// Shows a line while `work` runs, and takes it away however that ends.
export async function meanwhile(parent, text, work) {
  const line = parent.appendChild(h("p", { class: "muted", role: "status" }, text));
  try {
    return await work;
  } finally {
    line.remove();
  }
}

// A column is [heading, cell(row), sort key(row)]. A heading like ">Size" aligns right.
export function table(columns, rows, shown = TABLE_ROWS) {
  const align = (title) => (title.startsWith(">") ? "number" : null);
  const body = h("tbody");
  const more = button("", () => draw((shown += MORE_ROWS)), { class: "more" });
  function draw() {
    body.replaceChildren(...rows.slice(0, shown).map((row) =>
      h("tr", {}, columns.map(([title, cell]) => h("td", { class: align(title) }, cell(row))))));
    more.hidden = rows.length <= shown;
    more.textContent = more.hidden ? "" : `Show more (${rows.length - shown} left)`;
  }
  function sort(header, key) {
    const sign = header.getAttribute("aria-sort") === "descending" ? 1 : -1;
    for (const other of headers) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    rows = [...rows].sort((a, b) => sign * ((key(a) > key(b)) - (key(a) < key(b))));
    draw();
  }
  const headers = columns.map(([title, , key]) => {
    const text = title.replace(/^>/, "");
    const header = h("th", { scope: "col", class: align(title) });
    return add(header, key ? button(text, () => sort(header, key)) : text);
  });
  draw();
  return h("div", { class: "table" }, h("table", {}, h("thead", {}, h("tr", {}, headers)), body), more);
}
