// Looks up answers that Python computed. Names only ever go in as text.
const data = JSON.parse(document.getElementById("answers").textContent);
const root = document.getElementById("explorer");
let at = 0;

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

const buttons = add(root, "div");
const above = add(root, "div", { className: "row" });
const figure = add(above, "figure");
const picture = add(figure, "img", { alt: "A drawing of the bird" });
const caption = add(figure, "figcaption");
const box = add(above, "div", { className: "sliders" });
const rows = data.concepts.map((name) => {
  const row = add(box, "label");
  add(row, "span", { textContent: name });
  const slider = add(row, "input", { type: "range", min: 0, max: 2, value: 1, oninput: draw });
  return { slider, state: add(row, "b"), truth: add(row, "span") };
});
const below = add(root, "div", { className: "row" });
const panels = data.models.map((name) => {
  const panel = add(below, "div", { className: "model" });
  add(panel, "b", { textContent: name });
  return add(panel, "div");
});

function draw() {
  const sample = data.samples[at];
  root.dataset.sample = sample.index;
  picture.src = `data:image/png;base64,${sample.picture}`;
  caption.textContent = `Truth: ${data.classes[sample.label]}`;
  rows.forEach((row, i) => {
    row.state.textContent = ["absent", `guess: ${sample.guess[i]}%`, "present"][row.slider.value];
    row.truth.textContent = `truth: ${sample.truth[i] ? "present" : "absent"}`;
  });
  sample.answers[rows.map((row) => row.slider.value).join("")].forEach((top, m) => {
    panels[m].replaceChildren();
    for (const [y, percent] of top) {
      const right = y === sample.label;
      const bar = add(panels[m], "div", { className: "bar" });
      bar.style.background = `linear-gradient(to right, ${right ? "#009E7366" : "#99999966"} ${percent}%, transparent 0)`;
      add(bar, "span", { textContent: (right ? "✓ " : "") + data.classes[y] });
      add(bar, "span", { textContent: `${percent.toFixed(1)}%` });
    }
  });
}

function set(position) {
  rows.forEach((row, i) => (row.slider.value = position(i)));
  draw();
}

const reset = () => set(() => 1);
const next = () => {
  at = (at + 1) % data.samples.length;
  reset();
};
add(buttons, "button", { textContent: "Next bird", onclick: next });
add(buttons, "button", { textContent: "Correct all", onclick: () => set((i) => 2 * data.samples[at].truth[i]) });
add(buttons, "button", { textContent: "Reset", onclick: reset });
reset();
