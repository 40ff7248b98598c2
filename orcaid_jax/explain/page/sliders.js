// A labelled slider and a box for the same number. The box also takes values beyond the slider's.
function slider(parent, { name, low, high, binary }, onInput) {
  const id = `${parent.id}-${parent.children.length}`;
  const step = binary ? 1 : 10 ** Math.floor(Math.log10((high - low) / 100));
  const range = element("input", { type: "range", id, min: low, max: high, step });
  const box = element("input", { type: "number", step: binary ? 1 : "any", ariaLabel: `${name}, exact value` });
  const row = element("div", { className: "slider" }, element("label", { htmlFor: id }, name), range, box);
  for (const input of [range, box]) {
    input.addEventListener("input", () => {
      const value = input.valueAsNumber;
      if (binary ? value === 0 || value === 1 : Number.isFinite(f32(value))) onInput(value);
    });
  }
  parent.append(row);
  const set = (value) => {
    range.value = value;
    if (document.activeElement !== box) box.value = short(value, 6);
  };
  return { row, range, set };
}

const TRACK_PARTS = 100;

data.features.forEach((feature, f) => {
  const { row, range, set } = slider(byId("sliders"), feature, (value) => show(view.state.with(f, value)));
  const note = element("span", { className: "moves", id: `moves-${f}` });
  range.setAttribute("aria-describedby", note.id);
  row.append(note);

  painters.push((decision) => {
    set(view.state[f]);
    const ruleAt = slice(view.state, f), parts = feature.binary ? 2 : TRACK_PARTS;
    const bands = Array.from({ length: parts }, (_, part) => {
      const value = feature.binary ? part : feature.low + ((part + 0.5) / parts) * (feature.high - feature.low);
      return `${ruleColour(ruleAt(value - view.state[f]))} 0 ${(100 * (part + 1)) / parts}%`;
    });
    range.style.background = `linear-gradient(to right, ${bands})`;

    decision.moves ??= moves(view.state);
    const ways = decision.moves[f].map((move, up) =>
      move && `${up ? "+" : "−"}${short(Math.abs(move.by), 3)} to ${ruleName(move.rule)}`);
    note.textContent = ways.filter(Boolean).join(", ") || "never changes the rule";
  });
});
