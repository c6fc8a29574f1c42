// The explorer of coverage under shift. tools/book_site/explorer.py puts its numbers in the page.
(() => {
  "use strict";
  const root = document.getElementById("explorer");
  const live = root.querySelector(".live");
  const { colours, curves } = JSON.parse(root.querySelector("[type='application/json']").text);
  const alphas = Object.keys(curves);
  const shifts = Object.keys(curves[alphas[0]]);
  const methods = Object.keys(curves[alphas[0]].all);

  const SETS = ["cred", "thr", "aps"];
  const MARKS = {
    cred: "M-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
    thr: "M-3-3h6v6h-6z",
    aps: "M0-4.5l4 7.5h-8z",
  };
  const METHODS = {
    sgd: "SGD: one network",
    ens: "ENS: deep ensemble",
    mfv: "MFV: mean field",
    sghmc: "SGHMC: sampling",
    laplace: "LAPLACE: last layer",
    tempered: "SGD with a temperature",
  };
  const LABELS = { coverage: "Coverage", size: "Mean set size" };

  const each = (items, draw) => items.map(draw).join("");
  const percent = (rate, digits = 1) => `${(100 * rate).toFixed(digits)}%`;
  const shown = (column, value) => (column === "size" ? value.toFixed(2) : percent(value));
  const shiftName = (shift) =>
    shift === "all" ? `mean of all ${shifts.length - 1}` : shift.replaceAll("_", " ");

  function menu(name, label, values, text, chosen) {
    const option = (v) => `<option value="${v}"${v === chosen ? " selected" : ""}>${text(v)}</option>`;
    return `<label>${label}<select name="${name}">${each(values, option)}</select></label>`;
  }

  function key(kind) {
    const sample = `<path class="line" d="M0 6h30"/>
      <path class="point" transform="translate(15 6)" d="${MARKS[kind]}"/>`;
    return `<span><svg width="30" height="12" aria-hidden="true"><g class="${kind}">${sample}</g></svg>
      ${kind}</span>`;
  }

  function side(name, label, chosen) {
    return `<div class="side">
      ${menu(name, label, methods, (m) => METHODS[m] ?? m.toUpperCase(), chosen)}
      <p class="keys">${each(SETS, key)}</p>
      <div data-column="coverage"></div><div data-column="size"></div>
      <p class="reading" aria-live="polite"></p></div>`;
  }

  // Round values from below `low` to above `high`.
  function ticks(low, high) {
    const step = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5].find((s) => (high - low) / s <= 5);
    const first = Math.floor(low / step);
    const count = Math.ceil(high / step - 1e-9) - first + 1;
    return Array.from({ length: count }, (_, i) => (first + i) * step);
  }

  // Drawn at the width that it is shown at, so that the text is as large on a phone.
  function chart(sets, column, levels, target, width, method) {
    const [left, top, bottom] = [50, 8, 36];
    const height = column === "coverage" ? 200 : 140;
    const severities = [...sets.cred[column].keys()];
    const x = (s) => left + 5 + (s * (width - left - 12)) / severities.at(-1);
    const y = (v) => top + ((levels.at(-1) - v) * (height - top - bottom)) / (levels.at(-1) - levels[0]);
    const points = (values) => values.map((v, s) => `${x(s)},${y(v)}`);
    const rule = (v, name) => `<line class="${name}" x1="${left}" x2="${width}" y1="${y(v)}" y2="${y(v)}"/>`;
    const level = (v) => `${rule(v, "grid")}<text class="level" x="${left - 4}" y="${y(v)}" dy=".35em">${
      column === "size" ? +v.toFixed(2) : percent(v, 0)}</text>`;
    const band = (kind) => `<polygon class="band ${kind}"
      points="${[...points(sets[kind].low), ...points(sets[kind].high).reverse()].join(" ")}"/>`;
    const mark = (kind) => (v, s) => `<path class="point" transform="translate(${x(s)} ${y(v)})"
      d="${MARKS[kind]}"><title>${kind}, severity ${s}: ${shown(column, v)}</title></path>`;
    const curve = (kind) => `<g class="${kind}">
      <polyline class="line" points="${points(sets[kind][column]).join(" ")}"/>
      ${each(sets[kind][column], mark(kind))}</g>`;
    return `<svg width="${width}" height="${height}" role="img"
        aria-label="${LABELS[column]} against severity for ${method}. The numbers are in the table below.">
      ${each(levels, level)}
      ${each(severities, (s) => `<text class="severity" x="${x(s)}" y="${height - 21}">${s}</text>`)}
      <text x="${Math.min((left + width) / 2, width - 58)}" y="${height - 5}">Severity (0 = clean)</text>
      <text transform="translate(10 ${(top + height - bottom) / 2}) rotate(-90)">${LABELS[column]}</text>
      ${column === "coverage" ? each(SETS, band) + rule(target, "target") : ""}
      ${each(SETS, curve)}</svg>`;
  }

  function reading(sets, target) {
    const change = (kind) => {
      const points = 100 * (sets[kind].coverage.at(-1) - sets.cred.coverage.at(-1));
      return `${Math.abs(points).toFixed(1)} points ${points < 0 ? "less" : "more"}`;
    };
    return `Asked for ${percent(target, 0)}, cred covers ${percent(sets.cred.coverage[0])} of clean
      images. At severity ${sets.cred.coverage.length - 1}, <strong>thr covers ${change("thr")}</strong>
      than cred, and aps ${change("aps")}.`;
  }

  function table(method, sets) {
    const cell = (s) => (kind) =>
      `<td>${percent(sets[kind].coverage[s])} (${sets[kind].size[s].toFixed(2)})</td>`;
    const row = (_, s) => `<tr><th scope="row">${s}</th>${each(SETS, cell(s))}</tr>`;
    return `<table><caption>${method.toUpperCase()}: coverage (mean set size)</caption>
      <tr>${each(["Severity", ...SETS], (name) => `<th scope="col">${name}</th>`)}</tr>
      ${each(sets.cred.size, row)}</table>`;
  }

  function draw() {
    const value = (name) => live.querySelector(`[name=${name}]`).value;
    const chosen = curves[value("alpha")][value("shift")];
    const target = 1 - value("alpha");
    // Every posterior shares the axes, so that changing one moves only its curves.
    const all = (column) => Object.values(chosen).flatMap(Object.values).flatMap((set) => set[column]);
    const levels = {
      coverage: ticks(Math.min(target, ...all("low")), 1),
      size: ticks(Math.min(1, ...all("size")), Math.max(...all("size"))),
    };
    const width = Math.max(120, live.querySelector(".side").clientWidth);
    let tables = "";
    for (const panel of live.querySelectorAll(".side")) {
      const method = panel.querySelector("select").value;
      panel.style.setProperty("--method", colours[method] ?? "currentColor");
      for (const box of panel.querySelectorAll("[data-column]")) {
        const column = box.dataset.column;
        box.innerHTML = chart(chosen[method], column, levels[column], target, width, method);
      }
      panel.querySelector(".reading").innerHTML = reading(chosen[method], target);
      tables += table(method, chosen[method]);
    }
    live.querySelector(".numbers").innerHTML = tables;
  }

  live.innerHTML = `
    <div class="pair">
      ${menu("alpha", "Error tolerance α", alphas, (a) => `${a}: cover ${percent(1 - a, 0)}`)}
      ${menu("shift", "Corruption", shifts, shiftName)}
    </div>
    <div class="pair">${side("left", "Posterior", "sgd")}${side("right", "Compared with", "sghmc")}</div>
    <details><summary>The numbers</summary><div class="numbers"></div></details>`;
  live.querySelector("details").insertAdjacentHTML("beforebegin", `<p class="keys">
    <span>cred: credible sets</span> <span>thr, aps: conformal sets</span>
    <span><svg width="24" height="12" aria-hidden="true"><path class="target" d="M0 6h24"/></svg> target</span>
    <span><svg width="24" height="12" aria-hidden="true"><path class="band cred" d="M0 0h24v12h-24z"/></svg>
      95% interval</span></p>`);
  root.classList.add("ready");
  live.addEventListener("change", draw);
  // After Back, the browser puts the menus as they were, and fires no change.
  addEventListener("pageshow", draw);
  draw();

  let drawnAt = live.clientWidth;
  new ResizeObserver(() => {
    if (live.clientWidth !== drawnAt) requestAnimationFrame(draw);
    drawnAt = live.clientWidth;
  }).observe(live);
})();
