// The rules over two features, with all others held at their present values.
{
  const canvas = byId("map"), [across, up, colour] = ["across", "up", "colour"].map(byId);
  const LEFT = 52, BOTTOM = 34, CELL = 3, KEY_STEPS = 50, TRAIL = 40;

  // At first, the two features that most conditions use.
  const uses = (f) => data.conditions.filter((c) => c.weights[f]).length - data.features[f].binary * 1e6;
  const ranked = data.features.map((_, f) => f).sort((a, b) => uses(b) - uses(a));
  const names = data.features.map((feature) => feature.name);
  offer(across, names, ranked[0]);
  offer(up, names, ranked[1] ?? ranked[0]);
  offer(colour, ["rule", ...(data.discrete ? ["action"] : data.actions.map((action) => action.name))]);

  const axes = () => [across.selectedIndex, up.selectedIndex];
  const shareOf = (f, value) => (value - data.features[f].low) / (data.features[f].high - data.features[f].low);

  function valueAt(f, share) {
    const { low, high, binary } = data.features[f], value = low + Math.min(Math.max(share, 0), 1) * (high - low);
    return binary ? Math.round(value) : value;
  }

  const stateAt = ([x, y], right, top) => view.state.with(y, valueAt(y, top)).with(x, valueAt(x, right));

  function survey(columns, rows) {
    const [x, y] = axes(), ruleAt = slice(view.state, x, y), plotted = colour.selectedIndex - 1, cells = [];
    for (let row = 0; row < rows; row++) {
      for (let column = 0; column < columns; column++) {
        const state = stateAt([x, y], (column + 0.5) / columns, 1 - (row + 0.5) / rows);
        const rule = ruleAt(state[x] - view.state[x], x === y ? 0 : state[y] - view.state[y]);
        const action = plotted < 0 ? null : act(rule, state).action;
        cells.push({ row, column, rule, value: data.discrete ? action : action?.[plotted] ?? null });
      }
    }
    return cells;
  }

  // The colour of a cell, the label of its area, and a line that says what colours mean.
  function palette(cells) {
    const byRule = (cell) => (cell.rule ? String(cell.rule) : ruleName(0));
    if (!colour.selectedIndex) return [(cell) => ruleColour(cell.rule), byRule, "Numbers are rules."];
    if (data.discrete) {
      return [(cell) => ruleColour((cell.value ?? -1) + 1), (cell) => data.actions[cell.value]?.name ?? "", ""];
    }
    const values = cells.map((cell) => cell.value).filter((value) => value !== null);
    const extreme = (pick) => values.reduce((a, b) => pick(a, b), values[0] ?? 0);
    const { low = extreme(Math.min), high = extreme(Math.max) } = data.actions[colour.selectedIndex - 1];
    const shade = ({ value }) => {
      const side = (2 * (value - low)) / (high - low || 1) - 1;
      return value === null ? ruleColour(0) : `hsl(${side < 0 ? 215 : 15} 80% ${Math.round(97 - 40 * Math.abs(side))}%)`;
    };
    return [shade, byRule, `Blue is ${short(low)} and red is ${short(high)}. Numbers are rules.`];
  }

  function label(pen, cells, labelOf) {
    pen.fillStyle = "#111";
    pen.textAlign = "center";
    for (const [text, area] of Map.groupBy(cells, labelOf)) {
      if (area.length < 40) continue;
      const mean = (key) => area.reduce((sum, cell) => sum + cell[key], 0) / area.length;
      const [row, column] = [mean("row"), mean("column")];
      const distance = (cell) => Math.hypot(cell.row - row, cell.column - column);
      const middle = area.reduce((a, b) => (distance(b) < distance(a) ? b : a));
      pen.fillText(text, LEFT + (middle.column + 0.5) * CELL, Math.max(middle.row * CELL + 5, 10));
    }
  }

  function frame(pen, width, height) {
    const [x, y] = axes().map((f) => data.features[f]);
    const write = (text, left, top, align, room) => {
      pen.textAlign = align;
      pen.fillText(text, left, top, room);
    };
    pen.fillStyle = themed("faint");
    write(short(x.low), LEFT, height + 14, "left");
    write(short(x.high), LEFT + width, height + 14, "right");
    write(x.name, LEFT + width / 2, height + 28, "center", width);
    if (x === y) return;
    write(short(y.high), LEFT - 4, 10, "right", LEFT - 4);
    write(short(y.low), LEFT - 4, height, "right", LEFT - 4);
    pen.rotate(-Math.PI / 2);
    write(y.name, -height / 2, LEFT - 10, "center", height - 40);
  }

  function draw() {
    const { pen, ...size } = surface(canvas), [x, y] = axes();
    const [columns, rows] = [size.width - LEFT, size.height - BOTTOM].map((n) => Math.max(Math.floor(n / CELL), 0));
    const [width, height] = [columns * CELL, rows * CELL];
    const cells = survey(columns, rows), [colourOf, labelOf, meaning] = palette(cells);
    for (const [fill, area] of Map.groupBy(cells, colourOf)) {
      pen.fillStyle = fill;
      for (const cell of area) pen.fillRect(LEFT + cell.column * CELL, cell.row * CELL, CELL, CELL);
    }
    pen.fillStyle = "#0006";
    cells.forEach(({ row, column, rule }, i) => {
      if (column && cells[i - 1].rule !== rule) pen.fillRect(LEFT + column * CELL, row * CELL, 1, CELL);
      if (row && cells[i - columns].rule !== rule) pen.fillRect(LEFT + column * CELL, row * CELL, CELL, 1);
    });
    const place = (state) => [LEFT + width * shareOf(x, state[x]), height * (x === y ? 0.5 : 1 - shareOf(y, state[y]))];
    const recorded = view.source === "episode";
    if (recorded) {
      const { states } = data.episodes[byId("episode").selectedIndex], now = byId("step").valueAsNumber;
      stroke(pen, states.slice(Math.max(now - TRAIL, 0), now + 1).map(place), "#111", [3, 3]);
    }
    label(pen, cells, labelOf);
    pen.setLineDash([]);
    pen.beginPath();
    pen.arc(...place(view.state), 6, 0, 2 * Math.PI);
    Object.assign(pen, { fillStyle: "#111", strokeStyle: "#fff", lineWidth: 2 });
    pen.fill();
    pen.stroke();
    frame(pen, width, height);
    const others = data.features.length > 2 ? "The other features keep their present values." : "";
    byId("map-note").textContent = `${meaning} ${others} ${recorded ? "The dashes are the latest steps." : ""}`;
  }

  // At most once a frame, however fast the sliders move.
  let pending;
  const redraw = () => {
    cancelAnimationFrame(pending);
    pending = requestAnimationFrame(draw);
  };
  painters.push(redraw);
  for (const select of [across, up, colour]) select.addEventListener("input", redraw);

  function follow(event) {
    if (!(event.buttons & 1)) return;
    const right = (event.offsetX - LEFT) / (canvas.clientWidth - LEFT);
    show(stateAt(axes(), right, 1 - event.offsetY / (canvas.clientHeight - BOTTOM)));
  }
  canvas.addEventListener("pointerdown", follow);
  canvas.addEventListener("pointermove", follow);
  canvas.addEventListener("keydown", (event) => {
    const key = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowDown: [1, -1], ArrowUp: [1, 1] }[event.key];
    if (!key) return;
    event.preventDefault();
    const f = axes()[key[0]], steps = data.features[f].binary ? 1 : KEY_STEPS;
    show(view.state.with(f, valueAt(f, shareOf(f, view.state[f]) + key[1] / steps)));
  });
}
