// Draws an explorer from the numbers in its element. Names only ever go into the page as text.

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function addShape(parent, tag, attributes, text = "") {
  const shape = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const name in attributes) shape.setAttribute(name, attributes[name]);
  shape.textContent = text;
  return shape;
}

function addSlider(parent, name, range, oninput) {
  const row = add(parent, "label");
  add(row, "span", { textContent: name });
  const input = add(row, "input", { type: "range", min: 0, autocomplete: "off", ariaLabel: name, ...range, oninput });
  const state = add(row, "b");
  return { row, input, say: (text) => (state.textContent = input.ariaValueText = text) };
}

// ---- Results that were computed beforehand

function drawLines(box, data, xs, columns) {
  const width = Math.min(box.clientWidth, 700);
  const height = width < 450 ? 200 : 230;
  const [left, right, top, bottom] = [46, width - 10, 8, height - 38];
  const across = (x) => left + ((right - left) * (x - xs[0])) / (xs.at(-1) - xs[0]);
  const up = (y) => bottom - ((bottom - top) * y) / data.top;
  const svg = addShape(box, "svg", { width, height, role: "img", "aria-label": data.axes.join(" against ") });
  const write = (text, x, y, more) => addShape(svg, "text", { x, y, "text-anchor": "middle", ...more }, text);

  for (const y of [0, 0.25, 0.5, 0.75, 1].map((part) => part * data.top)) {
    addShape(svg, "line", { x1: left, x2: right, y1: up(y), y2: up(y), stroke: "#8884" });
    write(y, left - 5, up(y) + 4, { "text-anchor": "end" });
  }
  xs.filter((_, i) => i % Math.ceil(xs.length / 8) === 0).forEach((x) => write(x, across(x), bottom + 15));
  write(data.axes[0], (left + right) / 2, height - 5);
  write(data.axes[1], -(top + bottom) / 2, 11, { transform: "rotate(-90)" });

  const legend = add(box, "div", { className: "legend" });
  columns.forEach((ys, s) => {
    const { label, color, linestyle } = data.series[s];
    const stroke = linestyle ? "currentColor" : color;
    const points = ys.map((y, i) => `${across(xs[i])},${up(y)}`).join(" ");
    const dashes = { "stroke-width": linestyle ? 1 : 3, "stroke-dasharray": linestyle ? "5 4" : "none" };
    addShape(svg, "polyline", { points, stroke, fill: "none", ...dashes });
    const entry = add(legend, "span");
    addShape(addShape(entry, "svg", { width: 26, height: 10 }), "line", { x2: 22, y1: 5, y2: 5, stroke, ...dashes });
    entry.append(label);
  });
}

function addBar(parent, name, number, fraction, colour) {
  const bar = add(parent, "div", { className: "bar" });
  bar.style.background = `linear-gradient(to right, ${colour}66 ${100 * fraction}%, transparent 0)`;
  add(bar, "span", { textContent: name });
  add(bar, "span", { textContent: number });
}

function drawBars(box, data, names, [values]) {
  add(box, "b", { textContent: data.axes[1] });
  names.forEach((name, i) => addBar(box, name, values[i].toFixed(1), values[i] / data.top, "#0072B2"));
}

function resultsExplorer(root, data) {
  const buttons = add(root, "div");
  const box = add(root, "div", { className: "settings" });
  const sliders = data.sliders.map(([name, values, start]) => ({
    values,
    ...addSlider(box, name, { max: values.length - 1, value: values.indexOf(start) }, draw),
  }));
  const chart = add(root, "div", { className: "chart" });
  const sentence = add(root, "p", { className: "sentence", ariaLive: "polite" });
  for (const [name, setting] of Object.entries(data.stories)) {
    const onclick = () => {
      sliders.forEach(({ input, values }, i) => (input.value = values.indexOf(setting[i])));
      draw();
    };
    add(buttons, "button", { textContent: name, onclick });
  }

  function draw() {
    sliders.forEach(({ input, values, say }) => say(String(values[input.value])));
    const place = sliders.reduce((sum, { input, values }) => sum * values.length + Number(input.value), 0);
    const [rows, columns, words] = data.frames[place];
    chart.replaceChildren();
    ({ lines: drawLines, bars: drawBars })[data.kind](chart, data, rows, columns);
    sentence.textContent = words;
  }
  return draw;
}

// ---- One sample, some models, and a slider for each concept

function unpacked(text) {
  return new Float32Array(Uint8Array.from(atob(text ?? ""), (letter) => letter.charCodeAt(0)).buffer);
}

// A model's top classes, each with its probability. `values` is null where a slider is untouched.
function answer(model, sample, values, classes) {
  const ranks = [0, 1, 2].slice(0, classes);
  if (model.answers.length) {
    const setting = values.reduce((sum, value) => 3 * sum + (value === null ? 1 : 2 * value), sample);
    return ranks.map((rank) => model.answers.subarray(2 * (setting * ranks.length + rank)));
  }
  const logits = Float64Array.from(model.origins.subarray(sample * classes, (sample + 1) * classes));
  const start = (sample * values.length * classes) % model.slopes.length; // 0 if all samples share them
  values.forEach((value, i) => {
    const seen = value ?? model.guesses[sample][i];
    for (let y = 0; y < classes; y++) logits[y] += seen * model.slopes[start + i * classes + y];
  });
  const order = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
  const total = logits.reduce((sum, logit) => sum + Math.exp(logit - logits[order[0]]), 0);
  return ranks.map((rank) => [order[rank], Math.exp(logits[order[rank]] - logits[order[0]]) / total]);
}

function interventionExplorer(root, data) {
  for (const model of data.models) {
    for (const name of ["origins", "slopes", "answers"]) model[name] = unpacked(model[name]);
  }
  const snaps = data.models.some((model) => model.answers.length); // a table has three positions
  const values = data.concepts.map(() => null);
  let at = 0;
  const guess = (i) => data.models.at(-1).guesses[at][i];

  const buttons = add(root, "div");
  const above = add(root, "div", { className: "across" });
  const figure = add(above, "figure");
  const picture = data.samples[0].picture && add(figure, "img", { alt: "A picture of the sample that the models are naming" });
  const caption = add(figure, "figcaption");
  const side = add(above, "div", { className: "side" });
  const count = add(side, "p", { className: "remark" });
  const box = add(side, "div", { className: "sliders" });
  const sliders = [];
  for (const group of data.groups) {
    const rows = add(box, "div", { className: "group" });
    for (const i of group) {
      sliders[i] = addSlider(rows, data.concepts[i], { max: 1, step: "any" }, () => moved(i));
      sliders[i].truth = add(sliders[i].row, "i");
      if (snaps) sliders[i].input.addEventListener("keydown", (event) => stepped(i, event));
    }
    if (group.length > 1) {
      add(rows, "button", { textContent: `Correct this group of ${group.length}`, onclick: () => correct(group) });
    }
  }
  const below = add(root, "div", { className: "models" });
  const panels = data.models.map(({ name }) => {
    const panel = add(below, "div", { className: "model" });
    add(panel, "b", { textContent: name });
    return add(panel, "div");
  });
  add(root, "p", {
    className: "remark",
    textContent:
      "These samples were chosen to show a correction at work. A slider starts at the last model's guess. " +
      "Each model keeps its own guess until you move the slider, and then they all get your value." +
      (snaps ? " Here a slider has three positions: absent, the guess, and present." : ""),
  });

  function moved(i) {
    const value = Number(sliders[i].input.value);
    const distance = (position) => Math.abs((position ?? guess(i)) - value);
    values[i] = snaps ? [0, 1, null].sort((a, b) => distance(a) - distance(b))[0] : value;
    draw();
  }

  // An arrow key moves too little to reach the next of three positions, so we go there ourselves.
  function stepped(i, event) {
    const step = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[event.key];
    const position = [0, null, 1][[0, null, 1].indexOf(values[i]) + step];
    if (step) event.preventDefault();
    if (position !== undefined) values[i] = position;
    draw();
  }

  function correct(concepts) {
    for (const i of concepts) {
      const truth = data.samples[at].truth[i];
      if (truth >= 0) values[i] = snaps ? Math.round(truth) : truth;
    }
    draw();
  }

  function draw() {
    const sample = data.samples[at];
    root.dataset.sample = sample.index;
    if (picture) picture.src = `data:image/webp;base64,${sample.picture}`;
    caption.textContent = `${sample.text ? `“${sample.text}” ` : ""}True class: ${data.classes[sample.label]}`;
    sliders.forEach(({ input, say, truth }, i) => {
      input.value = values[i] ?? guess(i);
      say(`${values[i] === null ? "guess" : "set to"} ${Math.round(100 * input.value)}%`);
      const words = { "-1": "not labelled", 0: "absent", 1: "present" }[sample.truth[i]];
      truth.textContent = `truth: ${words ?? sample.truth[i].toFixed(2)}`;
    });
    const more = box.scrollHeight > box.clientHeight + 4 ? " Scroll the list to see them all." : "";
    count.textContent = `Drag a slider to correct one of the ${sliders.length} concepts.${more}`;
    data.models.forEach((model, m) => {
      panels[m].replaceChildren();
      for (const [y, p] of answer(model, at, values, data.classes.length)) {
        const [tick, colour] = y === sample.label ? ["✓ ", "#009E73"] : ["", "#999999"];
        addBar(panels[m], tick + data.classes[y], `${(100 * p).toFixed(1)}%`, p, colour);
      }
    });
  }

  const reset = () => {
    values.fill(null);
    draw();
  };
  const next = () => {
    at = (at + 1) % data.samples.length;
    reset();
  };
  add(buttons, "button", { textContent: "Next sample", onclick: next });
  add(buttons, "button", { textContent: "Correct all", onclick: () => correct(values.keys()) });
  add(buttons, "button", { textContent: "Reset", onclick: reset });
  return draw;
}

for (const root of document.querySelectorAll(".explorer")) {
  const data = JSON.parse(root.querySelector("script").textContent);
  const draw = (data.frames ? resultsExplorer : interventionExplorer)(root, data);
  draw();
  window.addEventListener("resize", draw);
  // After Back, a browser may put the sliders where they were, and tell nobody.
  window.addEventListener("pageshow", () => setTimeout(draw));
}
